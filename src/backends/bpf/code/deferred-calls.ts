/**
 * A system call whose string is not in memory at its entry is deferred until its exit. The entry still decides which
 * rules it counts for, and with which values.
 */
import { atomicAdd, jumpIf, load, mov, store, type Label, type Listing } from "../../../abi/bpf-instructions.ts";
import { i64 } from "../../../abi/layout.ts";
import type { IntegerContext } from "../../../query/expression/typed.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { ENABLE_FLAGS } from "../maps/control-map.ts";
import { loadContext } from "./contexts.ts";
import { FRAME, lookUpIndex, Slot, zero, type Environment } from "./frame.ts";
import { keptValuesOf } from "./kept-values.ts";
import { deferredCall } from "./saved-calls.ts";
import { saveCall } from "./syscall-frame.ts";

/** For each rule, by its enable flag: how many of its hits are deferred now. */
export const createDeferredCounts = (): BpfMap =>
  BpfMap.create({ type: "ARRAY", name: "deferred", valueSize: i64.size, entries: ENABLE_FLAGS });

export function deferredHits(counts: BpfMap, enableFlags: readonly number[]): bigint {
  const value = Buffer.alloc(i64.size);
  return enableFlags.reduce(
    (sum, enableFlag) => (counts.lookup(u32Bytes(enableFlag), value) ? sum + value.readBigInt64LE() : sum),
    0n,
  );
}

/** At the entry: saves the call, the `contexts` and the other values, as yet for no rule. */
export const deferCall = (
  calls: BpfMap,
  contexts: IntegerContext[],
  environment: Environment,
  failed: Label,
): Listing => [
  saveCall(calls, environment.kernel, failed),
  [load(8, "r0", FRAME, Slot.savedCall), zero("r0", deferredCall.offsets.rules, ENABLE_FLAGS)],
  contexts.map((name) => [
    loadContext(name, environment, failed),
    [load(8, "r1", FRAME, Slot.savedCall), store(8, "r1", deferredCall.offsets[name], "r0")],
  ]),
  keptValuesOf(environment).keep(calls, environment),
];

const addToCount = (counts: BpfMap, enableFlag: number, amount: number, impossible: Label): Listing => [
  [mov("r0", enableFlag), lookUpIndex(counts), jumpIf("r0", "==", 0, impossible)],
  [mov("r1", amount), atomicAdd("r0", 0, "r1")],
];

/** At the entry, after `deferCall`: gives the call to one rule. */
export const deferForRule = (counts: BpfMap, enableFlag: number, done: Label): Listing => [
  [load(8, "r1", FRAME, Slot.savedCall), store(1, "r1", deferredCall.offsets.rules + enableFlag, 1)],
  addToCount(counts, enableFlag, 1, done),
];

/** At the exit: goes on only if the call was deferred for this rule. */
export const resumeForRule = (counts: BpfMap, enableFlag: number, done: Label): Listing => [
  [load(8, "r1", FRAME, Slot.savedCall), load(1, "r1", "r1", deferredCall.offsets.rules + enableFlag)],
  [jumpIf("r1", "==", 0, done), addToCount(counts, enableFlag, -1, done)],
];
