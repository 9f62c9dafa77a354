/** Code that adds a value to one CPU's share of a key's statistics. The value is in r1, and the share's address in r5. */
import {
  add,
  arsh,
  atomicAdd,
  jump,
  jumpIf,
  Label,
  load,
  lsh,
  mov,
  neg,
  rsh,
  store,
  sub,
  xor,
  type Instruction,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import { PRECISION_BITS } from "../../../counting/statistics.ts";
import { WORD } from "../maps/rows.ts";
import { StatsWord, ZERO_SLOT } from "../maps/stats-layout.ts";

/** Leaves the word's former value in `value`. */
const fetchAdd = (base: Register, offset: number, value: Register): Instruction => ({
  ...atomicAdd(base, offset, value),
  imm: 0x01,
});

/** Stores `value` if the word equals r0. Leaves the word's former value in r0. */
const compareExchange = (base: Register, offset: number, value: Register): Instruction => ({
  ...atomicAdd(base, offset, value),
  imm: 0xf1,
});

/** A try fails only if another hit on this CPU raises the same word between two instructions. */
const MAX_TRIES = 4;

export class StatsCode {
  /**
   * `isExclusive` says that no other hit can use a CPU's share before this one is done, so that nothing need be atomic.
   * `countMiss` is the code for an extreme that could not be stored; it may overwrite r1 and r2.
   */
  constructor(
    private readonly isExclusive: boolean,
    private readonly countMiss: Listing,
  ) {}

  /** Adds 1 to a word. Overwrites r2. */
  increment(base: Register, offset: number): Listing {
    if (this.isExclusive) return [load(8, "r2", base, offset), add("r2", 1), store(8, base, offset, "r2")];
    return [mov("r2", 1), atomicAdd(base, offset, "r2")];
  }

  /** Takes the value into the sum and the extremes, and leaves its slot in r0. `unsigned` says that it is not negative. */
  record(unsigned: boolean): Listing {
    const pairDistance = (StatsWord.negativeExtremes - StatsWord.extremes) * WORD;
    return [
      this.sum(unsigned),
      unsigned
        ? mov("r4", "r5")
        : [mov("r4", "r1"), rsh("r4", 63), lsh("r4", Math.log2(pairDistance)), add("r4", "r5")],
      [this.raise(StatsWord.extremes * WORD), xor("r1", -1)],
      [this.raise((StatsWord.extremes + 1) * WORD), xor("r1", -1)],
      slotOfValue(unsigned),
    ];
  }

  /** The high word changes only when the low one wraps. */
  private sum(unsigned: boolean): Listing {
    const low = StatsWord.sumLow * WORD;
    const [noCarry, done] = [new Label(), new Label()];
    return [
      this.isExclusive ? load(8, "r2", "r5", low) : [mov("r2", "r1"), fetchAdd("r5", low, "r2")],
      [add("r2", "r1"), this.isExclusive && store(8, "r5", low, "r2")],
      unsigned ? mov("r3", 0) : [mov("r3", "r1"), arsh("r3", 63)],
      [jumpIf("r2", ">=", "r1", noCarry), add("r3", 1), noCarry],
      [jumpIf("r3", "==", 0, done), atomicAdd("r5", StatsWord.sumHigh * WORD, "r3"), done],
    ];
  }

  /** Makes the word at r4 at least r1. Few values are a new extreme, so most only read it. */
  private raise(offset: number): Listing {
    const [retry, done] = [new Label(), new Label()];
    const unlessHigher = jumpIf("r0", ">=", "r1", done);
    if (this.isExclusive) return [load(8, "r0", "r4", offset), unlessHigher, store(8, "r4", offset, "r1"), done];
    return [
      [load(8, "r0", "r4", offset), mov("r2", MAX_TRIES), retry, unlessHigher],
      [mov("r3", "r0"), compareExchange("r4", offset, "r1"), jumpIf("r0", "==", "r3", done)],
      [sub("r2", 1), jumpIf("r2", "!=", 0, retry)],
      [mov("r3", "r1"), this.countMiss, mov("r1", "r3")],
      done,
    ];
  }
}

/** `bucketOf`, as a slot. The search for the leading bit takes no branches, each of which the verifier would follow. */
function slotOfValue(unsigned: boolean): Listing {
  const [isPositive, search] = [new Label(), new Label()];
  const shiftIfLonger = (bits: number): Listing => [
    bits === 32
      ? [mov("r2", "r1"), rsh("r2", bits + PRECISION_BITS), neg("r2")]
      : [mov("r2", 2 ** (bits + PRECISION_BITS) - 1), sub("r2", "r1")],
    [rsh("r2", 63), bits > 1 && lsh("r2", Math.log2(bits)), rsh("r1", "r2"), add("r0", "r2")],
  ];
  return [
    // The magnitude goes to r1. r3 is all ones for a value of 0 or less, whose slots run downwards.
    [jumpIf("r1", unsigned ? "!=" : "s>", 0, isPositive), neg("r1"), mov("r3", -1), jump(search)],
    [isPositive, sub("r1", 1), mov("r3", 0), search],
    [mov("r0", 0), [32, 16, 8, 4, 2, 1].map(shiftIfLonger)],
    [lsh("r0", PRECISION_BITS), add("r0", "r1"), xor("r0", "r3"), add("r0", ZERO_SLOT + 1)],
  ];
}
