/** How one CPU's share of a key's statistics lies in a map. All zeros is a share with no value. */
import { addToBucket, emptyDistribution, widen, type Distribution } from "../../../counting/statistics.ts";

/**
 * The sum has 128 bits. Values run from -2^63 to 2^64 - 1, which no one word can order, so those that are negative have
 * extremes of their own. Each pair of extremes is the largest value, then the largest complement of one: both only
 * rise from 0, as unsigned numbers, and one of them is above 0 once there is a value.
 */
export const StatsWord = { sumLow: 0, sumHigh: 1, extremes: 2, negativeExtremes: 4, rest: 6 } as const;

/** A slot is a bucket's number plus this. Bucket 1 is then the first of a page. */
export const ZERO_SLOT = 975;
export const SLOTS = 2 * (ZERO_SLOT + 1);

/** What follows the sum and the extremes in a hashed cell. Its slots are in pages, which are found by its `id`. */
export const HashedWord = { count: StatsWord.rest, id: StatsWord.rest + 1, end: StatsWord.rest + 2 } as const;
export const PAGE_BITS = 4;
export const PAGE_SLOTS = 1 << PAGE_BITS;

/** The sum and the extremes of the share at `at`; undefined if it has no value. */
export function decodeShare(words: BigUint64Array, at: number): Distribution | undefined {
  const word = (offset: number): bigint => words[at + offset] ?? 0n;
  let share: Distribution | undefined;
  for (const pair of [StatsWord.extremes, StatsWord.negativeExtremes]) {
    if (word(pair) === 0n && word(pair + 1) === 0n) continue;
    const typed = pair === StatsWord.extremes ? BigInt.asUintN : BigInt.asIntN;
    share ??= emptyDistribution();
    widen(share, typed(64, word(pair)));
    widen(share, typed(64, ~word(pair + 1)));
  }
  if (share) share.sum = BigInt.asIntN(128, (word(StatsWord.sumHigh) << 64n) | word(StatsWord.sumLow));
  return share;
}

/** Adds `slots`, of which the first is slot `first`, to the share's buckets. Returns how many values they hold. */
export function decodeSlots(share: Distribution, slots: BigUint64Array, first: number): bigint {
  let count = 0n;
  slots.forEach((held, i) => {
    if (held === 0n) return;
    addToBucket(share, first + i - ZERO_SLOT, held);
    count += held;
  });
  return count;
}
