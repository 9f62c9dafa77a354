/** Says how x86 instructions can run in another place, and whether the flags may be changed before them. */
import type { Moved } from "../../abi/x86-patches.ts";
import type { FileCode } from "./file-code.ts";
import { branchTarget, displacementOffset, iced, instructionsOf, type Instruction } from "./x86.ts";

export const LONGEST_INSTRUCTION = 15;

const FLAGS_REACH = 256;
const MAX_FLAGS_JUMPS = 16;

function flowOf(instruction: Instruction): Moved["flow"] | undefined {
  const { FlowControl, Mnemonic, Register } = iced();
  switch (instruction.flowControl) {
    case FlowControl.Next:
      // A step takes a string instruction only one byte further, and shows in the flags that are pushed.
      return instruction.isStringInstruction ||
        [Mnemonic.Pushf, Mnemonic.Pushfd, Mnemonic.Pushfq].includes(instruction.mnemonic)
        ? undefined
        : "next";
    case FlowControl.UnconditionalBranch:
      return instruction.isJmpShortOrNear ? "jump" : undefined;
    case FlowControl.ConditionalBranch:
      return instruction.isJccShortOrNear ? "branch" : undefined;
    case FlowControl.Call:
      return instruction.isCallNear ? "call" : undefined;
    case FlowControl.IndirectCall: {
      // The return address is pushed first, which would move an operand that is on the stack.
      const isOnStack = [Register.RSP, Register.ESP].includes(instruction.memoryBase);
      return instruction.isCallNearIndirect && !isOnStack ? "indirect-call" : undefined;
    }
    case FlowControl.Interrupt:
      // Any other than a breakpoint may be a system call.
      return instruction.length === 1 || instruction.immediate8 === 3 ? "next" : undefined;
    default:
      return instruction.isInvalid || branchTarget(instruction) !== undefined ? undefined : "end";
  }
}

/** `code` is loaded at `start`. Undefined for what cannot be moved, such as a system call. */
export function movedOf(instruction: Instruction, code: Buffer, start: number): Moved | undefined {
  const [address, flow] = [Number(instruction.ip), flowOf(instruction)];
  if (!flow) return undefined;
  const bytes = code.subarray(address - start, address - start + instruction.length);
  const moved: Moved = { address, bytes: bytes.toString("hex"), flow, target: branchTarget(instruction) };
  if (flow === "branch") moved.condition = instruction.conditionCode - iced().ConditionCode.o;
  if (!instruction.isIpRelMemoryOperand) return moved;
  const target = Number(instruction.ipRelMemoryAddress);
  return { ...moved, target, operand: displacementOffset(bytes) };
}

/** The first instruction of `code`. */
export function firstMoved(code: Buffer, address: number, bits: 32 | 64): Moved | undefined {
  for (const instruction of instructionsOf(code, address, bits)) return movedOf(instruction, code, address);
  return undefined;
}

/** Whether the code at `address` sets the arithmetic flags, calls or returns before it reads any. */
export function flagsAreDead(code: FileCode, address: number): boolean {
  const { FlowControl, RflagsBits: Flag } = iced();
  let live = Flag.OF | Flag.SF | Flag.ZF | Flag.AF | Flag.CF | Flag.PF;
  for (let jumps = 0, at = address; jumps < MAX_FLAGS_JUMPS; jumps++) {
    const end = at + FLAGS_REACH;
    for (const instruction of instructionsOf(code.bytes({ start: at, end: end + LONGEST_INSTRUCTION }), at, 64)) {
      const flow = instruction.flowControl;
      if (flow === FlowControl.ConditionalBranch || instruction.isInvalid) return false;
      if (flow !== FlowControl.Next && flow !== FlowControl.UnconditionalBranch) return true;
      if (instruction.rflagsRead & live) return false;
      live &= ~instruction.rflagsModified;
      if (live === 0) return true;
      at = branchTarget(instruction) ?? at + instruction.length;
      if (flow !== FlowControl.Next || at >= end) break;
    }
  }
  return false;
}
