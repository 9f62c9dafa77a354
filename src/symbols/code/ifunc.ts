/** An IFUNC's symbol is a resolver, which each process runs once to choose the code that its callers get. */
import { FileType } from "../../abi/elf.ts";
import type { CodeRange } from "./call-frames.ts";
import type { FileCode } from "./file-code.ts";
import { holds } from "./outline.ts";
import { branchTarget, iced, instructionsOf, registersWritten, type Instruction } from "./x86.ts";

const MAX_RESOLVER_BYTES = 4096;
const MAX_STEPS = 100_000;

/** By register, the address that it is known to hold. */
type Registers = ReadonlyMap<number, number>;

interface Step {
  /** Where the resolver may go on. Empty for a return. */
  next: number[];
  returns: boolean;
  forgets: number[];
  /** The register that gets a constant, or another's value. A conditional move may also leave it as it is. */
  sets?: { register: number; constant?: number; from?: number; isConditional: boolean };
}

function assignmentOf(instruction: Instruction, isFixed: boolean): Step["sets"] {
  const { ConditionCode, Mnemonic, OpKind, RegisterExt } = iced();
  if (instruction.op0Kind !== OpKind.Register) return undefined;
  const { mnemonic, op1Kind } = instruction;
  const register = RegisterExt.fullRegister(instruction.op0Register);
  const isConditional = instruction.conditionCode !== ConditionCode.None;
  if (mnemonic === Mnemonic.Lea && instruction.isIpRelMemoryOperand) {
    return { register, constant: Number(instruction.ipRelMemoryAddress), isConditional };
  }
  if (mnemonic !== Mnemonic.Mov && !(isConditional && instruction.opCount === 2)) return undefined;
  if (op1Kind === OpKind.Register) {
    return { register, from: RegisterExt.fullRegister(instruction.op1Register), isConditional };
  }
  const isAddress = isFixed && op1Kind !== OpKind.Memory;
  return isAddress ? { register, constant: Number(instruction.immediate(1)), isConditional } : undefined;
}

function stepsOf(code: FileCode, resolver: CodeRange): Map<number, Step> {
  const { FlowControl, Register: r } = iced();
  const lostInCalls = [r.RAX, r.RCX, r.RDX, r.RSI, r.RDI, r.R8, r.R9, r.R10, r.R11];
  const steps = new Map<number, Step>();
  for (const instruction of instructionsOf(code.bytes(resolver), resolver.start, code.elf.bits)) {
    const [at, flow] = [Number(instruction.ip), instruction.flowControl];
    if (instruction.isInvalid || flow === FlowControl.IndirectBranch) continue;
    const isCall = flow === FlowControl.Call || flow === FlowControl.IndirectCall;
    const after = at + instruction.length;
    const goesOn =
      flow === FlowControl.Next || flow === FlowControl.ConditionalBranch || (isCall && holds(resolver, after));
    const target = isCall ? undefined : branchTarget(instruction);
    steps.set(at, {
      next: [...(goesOn ? [after] : []), ...(target === undefined ? [] : [target])],
      returns: flow === FlowControl.Return,
      forgets: isCall ? lostInCalls : registersWritten(instruction),
      sets: assignmentOf(instruction, code.elf.header.type === FileType.EXEC),
    });
  }
  return steps;
}

function outcomesOf({ forgets, sets }: Step, before: Registers): Registers[] {
  const after = new Map([...before].filter(([register]) => !forgets.includes(register)));
  const value = sets?.from === undefined ? sets?.constant : before.get(sets.from);
  if (sets && value !== undefined) after.set(sets.register, value);
  return sets?.isConditional ? [before, after] : [after];
}

/**
 * Every address that the resolver can return, from a walk along all its paths. A process runs only the one that it chose,
 * so probes on all of them count its calls. Undefined if some path returns anything else, such as a function in the vDSO.
 */
export function implementationsOf(code: FileCode, resolver: CodeRange): number[] | undefined {
  if (!code.isX86 || resolver.end - resolver.start > MAX_RESOLVER_BYTES) return undefined;
  const steps = stepsOf(code, resolver);
  const [found, seen] = [new Set<number>(), new Set<string>()];
  const pending: [at: number, registers: Registers][] = [[resolver.start, new Map()]];
  for (const [at, registers] of pending) {
    const step = steps.get(at);
    if (!step || pending.length > MAX_STEPS) return undefined;
    if (seen.size === seen.add(`${at} ${[...registers].sort().join()}`).size) continue;
    if (step.returns) found.add(registers.get(iced().Register.RAX) ?? NaN);
    for (const outcome of outcomesOf(step, registers)) for (const next of step.next) pending.push([next, outcome]);
  }
  return found.size > 0 && [...found].every((address) => code.isExecutable(address)) ? [...found] : undefined;
}
