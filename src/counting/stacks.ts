/** What it means to count by a stack, on every back end. */
import { plural } from "../common/text.ts";
import { isStack, NO_ROOM, NO_TABLE_YET, TRUNCATED } from "../query/stack.ts";
import type { Value } from "../query/value.ts";
import type { Caveat } from "./caveats.ts";

const MAX_MARKED_KEYS = 1024;

/**
 * How many of a counter's keys may have a stack. The rest of its room is for the keys that have `[no room]` in place of
 * one, so that the total stays exact.
 */
export const roomForStacks = (maxKeys: number, columns: number): number =>
  maxKeys - (columns === 1 ? 1 : Math.min(MAX_MARKED_KEYS, Math.ceil(maxKeys / 4)));

const advice = {
  [NO_TABLE_YET]: "met a file before its table was loaded",
  [NO_ROOM]: "found no room, which a larger --max-keys makes",
};

/** `share` is from 0 to 1. Neither end of the scale stands for what is only near it. */
export function percentText(share: number): string {
  const rounded = Math.round(share * 1000) / 10;
  return rounded === 0 && share > 0 ? "under 0.1%" : rounded === 100 && share < 1 ? "over 99.9%" : `${rounded}%`;
}

/** Adds up the hits whose stacks are cut, for the note that gives their share. */
export class TruncatedStacks {
  private all = 0n;
  private readonly amounts = new Map<string, bigint>();

  /** `values` are those of a key or a record. */
  add(values: readonly Value[], amount: bigint): void {
    const size = amount < 0n ? -amount : amount;
    this.all += size;
    const ends = values.flatMap((value) =>
      isStack(value) ? value.slice(-2) : value === NO_ROOM ? [value, TRUNCATED] : [value],
    );
    for (const mark of [TRUNCATED, NO_TABLE_YET, NO_ROOM]) {
      if (ends.includes(mark)) this.amounts.set(mark, (this.amounts.get(mark) ?? 0n) + size);
    }
  }

  /** With `isSum` the amounts are not numbers of hits. */
  caveats(isSum = false): Caveat[] {
    const cut = this.amounts.get(TRUNCATED);
    if (!cut) return [];
    const subject = isSum ? `hits that add ${cut} of ${this.all}` : `${cut} of ${plural(this.all, "hit")}`;
    const reasons = Object.entries(advice).flatMap(([mark, text]) =>
      this.amounts.has(mark) ? `; ${this.amounts.get(mark)} ${text}` : [],
    );
    const share = percentText(Number(cut) / Number(this.all));
    return [
      {
        code: "stacks_truncated",
        message: `the stacks of ${subject} (${share}) end before their root${reasons.join("")}`,
      },
    ];
  }
}
