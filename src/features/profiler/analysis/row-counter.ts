import type { AnalysisRequest, ProfileRow } from "./analysis.ts";
import { addressWord, joinAddress } from "../../../symbols/addresses/function-table.ts";
import { KeyTable, NumberList } from "./key-table.ts";
import type { Sample } from "./sample-file.ts";
import type { Frame, Symbolizer } from "../../../symbols/addresses/symbolizer.ts";

const [HIGH, LOW, PID, FRAME] = [0, 1, 2, 3];
const [LWP, CPU] = [0, 1];
const [CODE, RUNNER] = [0, 1];

/** A table's entry numbers leave this many bits of a word free, for the place within a block of code. */
const BLOCK_BITS = 8;
const BLOCK_MASK = (1 << BLOCK_BITS) - 1;

const LIMIT = { noun: "rows", hint: "merge some with -s, -C, -L or -P" };

/**
 * Groups samples as tprof(8) does, and by function too: after an exec, one address may be other code. What rows have in
 * common is kept once, so that a row is two words.
 */
export class RowCounter {
  private readonly blocks = new KeyTable(4, LIMIT);
  private readonly runners = new KeyTable(2, LIMIT);
  private readonly table = new KeyTable(2, LIMIT);
  private readonly frames = new Map<number, Frame>();
  /** The start address of each block's function, in the process of the block's first sample. */
  private readonly starts = new NumberList();
  private readonly countsByEvent: NumberList[] = [];
  private order: Uint32Array | undefined;

  constructor(
    private readonly symbolizer: Symbolizer,
    private readonly ignore: AnalysisRequest["ignore"],
  ) {}

  get size(): number {
    return this.table.size;
  }

  /** One more than the highest counter that fired. */
  get counters(): number {
    return Math.max(1, this.countsByEvent.length);
  }

  add(sample: Sample, frame: Frame): void {
    const { blocks, runners, table, ignore } = this;
    const isMerged = ignore.offset && frame.name !== undefined;
    const low = isMerged ? 0 : sample.low;
    const { key, size } = blocks;
    key[HIGH] = isMerged ? 0 : sample.high;
    key[LOW] = low & ~BLOCK_MASK;
    key[PID] = ignore.pid ? 0 : sample.pid;
    key[FRAME] = frame.id;
    const block = blocks.intern();
    if (block === size) {
      this.frames.set(frame.id, frame);
      if (frame.name !== undefined) this.starts.add(block, this.symbolizer.startOf(frame, sample.pid, sample.address));
    }
    runners.key[LWP] = ignore.lwp ? 0 : sample.lwp;
    runners.key[CPU] = ignore.cpu ? 0 : sample.cpu;
    table.key[CODE] = (block << BLOCK_BITS) | (low & BLOCK_MASK);
    table.key[RUNNER] = runners.intern();
    (this.countsByEvent[sample.counter] ??= new NumberList()).add(table.intern(), 1);
  }

  /** Most samples first; among equals, the row whose first sample came first. No sample can be added afterwards. */
  *rows(limit: number): Generator<ProfileRow> {
    this.order ??= this.sort();
    for (const row of this.order.subarray(0, limit)) yield this.describe(row);
  }

  private totalOf(row: number): number {
    return this.countsByEvent.reduce((total, counts) => total + counts.get(row), 0);
  }

  /** A counting sort: there are few distinct totals, and sorting with a comparator would copy the array twice. */
  private sort(): Uint32Array {
    const rowsWithTotal = new Map<number, number>();
    for (let row = 0; row < this.size; row++) {
      const total = this.totalOf(row);
      rowsWithTotal.set(total, (rowsWithTotal.get(total) ?? 0) + 1);
    }
    const nextPlace = new Map<number, number>();
    let placed = 0;
    for (const [total, rows] of [...rowsWithTotal].sort(([a], [b]) => b - a)) {
      nextPlace.set(total, placed);
      placed += rows;
    }
    const order = this.table.surrenderIndex();
    for (let row = 0; row < this.size; row++) {
      const total = this.totalOf(row);
      const place = nextPlace.get(total) ?? 0;
      order[place] = row;
      nextPlace.set(total, place + 1);
    }
    return order;
  }

  private describe(row: number): ProfileRow {
    const { blocks, runners, table } = this;
    const [code, runner] = [table.word(row, CODE), table.word(row, RUNNER)];
    const block = code >>> BLOCK_BITS;
    const [high, low] = [blocks.word(block, HIGH), blocks.word(block, LOW) + (code & BLOCK_MASK)];
    const frame = this.frames.get(blocks.word(block, FRAME));
    if (!frame) throw new Error("a row has no frame");
    const isMerged = this.ignore.offset && frame.name !== undefined;
    const start = this.starts.get(block);
    const samplesByEvent: number[] = [];
    for (let counter = 0; counter < this.counters; counter++)
      samplesByEvent.push(this.countsByEvent[counter]?.get(row) ?? 0);
    return {
      samples: this.totalOf(row),
      samplesByEvent,
      pid: blocks.word(block, PID),
      lwp: runners.word(runner, LWP),
      cpu: runners.word(runner, CPU),
      kernel: frame.kind === "kernel",
      address: isMerged ? addressWord(start) : (BigInt(high) << 32n) | BigInt(low),
      name: frame.name,
      offset: isMerged || frame.name === undefined ? 0 : joinAddress(high, low) - start,
      object: frame.object,
      place: frame.places?.[0],
    };
  }
}
