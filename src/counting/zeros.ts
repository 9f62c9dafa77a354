/** The rows of 0 that `--zeros` adds. Both kinds see a reading's rows go by, and then add those that were missing. */
import { cellCount, cellIndex, cellNumber, emptyCell, placeId, pushRows } from "./cells.ts";
import { GLOBAL_CPU, type Dimension, type Place, type ReadRequest, type Row, type RowSink } from "./counter.ts";
import { Selector } from "./selection.ts";
import { possibleCpuCount } from "../sys/kernel/cpus.ts";

/** For the places that are `known`, such as the events that a rule matches. Without `--zeros` it adds nothing. */
export class KnownZeros implements RowSink {
  private readonly missing = new Map<string, Place>();

  constructor(
    private readonly rows: RowSink,
    known: () => Iterable<Place>,
    private readonly request: ReadRequest,
  ) {
    if (request.zeros) for (const place of known()) this.missing.set(placeId(place), place);
  }

  push(row: Row): void {
    if (this.missing.size > 0) this.missing.delete(placeId(row));
    this.rows.push(row);
  }

  /** After hits were dropped for want of room it adds no key, since those hits may have had any key that is missing. */
  fill(dropped: bigint): void {
    const selector = new Selector(this.request);
    const zero = { cpus: [], global: emptyCell() };
    for (const place of this.missing.values()) {
      if ("key" in place && dropped !== 0n) break;
      if (selector.has(place)) pushRows(this.rows, place, zero, this.request);
    }
  }
}

/** For every cell of an indexed counter. Its back end is asked for no zeros, so millions need not cross a socket. */
export class IndexZeros implements RowSink {
  /** The rows of a cell: one, or one for the global value and each CPU. */
  private readonly width: number;
  private readonly present: Uint8Array;

  constructor(
    private readonly rows: RowSink,
    private readonly dimensions: readonly Dimension[],
    private readonly perCpu: boolean,
  ) {
    this.width = perCpu ? possibleCpuCount() - GLOBAL_CPU : 1;
    this.present = new Uint8Array(cellCount(dimensions) * this.width);
  }

  push(row: Row): void {
    const { index = [], cpu = GLOBAL_CPU } = row;
    this.present[cellNumber(this.dimensions, index) * this.width + cpu - GLOBAL_CPU] = 1;
    this.rows.push(row);
  }

  fill(): void {
    const { present, width } = this;
    for (let at = 0; at < present.length; at++) {
      if (present[at] === 1) continue;
      const index = cellIndex(this.dimensions, Math.floor(at / width));
      const row: Row = { index, value: 0n, overflow: false, underflow: false };
      if (this.perCpu) row.cpu = (at % width) + GLOBAL_CPU;
      this.rows.push(row);
    }
  }
}
