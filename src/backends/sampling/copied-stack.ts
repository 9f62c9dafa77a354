/** Unwinds the copy of a user stack that came with a sample. */
import type { UnwindRegisters } from "../../abi/unwind-registers.ts";
import type { Address } from "../../symbols/addresses/function-table.ts";
import { RuleFlag, RuleKind } from "../../symbols/unwind/rule.ts";
import { addressAt, unwind, type StoppedThread } from "../../symbols/unwind/unwinder.ts";
import type { UserStack } from "./source.ts";

/**
 * Where the copy ends, the kernel's chain of frame pointers may go on. It is followed for as long as each function is
 * known to keep its frame pointer. Returns whether that reaches the root.
 */
function followChain(
  frames: Address[],
  chain: readonly Address[],
  thread: StoppedThread,
  firstFp: number,
  fp: number,
): boolean {
  let next = 1;
  for (let at: number | undefined = firstFp; at !== fp; at = thread.word(at)) {
    if (at === undefined || ++next >= chain.length) return false;
  }
  for (let rule = thread.ruleAt(frames.at(-1) ?? 0); rule?.kind !== RuleKind.ROOT; next++) {
    if (!rule || !(rule.flags & RuleFlag.FRAMED) || next >= chain.length) return false;
    const frame = (chain[next] ?? 0) - 1;
    if ((rule = thread.ruleAt(frame))) frames.push(frame);
  }
  return true;
}

/** The frames are as in `Unwound`. With no registers, as of a 32-bit process, there is only the chain. */
export function unwindCopy(
  { chain, registers, copy }: UserStack,
  layout: UnwindRegisters | undefined,
  ruleAt: StoppedThread["ruleAt"],
): { frames: Address[]; isWhole: boolean } {
  if (!registers || !layout)
    return { frames: chain.map((address, i) => address - Math.min(i, 1)), isWhole: chain.length === 0 };
  const [base = 0, firstFp = 0] = [registers[layout.sp], registers[layout.fp]];
  const word = (address: number): number | undefined =>
    address >= base && address + 8 <= base + copy.byteLength ? addressAt(copy, address - base) : undefined;
  const thread = { registers, word, ruleAt };
  const { frames, end } = unwind(thread, layout);
  const isWhole =
    end === "root" || (end === "memory" && followChain(frames, chain, thread, firstFp, registers[layout.fp] ?? 0));
  return { frames, isWhole };
}
