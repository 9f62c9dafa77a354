/** The ways out of one piece of x86 code. It is decoded from end to end, as only tables lead to some of its blocks. */
import type { CodeRange } from "./call-frames.ts";
import type { FileCode } from "./file-code.ts";
import { SwitchFinder } from "./switches.ts";
import { branchTarget, iced, instructionsOf } from "./x86.ts";

export interface Departure {
  /** Undefined where no one instruction is known, as for a case of a switch. */
  at: number | undefined;
  /** Undefined for a jump through a pointer. */
  target: number | undefined;
  /** Whether the instruction always leaves, and has only the return address on the stack. */
  isTailCall(): boolean;
}

export interface Outline extends CodeRange {
  returns: number[];
  departures: Departure[];
  loopsToStart: boolean;
}

export const holds = ({ start, end }: CodeRange, address: number): boolean => address >= start && address < end;

/** Undefined if the code cannot be trusted to be plain instructions that return in the usual way. */
export function outlineOf(code: FileCode, range: CodeRange, isGo: boolean): Outline | undefined {
  const { FlowControl, Mnemonic, OpKind, Register } = iced();
  const outline: Outline = { start: range.start, end: range.end, returns: [], departures: [], loopsToStart: false };
  const boundaries = new Set<number>();
  const targets: number[] = [];
  const switches = new SwitchFinder(code, range, isGo);
  let [at, runsOn] = [range.start, true];
  for (const instruction of instructionsOf(code.bytes(range), range.start, code.elf.bits)) {
    const [here, flow, mnemonic] = [at, instruction.flowControl, instruction.mnemonic];
    at += instruction.length;
    boundaries.add(here);
    if (flow === FlowControl.Next) {
      // Some code jumps past a lock prefix when it has only one thread.
      if (instruction.hasLockPrefix) boundaries.add(here + 1);
      switches.see(instruction, mnemonic);
      const operand = instruction.isIpRelMemoryOperand ? Number(instruction.ipRelMemoryAddress) : range.start;
      // There may be data among the instructions, which a probe would corrupt.
      if (operand !== range.start && holds(range, operand) && !code.frames.makesFrame(here)) return undefined;
      if (mnemonic !== Mnemonic.Nop) runsOn = mnemonic !== Mnemonic.Hlt;
      continue;
    }
    if (instruction.isInvalid) return undefined;
    const target = branchTarget(instruction);
    runsOn = flow === FlowControl.ConditionalBranch;
    if (flow === FlowControl.Return) {
      outline.returns.push(here);
    } else if (flow === FlowControl.Call) {
      // A call into the same function, as in a retpoline, makes a return instruction into a jump.
      if (target !== undefined && target !== range.start && holds(range, target)) return undefined;
    } else if (flow === FlowControl.IndirectBranch) {
      const inRegister = instruction.op0Kind === OpKind.Register;
      if (switches.staysWithin(instruction)) continue;
      // In a function that never has a frame, a computed goto looks just like a tail call.
      const mayBeGoto = inRegister || instruction.memoryIndex !== Register.None;
      const isTailCall = (): boolean =>
        code.frames.hasFrameAt(here) === false && (!mayBeGoto || code.frames.makesFrame(here));
      outline.departures.push({ at: here, target: undefined, isTailCall });
    } else if (target !== undefined && holds(range, target)) {
      targets.push(target);
    } else if (target !== undefined) {
      const isTailCall = (): boolean =>
        flow === FlowControl.UnconditionalBranch && code.frames.hasFrameAt(here) === false;
      outline.departures.push({ at: here, target, isTailCall });
    }
  }
  if (at !== range.end || !targets.every((target) => boundaries.has(target))) return undefined;
  outline.loopsToStart = targets.includes(range.start);
  // Where a file has its local symbols, those name the cold parts.
  const unseen = [...(runsOn ? [range.end] : []), ...(code.hasLocalSymbols || isGo ? [] : switches.casesOutside())];
  for (const target of new Set(unseen)) outline.departures.push({ at: undefined, target, isTailCall: () => false });
  return outline;
}
