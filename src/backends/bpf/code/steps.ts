/** Code that finds which of many intervals a number is in. */
import {
  add,
  and,
  jump,
  jumpIf,
  load,
  loadConstant,
  loadMapValue,
  mov,
  mul,
  rsh,
  sub,
  xor,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { Interval } from "../../../query/expression/typed.ts";
import { symbolNaming } from "../../../query/naming/machine.ts";
import { remembered } from "../../../query/naming/naming.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { WORD } from "../maps/rows.ts";
import type { Environment } from "./frame.ts";
import type { Outcomes } from "./glob.ts";

/** A value for every word: that of the last step which starts at or below it. The first starts at 0. */
interface Steps {
  starts: BigUint64Array;
  values: BigUint64Array;
}

/** Up to this many intervals are quicker to test one by one. */
const FEW_INTERVALS = 8;

/** The intervals are in ascending order and lie apart. What is in none of them has the value 0. */
export function stepsOf<One extends Interval>(intervals: readonly One[], valueOf: (one: One) => bigint): Steps {
  const [starts, values] = [[0n], [0n]];
  const step = (start: bigint, value: bigint): void => {
    if (starts.at(-1) !== start) starts.push(start);
    values[starts.length - 1] = value;
  };
  const cover = (first: bigint, last: bigint, value: bigint): void => {
    step(BigInt.asUintN(64, first), value);
    if (BigInt.asUintN(64, last + 1n) !== 0n) step(BigInt.asUintN(64, last + 1n), 0n);
  };
  // As words, the negative numbers come last.
  for (const one of intervals) if (one.last >= 0n) cover(one.first < 0n ? 0n : one.first, one.last, valueOf(one));
  for (const one of intervals) if (one.first < 0n) cover(one.first, one.last < 0n ? one.last : -1n, valueOf(one));
  return { starts: BigUint64Array.from(starts), values: BigUint64Array.from(values) };
}

/** A binary search for r0 that takes no branches, each of which would double the verifier's paths. */
function search(count: number, starts: BpfMap, values: BpfMap): Listing {
  const halvings: Listing[] = [];
  for (let left = count; left > 1; left -= left >> 1) {
    const distance = (left >> 1) * WORD;
    halvings.push([
      [loadMapValue("r1", starts), add("r1", "r4"), add("r1", distance), load(8, "r1", "r1", 0)],
      // Both numbers are halved, so that the top bit of their difference says whether the one sought is less.
      [mov("r2", "r1"), and("r2", "r3"), rsh("r1", 1), add("r1", "r2"), mov("r2", "r0"), sub("r2", "r1")],
      [rsh("r2", 63), mov("r1", 1), sub("r1", "r2"), mul("r1", distance), add("r4", "r1")],
    ]);
  }
  return [
    [mov("r3", "r0"), xor("r3", 1), and("r3", 1), rsh("r0", 1), mov("r4", 0)],
    halvings,
    [loadMapValue("r1", values), add("r1", "r4"), load(8, "r0", "r1", 0)],
  ];
}

const bytesOf = (words: BigUint64Array): Buffer => Buffer.from(words.buffer);

/** From a number in r0 to the value of its step. */
export const findStep = ({ starts, values }: Steps, environment: Environment): Listing =>
  search(starts.length, environment.constants(bytesOf(starts)), environment.constants(bytesOf(values)));

/** From an address in r0 to that of the first symbol with the name of the one that it is in, or 0. The tables take megabytes, so all programs share them. */
export const findSymbol = remembered((): Listing => {
  const firsts = new Map<string, bigint>();
  const { starts, values } = stepsOf(symbolNaming.named(), ({ name, first }) => {
    if (!firsts.has(name)) firsts.set(name, first);
    return firsts.get(name) ?? first;
  });
  const table = (words: BigUint64Array): BpfMap => {
    const map = BpfMap.create({ type: "ARRAY", name: "symbols", valueSize: words.byteLength, entries: 1 });
    map.update(u32Bytes(0), bytesOf(words));
    return map;
  };
  return search(starts.length, table(starts), table(values));
});

/** Tests the number in r0. */
export function branchWithin(intervals: readonly Interval[], to: Outcomes, environment: Environment): Listing {
  const tests =
    intervals.length > FEW_INTERVALS
      ? [
          findStep(
            stepsOf(intervals, () => 1n),
            environment,
          ),
          jumpIf("r0", "!=", 0, to.yes),
        ]
      : intervals.map(({ first, last }) => [
          [mov("r1", "r0"), loadConstant("r2", first), sub("r1", "r2")],
          [loadConstant("r2", last - first), jumpIf("r1", "<=", "r2", to.yes)],
        ]);
  return [tests, jump(to.no)];
}
