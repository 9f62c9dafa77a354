import type { RadixSorter } from "./radix-sort.ts";
import { sortByText } from "./text-sort.ts";
import { TextStore } from "./text-store.ts";
import { gather, withRoom } from "../common/typed-arrays.ts";
import type { Value } from "../query/value.ts";

/** Values sort by kind first, from the highest of these down. A row that was never set has the kind 0. */
const ABSENT = 0;
const NULL = 1;
const TEXT = 2;
const UNSIGNED = 3;
const NEGATIVE = 4;

const WRAP = 2n ** 64n;

/** A value for each row, in nine bytes: its kind, and an integer's low 64 bits or a text's handle. */
export class ValueColumn {
  private kinds = new Uint8Array(0);
  private words = new BigUint64Array(0);
  private halves = new Uint32Array(0);
  private texts: TextStore | undefined;

  private reserve(length: number): void {
    this.kinds = withRoom(this.kinds, length);
    this.words = withRoom(this.words, length);
    this.halves = new Uint32Array(this.words.buffer);
  }

  /** Once for a row. An integer must be less than 2^64 from 0. */
  set(row: number, value: Value): void {
    if (row >= this.kinds.length) this.reserve(row + 1);
    if (typeof value === "bigint") {
      this.kinds[row] = value < 0n ? NEGATIVE : UNSIGNED;
      // Pages of zeros that are never written take no memory.
      if (value !== 0n) this.words[row] = value;
    } else if (value === null) {
      this.kinds[row] = NULL;
    } else {
      this.kinds[row] = TEXT;
      (this.texts ??= new TextStore()).add(value, this.halves, 2 * row);
    }
  }

  get(row: number): Value | undefined {
    const kind = this.kinds[row];
    if (kind === UNSIGNED) return this.words[row];
    if (kind === NEGATIVE) return (this.words[row] as bigint) - WRAP;
    if (kind === TEXT) return this.texts?.get(this.halves, 2 * row);
    return kind === NULL ? null : undefined;
  }

  /** A column of just these rows. */
  select(rows: Uint32Array): ValueColumn {
    const selected = new ValueColumn();
    selected.reserve(rows.length);
    selected.texts = this.texts;
    gather(this.kinds, rows, selected.kinds);
    // With a loop of its own, V8 copies these without making bigints.
    const [from, to] = [this.words, selected.words];
    for (let i = 0; i < rows.length; i++)
      if ((rows[i] as number) < from.length) to[i] = from[rows[i] as number] as bigint;
    return selected;
  }

  /** A stable sort of all rows: numbers, then strings, then null. Only a column of numbers can be `descending`. */
  sort(order: Uint32Array, sorter: RadixSorter, descending = false): void {
    this.reserve(order.length);
    const { kinds } = this;
    const counts = new Uint32Array(NEGATIVE + 1);
    for (let row = 0; row < order.length; row++) (counts[kinds[row] as number] as number)++;
    if (!counts.includes(order.length)) sorter.sort(order, kinds, !descending);
    let start = 0;
    for (const kind of descending ? [UNSIGNED, NEGATIVE] : [NEGATIVE, UNSIGNED, TEXT, NULL, ABSENT]) {
      const rows = order.subarray(start, (start += counts[kind] as number));
      if (kind === TEXT && this.texts) sortByText(rows, this.texts.unitsOf(this.halves), sorter);
      else if (kind > TEXT) sorter.sort(rows, this.words, descending);
    }
  }
}
