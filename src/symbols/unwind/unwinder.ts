/** Follows a thread's stack by the rules of its code. backends/bpf/stacks/walk-code.ts does the same in the kernel. */
import { ADDRESS_BITS, type UnwindRegisters } from "../../abi/unwind-registers.ts";
import { MAX_STACK_FRAMES } from "../../common/limits.ts";
import { KEPT, LOST, RuleFlag, RuleKind, type Rule } from "./rule.ts";

/** A thread that stands still, or a copy of one. */
export interface StoppedThread {
  /** By their places. Unwinding leaves them as they are in the last frame. */
  registers: Float64Array;
  /** The low `ADDRESS_BITS` of a word of its memory; undefined where that cannot be read. */
  word(address: number): number | undefined;
  /** Undefined where it has no code. */
  ruleAt(address: number): Rule | undefined;
}

export interface Unwound {
  /** Innermost first. Each is an address within the instruction that ran or made the call. */
  frames: number[];
  /** `memory` says that the stack could not be read any further. */
  end: "root" | "memory" | "rule" | "depth";
}

const HIGH_MASK = 2 ** (ADDRESS_BITS - 32) - 1;

/** A word without the bits that no address has. */
export const addressAt = (data: DataView, at: number): number =>
  data.getUint32(at, true) + (data.getUint32(at + 4, true) & HIGH_MASK) * 0x100000000;

/** A copy begins at the stack pointer. A register whose place is below that has been restored already. */
function restored(thread: StoppedThread, layout: UnwindRegisters, place: number, from: number, at: number): number {
  const current = thread.registers[place] ?? 0;
  if (at === KEPT || at === LOST) return at === KEPT ? current : 0;
  return thread.word(from + at) ?? (from + at < (thread.registers[layout.sp] ?? 0) ? current : 0);
}

function leaveSignalFrame(thread: StoppedThread, { sp, inSignalFrame, signalOffset }: UnwindRegisters): boolean {
  const first = (thread.registers[sp] ?? 0) + signalOffset;
  const words = inSignalFrame.map((_, i) => thread.word(first + 8 * i));
  if (words.includes(undefined)) return false;
  inSignalFrame.forEach((place, i) => (thread.registers[place] = words[i] ?? 0));
  return true;
}

/** False if the memory that it takes cannot be read. */
function step(thread: StoppedThread, layout: UnwindRegisters, rule: Rule, wasGuessed: boolean): boolean {
  const { registers } = thread;
  const { flags } = rule;
  const fp = registers[layout.fp] ?? 0;
  let cfa =
    wasGuessed && flags & RuleFlag.FRAMED ? fp - rule.fpAt : (registers[rule.cfaRegister] ?? 0) + rule.cfaOffset;
  if (flags & RuleFlag.INDIRECT) cfa = (thread.word(cfa) ?? NaN) + rule.addend;
  if (Number.isNaN(cfa)) return false;
  const pc = flags & RuleFlag.RETURN_IN_REGISTER ? registers[rule.returnAt] : thread.word(cfa + rule.returnAt);
  if (pc === undefined) return false;
  registers[layout.base] = restored(thread, layout, layout.base, flags & RuleFlag.BASE_FROM_FP ? fp : cfa, rule.baseAt);
  registers[layout.fp] = restored(thread, layout, layout.fp, flags & RuleFlag.FP_FROM_FP ? fp : cfa, rule.fpAt);
  registers[layout.sp] = cfa;
  registers[layout.pc] = pc;
  return true;
}

/** Beyond the innermost frame, only the registers that unwinding restores are known. */
const needsAllRegisters = ({ flags, cfaRegister }: Rule, { sp, fp, base }: UnwindRegisters): boolean =>
  (flags & RuleFlag.RETURN_IN_REGISTER) !== 0 || (cfaRegister !== sp && cfaRegister !== fp && cfaRegister !== base);

/** `isEnough` may end it early, at a frame that it is shown. */
export function unwind(thread: StoppedThread, layout: UnwindRegisters, isEnough?: (frame: number) => boolean): Unwound {
  const frames: number[] = [];
  for (let hasAll = true, isExact = true, wasGuessed = false; frames.length < MAX_STACK_FRAMES;) {
    const frame = (thread.registers[layout.pc] ?? 0) - Number(!isExact);
    const rule = thread.ruleAt(frame);
    if (!rule) return { frames, end: "rule" };
    const isSignal = rule.kind === RuleKind.SIGNAL;
    // No call precedes the code to which a handler returns.
    frames.push(isSignal && !isExact ? frame + 1 : frame);
    if (rule.kind === RuleKind.ROOT || isEnough?.(frame)) return { frames, end: "root" };
    if (rule.kind === RuleKind.UNKNOWN) return { frames, end: "rule" };
    if (!isSignal && !hasAll && needsAllRegisters(rule, layout)) return { frames, end: "rule" };
    if (!(isSignal ? leaveSignalFrame(thread, layout) : step(thread, layout, rule, wasGuessed)))
      return { frames, end: "memory" };
    hasAll = isSignal;
    isExact = isSignal || (rule.flags & RuleFlag.INTERRUPTS) !== 0;
    wasGuessed = (rule.flags & RuleFlag.GUESSED) !== 0;
  }
  return { frames, end: "depth" };
}
