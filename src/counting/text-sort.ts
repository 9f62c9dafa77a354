/** A stable sort of row numbers by their texts, in the order of `<`, that looks at each code unit about once. */
import { DIGITS, type RadixSorter } from "./radix-sort.ts";

/** A UTF-16 code unit of a row's text; -1 past its end. */
export type UnitAt = (row: number, at: number) => number;

/** For fewer rows than this, comparing is quicker than counting digits. */
const MIN_DISTRIBUTED = 24;
const ENDED = 0;
/** All the code units that have no digit of their own. */
const WIDE = DIGITS - 1;

/** The first place from `from` on, and before `end`, where two rows' texts differ or end. */
function mismatch(unitAt: UnitAt, a: number, b: number, from: number, end = Infinity): number {
  let at = from;
  for (; at < end; at++) {
    const unit = unitAt(a, at);
    if (unit < 0 || unit !== unitAt(b, at)) break;
  }
  return at;
}

export function sortByText(order: Uint32Array, unitAt: UnitAt, sorter: RadixSorter): void {
  const { digits } = sorter;
  const compare = (rows: Uint32Array, depth: number): unknown =>
    rows.sort((a, b) => {
      const at = mismatch(unitAt, a, b, depth);
      return unitAt(a, at) - unitAt(b, at);
    });
  /** The texts of each are equal before `depth`. */
  const pending = [{ rows: order, depth: 0 }];
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { rows } = next;
    if (rows.length < MIN_DISTRIBUTED) {
      compare(rows, next.depth);
      continue;
    }
    let depth = Infinity;
    for (let i = 1; i < rows.length && depth > next.depth; i++)
      depth = mismatch(unitAt, rows[0] as number, rows[i] as number, next.depth, depth);
    for (let i = 0; i < rows.length; i++) digits[i] = Math.min(unitAt(rows[i] as number, depth) + 1, WIDE);
    const ends = sorter.distribute(rows);
    for (let digit = ENDED + 1; digit < DIGITS; digit++) {
      const [start, end] = [ends[digit - 1] as number, ends[digit] as number];
      if (end - start < 2) continue;
      if (digit === WIDE) compare(rows.subarray(start, end), depth);
      else pending.push({ rows: rows.subarray(start, end), depth: depth + 1 });
    }
  }
}
