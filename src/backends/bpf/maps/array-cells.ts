import { add, call, jump, jumpIf, Label, load, mov, mul, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { alignUp } from "../../../abi/layout.ts";
import { cellCount, cellIndex, cellNumber, pushRows } from "../../../counting/cells.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import type { Dimension, Key, ReadRequest, Row } from "../../../counting/counter.ts";
import { isInteger } from "../../../query/expression/typed.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import { possibleCpuCount } from "../../../sys/kernel/cpus.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";
import { FRAME, lookUpIndex, SCRATCH, Slot } from "../code/frame.ts";
import type { CellFinder, Hit } from "../code/actions.ts";
import { WORD } from "./rows.ts";
import type { SmallKeys } from "./small-keys.ts";
import { CellWord, type CellLayout, type Taken } from "./cell-layout.ts";

/** Stripes start at a multiple of this many cells, so that no two CPUs write to one cache line. */
const STRIPE_ALIGNMENT = 8;

/** Cells in a mapped array: a stripe for each possible CPU, then one for what `counter add` put in the global value. */
export class ArrayCells {
  readonly map: BpfMap;
  private readonly cpuCount = possibleCpuCount();
  private readonly count: number;
  private readonly stripe: number;
  private readonly words: BigInt64Array;
  private readonly halves: Int32Array;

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
    const { memory } = cleanup.own(new MemoryMap(this.map.fd, entries * valueSize));
    this.words = new BigInt64Array(memory);
    this.halves = new Int32Array(memory);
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

  private firstWord(stripe: number, number: number): number {
    return (stripe * this.stripe + number) * this.cell.words;
  }

  /** Most cells of a large counter are empty, and this test makes no bigints. */
  private isUntouched(number: number): boolean {
    for (let stripe = 0; stripe <= this.cpuCount; stripe++) {
      const first = 2 * this.firstWord(stripe, number);
      for (let half = 0; half < 2 * this.cell.words; half++) if (this.halves[first + half] !== 0) return false;
    }
    return true;
  }

  /** A cell's shares, end to end. */
  private copyOf(number: number): BigInt64Array {
    const { words } = this.cell;
    const shares = new BigInt64Array((this.cpuCount + 1) * words);
    for (let at = 0; at < shares.length; at++) {
      shares[at] = this.words[this.firstWord(Math.floor(at / words), number) + (at % words)] ?? 0n;
    }
    return shares;
  }

  /** The selected cells, by index. With `keyOf` they are by key, and only those that were hit. */
  take(request: ReadRequest, keyOf?: (number: number) => Key): Taken {
    const { cell, cpuCount, dimensions } = this;
    const rows: Row[] = [];
    const copies = new Map<number, BigInt64Array>();
    const first = request.index ? cellNumber(dimensions, request.index) : 0;
    const end = request.index ? first + 1 : this.count;
    for (let number = first; number < end; number++) {
      if ((keyOf || !request.zeros) && this.isUntouched(number)) continue;
      const shares = this.copyOf(number);
      copies.set(number, shares);
      const values = cell.decodeAll(shares, 0, cpuCount, cell.decode(shares, cpuCount * cell.words));
      pushRows(rows, keyOf ? { key: keyOf(number) } : { index: cellIndex(dimensions, number) }, values, request);
    }
    const commit = (): void => {
      for (const [number, shares] of copies) {
        for (let stripe = 0; stripe <= cpuCount; stripe++) {
          cell.subtract(this.words, this.firstWord(stripe, number), shares, stripe * cell.words);
        }
      }
    };
    return { rows, commit };
  }

  addToGlobal(index: readonly number[], amount: bigint): void {
    const number = cellNumber(this.dimensions, index);
    const at = this.firstWord(this.cpuCount, number);
    const carried = this.cell.decodeAll(this.copyOf(number), 0, this.cpuCount).global.value;
    const before = Atomics.add(this.words, at + CellWord.value, BigInt.asIntN(64, amount));
    Atomics.or(this.words, at + CellWord.flags, this.cell.flagsAfter(before + carried, amount));
  }
}
