import {
  add,
  atomicAdd,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  neg,
  store,
  sub,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { addToCell, emptyCell } from "../../../counting/cells.ts";
import type { Cell, Counter, Reading } from "../../../counting/counter.ts";
import { narrow } from "../code/frame.ts";
import { WORD } from "./rows.ts";

/** A cell's words. `carried` is what this CPU has moved into the global value, and exists only with a sum step. */
export const CellWord = { value: 0, flags: 1, carried: 2 } as const;

/** Each flag has a byte of its own, so that a program sets one with a plain store. */
const CellFlag = { overflow: 1n, underflow: 1n << 8n } as const;

const OVERFLOW_BYTE = CellWord.flags * WORD;
const UNDERFLOW_BYTE = OVERFLOW_BYTE + 1;
const EMPTY: Cell = Object.freeze(emptyCell());

/**
 * One CPU's share of a cell, as programs add to it and as it is read. The stored value has 64 bits at any bitness and
 * is only ever added to, so a reset can subtract what it reported without losing a hit.
 */
export class CellLayout {
  readonly words: number;
  readonly size: number;

  /** `isExclusive` says that nothing else writes to a CPU's share while a hit does, so that the addition need not be atomic. */
  constructor(
    private readonly arithmetic: Pick<Counter, "bitness" | "globalSumStep">,
    private readonly isExclusive = false,
  ) {
    this.words = arithmetic.globalSumStep > 0 ? 3 : 2;
    this.size = this.words * WORD;
  }

  /** Code that adds r1 to the cell at r0. `unsigned` says that r1 is not negative, whatever its top bit. */
  add(unsigned: boolean): Listing {
    const { bitness, globalSumStep } = this.arithmetic;
    const [negative, overflow, underflow, checked] = [new Label(), new Label(), new Label(), new Label()];
    const wrap = { bits: bitness, signed: true };
    return [
      [load(8, "r2", "r0", CellWord.value * WORD), narrow("r2", wrap)],
      [mov("r3", "r2"), add("r3", "r1"), mov("r4", "r3"), narrow("r3", wrap)],
      jumpIf("r1", "s<", 0, unsigned ? overflow : negative),
      [bitness < 64 && jumpIf("r3", "!=", "r4", overflow), jumpIf("r3", "s>=", "r2", checked)],
      [overflow, store(1, "r0", OVERFLOW_BYTE, 1), jump(checked)],
      [negative, bitness < 64 && jumpIf("r3", "!=", "r4", underflow), jumpIf("r3", "s<=", "r2", checked)],
      [underflow, store(1, "r0", UNDERFLOW_BYTE, 1)],
      checked,
      globalSumStep > 0 && this.carry(BigInt(globalSumStep)),
      this.isExclusive
        ? [load(8, "r2", "r0", CellWord.value * WORD), add("r2", "r1"), store(8, "r0", CellWord.value * WORD, "r2")]
        : atomicAdd("r0", CellWord.value * WORD, "r1"),
    ];
  }

  /** If the new value in r3 is past the step, moves half a step from the amount in r1 to the global value. */
  private carry(step: bigint): Listing {
    const [move, done] = [new Label(), new Label()];
    return [
      [loadConstant("r2", step), loadConstant("r4", step / 2n), jumpIf("r3", "s>", "r2", move)],
      [neg("r2"), neg("r4"), jumpIf("r3", "s>=", "r2", done)],
      [move, sub("r1", "r4"), atomicAdd("r0", CellWord.carried * WORD, "r4")],
      done,
    ];
  }

  isBlank(words: BigInt64Array, at: number): boolean {
    for (let word = 0; word < this.words; word++) if (words[at + word] !== 0n) return false;
    return true;
  }

  decode(words: BigInt64Array, at: number): Cell {
    const value = words[at + CellWord.value] ?? 0n;
    const flags = words[at + CellWord.flags] ?? 0n;
    if (value === 0n && flags === 0n) return EMPTY;
    const wrapped = this.arithmetic.bitness === 64 ? value : BigInt.asIntN(32, value);
    // The hits that came while a reset was under way can be too many for 32 bits, and yet have no flag.
    if (flags === 0n) return { value: wrapped, overflow: value > wrapped, underflow: value < wrapped };
    return {
      value: wrapped,
      overflow: (flags & CellFlag.overflow) !== 0n,
      underflow: (flags & CellFlag.underflow) !== 0n,
    };
  }

  /** Reads the shares of `cpuCount` CPUs, which lie end to end from `at`, and what they carried on top of `added`. */
  decodeAll(words: BigInt64Array, at: number, cpuCount: number, added: Cell = EMPTY): { cpus: Cell[]; global: Cell } {
    const cpus: Cell[] = [];
    let carried = 0n;
    for (let cpu = 0; cpu < cpuCount; cpu++, at += this.words) {
      cpus.push(this.decode(words, at));
      if (this.words > CellWord.carried) carried += words[at + CellWord.carried] ?? 0n;
    }
    if (carried === 0n) return { cpus, global: added };
    const global = { ...added };
    addToCell(global, carried, this.arithmetic.bitness);
    return { cpus, global };
  }

  /** The flags that adding `amount` to a cell that holds `stored` sets. */
  flagsAfter(stored: bigint, amount: bigint): bigint {
    const { bitness } = this.arithmetic;
    const cell = { ...EMPTY, value: BigInt.asIntN(bitness, stored) };
    addToCell(cell, amount, bitness);
    return (cell.overflow ? CellFlag.overflow : 0n) | (cell.underflow ? CellFlag.underflow : 0n);
  }

  /** Adds the shares in `other` to those from `at` on. */
  merge(words: BigInt64Array, at: number, other: BigInt64Array): void {
    for (let share = 0; share < other.length; share += this.words) {
      const [own, added] = [at + share, other[share + CellWord.value] ?? 0n];
      const flags = this.flagsAfter(words[own] ?? 0n, added) | (other[share + CellWord.flags] ?? 0n);
      Atomics.add(words, own + CellWord.value, added);
      Atomics.or(words, own + CellWord.flags, flags);
      if (this.words > CellWord.carried)
        Atomics.add(words, own + CellWord.carried, other[share + CellWord.carried] ?? 0n);
    }
  }

  /** Takes the share at `takenAt` away from the one at `at`, which programs may be adding to. */
  subtract(words: BigInt64Array, at: number, taken: BigInt64Array, takenAt: number): void {
    for (let word = 0; word < this.words; word++) {
      const amount = taken[takenAt + word] ?? 0n;
      if (amount === 0n) continue;
      if (word === CellWord.flags) Atomics.and(words, at + word, ~amount);
      else Atomics.sub(words, at + word, amount);
    }
  }
}

/** How to take away the rows that a reset reports, once they have been delivered. */
export interface Taken extends Pick<Reading, "recent"> {
  commit(): void;
  /** How many keys of the kernel's maps that frees. */
  keys?: number;
}
