/** Rows in typed arrays, a column for each member. A million of them as objects would take ten times the memory. */
import { cellIndex, cellNumber } from "./cells.ts";
import { GLOBAL_CPU, type Dimension, type Key, type Row, type Rows, type Shape } from "./counter.ts";
import { RadixSorter } from "./radix-sort.ts";
import { byRank, statisticRank, type RowOrder } from "./row-order.ts";
import type { Distribution } from "./statistics.ts";
import { ValueColumn } from "./value-column.ts";
import { gather, withRoom } from "../common/typed-arrays.ts";
import type { Value } from "../query/value.ts";

const OVERFLOW = 1;
const UNDERFLOW = 2;
/** What is added to a CPU's number, so that 0 can stand for none. */
const CPU_BIAS = 1 - GLOBAL_CPU;

/** Sorted rows lie all over memory. Fetching this many in one loop is several times as quick as one at a time. */
const PAGE_ROWS = 4096;

export class RowTable {
  length = 0;
  private readonly dimensions: readonly Dimension[] | undefined;
  /** The parts of the keys, in the order in which they were met. */
  private parts: { name: string; column: ValueColumn }[] = [];
  private values = new ValueColumn();
  private stats: (Distribution | undefined)[] = [];
  private cells = new Uint32Array(0);
  private cpus = new Uint32Array(0);
  private flags = new Uint8Array(0);

  constructor(private readonly shape: Shape) {
    this.dimensions = shape.kind === "indexed" ? shape.dimensions : undefined;
  }

  private columnNamed(name: string): ValueColumn {
    for (const part of this.parts) if (part.name === name) return part.column;
    const column = new ValueColumn();
    this.parts.push({ name, column });
    return column;
  }

  push({ key, index, cpu, value, overflow, underflow, stats }: Row): void {
    const row = this.length++;
    if (this.dimensions) (this.cells = withRoom(this.cells, row + 1))[row] = cellNumber(this.dimensions, index ?? []);
    for (const name in key) this.columnNamed(name).set(row, key[name] as Value);
    if (cpu !== undefined) (this.cpus = withRoom(this.cpus, row + 1))[row] = cpu + CPU_BIAS;
    this.values.set(row, value);
    if (overflow || underflow)
      (this.flags = withRoom(this.flags, row + 1))[row] = (overflow ? OVERFLOW : 0) | (underflow ? UNDERFLOW : 0);
    if (stats) this.stats[row] = stats;
  }

  private keyAt(row: number): Key {
    const key: Key = {};
    for (const { name, column } of this.parts) {
      const value = column.get(row);
      if (value !== undefined) key[name] = value;
    }
    return key;
  }

  private at(number: number): Row {
    const { dimensions, flags, cpus, stats } = this;
    const value = this.values.get(number) as bigint;
    const set = number < flags.length ? (flags[number] as number) : 0;
    const overflow = (set & OVERFLOW) !== 0;
    const underflow = (set & UNDERFLOW) !== 0;
    const row: Row = dimensions
      ? { index: cellIndex(dimensions, this.cells[number] as number), value, overflow, underflow }
      : { key: this.keyAt(number), value, overflow, underflow };
    if (number < cpus.length && cpus[number] !== 0) row.cpu = (cpus[number] as number) - CPU_BIAS;
    if (number < stats.length && stats[number]) row.stats = stats[number];
    return row;
  }

  /** A table of just these rows. */
  private select(rows: Uint32Array): RowTable {
    const { cells, cpus, flags, stats } = this;
    const table = new RowTable(this.shape);
    table.length = rows.length;
    table.parts = this.parts.map(({ name, column }) => ({ name, column: column.select(rows) }));
    table.values = this.values.select(rows);
    if (cells.length > 0) table.cells = gather(cells, rows, new Uint32Array(rows.length));
    if (cpus.length > 0) table.cpus = gather(cpus, rows, new Uint32Array(rows.length));
    if (flags.length > 0) table.flags = gather(flags, rows, new Uint8Array(rows.length));
    if (stats.length > 0) table.stats = Array.from(rows, (row) => stats[row]);
    return table;
  }

  /** The numbers of the rows, in order. Each sort is stable, so the column that matters least goes first. */
  private arrange(names: readonly string[], by: RowOrder): Uint32Array {
    const { length } = this;
    const order = new Uint32Array(length);
    for (let row = 0; row < length; row++) order[row] = row;
    if (length < 2) return order;
    const sorter = new RadixSorter(length);
    if (this.cpus.length > 0) sorter.sort(order, withRoom(this.cpus, length));
    if (this.dimensions) sorter.sort(order, this.cells);
    for (const name of names.toReversed()) this.parts.find((part) => part.name === name)?.column.sort(order, sorter);
    if (by === "value") {
      this.values.sort(order, sorter, true);
    } else if (by !== "key") {
      const ranks = this.stats.map((stats) => statisticRank({ stats }, by));
      order.sort((a, b) => byRank(ranks[a], ranks[b]));
    }
    return order;
  }

  /** The first `limit` rows in that order, each made as it is asked for. `names` are the parts of a key. */
  sorted(names: readonly string[], by: RowOrder, limit = Infinity): Rows {
    const all = this.arrange(names, by);
    const order = all.subarray(0, Math.min(all.length, limit));
    const iterate = (): Iterator<Row> => {
      let [page, inPage, fetched] = [new RowTable(this.shape), 0, 0];
      return {
        next: () => {
          if (inPage === page.length) {
            if (fetched >= order.length) return { done: true, value: undefined };
            [page, inPage] = [this.select(order.subarray(fetched, (fetched += PAGE_ROWS))), 0];
          }
          return { done: false, value: page.at(inPage++) };
        },
      };
    };
    return { length: order.length, [Symbol.iterator]: iterate };
  }
}
