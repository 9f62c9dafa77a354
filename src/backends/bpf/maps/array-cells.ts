import { add, call, jump, jumpIf, Label, load, mov, mul, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { alignUp } from "../../../abi/layout.ts";
import { cellCount, cellIndex, cellNumber, pushRows } from "../../../counting/cells.ts";
import { Cleanup, closingAfter } from "../../../common/cleanup.ts";
import type { Dimension, Key, Place, ReadRequest, RowSink } from "../../../counting/counter.ts";
import { withRoom } from "../../../common/typed-arrays.ts";
import { isInteger } from "../../../query/expression/typed.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import { possibleCpuCount } from "../../../sys/kernel/cpus.ts";
import { MemoryMap, pageSize } from "../../../sys/memory-map.ts";
import { FRAME, lookUpIndex, SCRATCH, Slot } from "../code/frame.ts";
import type { CellFinder, Hit } from "../code/actions.ts";
import { WORD } from "./rows.ts";
import type { SmallKeys } from "./small-keys.ts";
import { CellWord, type CellLayout } from "./cell-layout.ts";

/** Stripes start at a multiple of this many cells, so that no two CPUs write to one cache line. */
const STRIPE_ALIGNMENT = 8;
/** All that is mapped counts as this process's memory, so a large array is mapped about this much at a time. */
const WINDOW_BYTES = 4 * 1024 ** 2;

/** A run of cells, as the words that each stripe has of it. */
type Window = BigInt64Array[];

/** Copies of the shares that were not empty: their numbers in a window, stripe after stripe, and their words. */
interface Shares {
  places: Uint32Array;
  words: BigInt64Array;
}

/** Cells in a mapped array: a stripe for each possible CPU, then one for what `counter add` put in the global value. */
export class ArrayCells {
  readonly map: BpfMap;
  private readonly cpuCount = possibleCpuCount();
  private readonly count: number;
  private readonly stripe: number;

  constructor(
    readonly cell: CellLayout,
    private readonly dimensions: readonly Dimension[],
    cleanup: Cleanup,
    pinned?: BpfMap,
  ) {
    this.count = cellCount(dimensions);
    this.stripe = alignUp(this.count, STRIPE_ALIGNMENT);
    const [entries, valueSize] = [ArrayCells.entriesFor(dimensions), cell.size];
    this.map =
      pinned ?? cleanup.own(BpfMap.create({ type: "ARRAY", name: "cells", valueSize, entries, mmapable: true }));
  }

  static entriesFor(dimensions: readonly Dimension[]): number {
    return alignUp(cellCount(dimensions), STRIPE_ALIGNMENT) * (possibleCpuCount() + 1);
  }

  /** Code that goes from a cell's number in r0 to the address of this CPU's share. */
  private findNumber(impossible: Label): Listing {
    return [
      [store(8, FRAME, Slot.loopIndex, "r0"), call("get_smp_processor_id"), mul("r0", this.stripe)],
      [load(8, "r1", FRAME, Slot.loopIndex), add("r0", "r1")],
      [lookUpIndex(this.map), jumpIf("r0", "==", 0, impossible)],
    ];
  }

  /** Code that adds 1 to the cell of that number. */
  increment(number: number, impossible: Label): Listing {
    return [mov("r0", number), this.findNumber(impossible), mov("r1", 1), this.cell.add(false)];
  }

  /** For a counter with a cell for each of these keys. */
  byKey(keys: SmallKeys): CellFinder {
    return { cell: this.cell, find: (hit, noRoom) => [keys.number(hit, noRoom), this.findNumber(noRoom)] };
  }

  byIndex(): CellFinder {
    return { cell: this.cell, find: (hit, noRoom) => [this.numberOfIndex(hit, noRoom), this.findNumber(noRoom)] };
  }

  private numberOfIndex({ code, unreadable }: Hit, outOfRange: Label): Listing {
    const number = code.environment.scratch.allocate(WORD);
    const redirect = (index: number | undefined, placed: Label): Listing =>
      index === undefined ? jump(outOfRange) : [mov("r0", index), jump(placed)];
    return this.dimensions.map(({ size, underflow, overflow }, i) => {
      const term = code.group.values[i];
      if (!term || !isInteger(term)) throw new Error("each dimension needs an integer index");
      const [below, placed] = [new Label(), new Label()];
      return [
        [code.integer(term, unreadable), jumpIf("r0", "<", size, placed)],
        [term.type.signed && jumpIf("r0", "s<", 0, below), redirect(overflow, placed)],
        [below, redirect(underflow, placed)],
        placed,
        i > 0 && [load(8, "r1", SCRATCH, number), mul("r1", size), add("r0", "r1")],
        store(8, SCRATCH, number, "r0"),
      ];
    });
  }

  /** Maps the cells from `first` up to `end` while `use` runs. */
  private withWindow<T>(first: number, end: number, use: (window: Window) => T): T {
    const { cell, map } = this;
    const size = ArrayCells.entriesFor(this.dimensions) * cell.size;
    return closingAfter(new Cleanup(), (cleanup) => {
      const whole = size <= WINDOW_BYTES ? cleanup.own(new MemoryMap(map.fd, size)) : undefined;
      const window = Array.from({ length: this.cpuCount + 1 }, (_, stripe) => {
        const start = (stripe * this.stripe + first) * cell.size;
        const offset = whole ? 0 : start - (start % pageSize());
        const { memory } =
          whole ?? cleanup.own(new MemoryMap(map.fd, start - offset + (end - first) * cell.size, { offset }));
        return new BigInt64Array(memory, start - offset, (end - first) * cell.words);
      });
      return use(window);
    });
  }

  /** Calls `visit` for each cell that `isWanted` or is not empty, with a copy of its shares, end to end. */
  private scan(window: Window, isWanted: boolean, visit: (at: number, shares: BigInt64Array) => void): void {
    const { words } = this.cell;
    const cells = (window[0]?.length ?? 0) / words;
    // Most cells of a large counter are empty, and this test makes no bigints.
    const isUsed = new Uint8Array(cells).fill(Number(isWanted));
    for (const { buffer, byteOffset, length } of window) {
      const halves = new Int32Array(buffer, byteOffset, 2 * length);
      for (let half = 0; half < halves.length; half++) if (halves[half] !== 0) isUsed[(half / (2 * words)) | 0] = 1;
    }
    const shares = new BigInt64Array(window.length * words);
    for (let at = isUsed.indexOf(1); at >= 0; at = isUsed.indexOf(1, at + 1)) {
      for (let stripe = 0; stripe < window.length; stripe++) {
        const source = window[stripe] as BigInt64Array;
        for (let word = 0; word < words; word++) shares[stripe * words + word] = source[at * words + word] as bigint;
      }
      visit(at, shares);
    }
  }

  /** The runs of cells that make up the selection, each as its first number and its end. */
  private *runs({ index }: ReadRequest): Iterable<[number, number]> {
    const start = index ? cellNumber(this.dimensions, index) : 0;
    const end = index ? start + 1 : this.count;
    const step = Math.ceil(WINDOW_BYTES / (this.cell.size * (this.cpuCount + 1)));
    for (let first = start; first < end; first += step) yield [first, Math.min(first + step, end)];
  }

  private pushCell(rows: RowSink, place: Place, shares: BigInt64Array, request: ReadRequest): void {
    const { cell, cpuCount } = this;
    pushRows(rows, place, cell.decodeAll(shares, 0, cpuCount, cell.decode(shares, cpuCount * cell.words)), request);
  }

  /** The selected cells, by index. With `keyOf` they are by key, and only those that were hit. */
  read(rows: RowSink, request: ReadRequest, keyOf?: (number: number) => Key): void {
    for (const [first, end] of this.runs(request)) {
      const push = (at: number, shares: BigInt64Array): void => {
        const place = keyOf ? { key: keyOf(first + at) } : { index: cellIndex(this.dimensions, first + at) };
        this.pushCell(rows, place, shares, request);
      };
      this.withWindow(first, end, (window) => this.scan(window, request.zeros && !keyOf, push));
    }
  }

  /** Reads by index, and returns the step that takes away what was read. */
  take(rows: RowSink, request: ReadRequest): () => void {
    const { cell } = this;
    const steps = Array.from(this.runs(request), ([first, end]) => {
      const taken: Shares = { places: new Uint32Array(0), words: new BigInt64Array(0) };
      let count = 0;
      const push = (at: number, shares: BigInt64Array): void => {
        this.pushCell(rows, { index: cellIndex(this.dimensions, first + at) }, shares, request);
        for (let stripe = 0, from = 0; from < shares.length; stripe++, from += cell.words) {
          if (cell.isBlank(shares, from)) continue;
          taken.places = withRoom(taken.places, count + 1);
          taken.words = withRoom(taken.words, (count + 1) * cell.words);
          taken.places[count] = stripe * (end - first) + at;
          for (let word = 0; word < cell.words; word++)
            taken.words[count * cell.words + word] = shares[from + word] as bigint;
          count++;
        }
      };
      this.withWindow(first, end, (window) => this.scan(window, request.zeros, push));
      const subtract = (window: Window): void =>
        taken.places.subarray(0, count).forEach((place, i) => {
          const stripe = window[Math.floor(place / (end - first))] as BigInt64Array;
          cell.subtract(stripe, (place % (end - first)) * cell.words, taken.words, i * cell.words);
        });
      return () => count > 0 && this.withWindow(first, end, subtract);
    });
    return () => steps.forEach((step) => step());
  }

  addToGlobal(index: readonly number[], amount: bigint): void {
    const { cell, cpuCount } = this;
    const number = cellNumber(this.dimensions, index);
    this.withWindow(number, number + 1, (window) => {
      const shares = BigInt64Array.from(window.flatMap((share) => [...share]));
      const carried = cell.decodeAll(shares, 0, cpuCount).global.value;
      const global = window[cpuCount] as BigInt64Array;
      const before = Atomics.add(global, CellWord.value, BigInt.asIntN(64, amount));
      Atomics.or(global, CellWord.flags, cell.flagsAfter(before + carried, amount));
    });
  }
}
