/**
 * A kretprobe follows only so many calls at once, and the tracer does not tell when the kernel skips one. So a kprobe
 * counts the function's calls, and a second kretprobe, which has as much room as the first, those that it follows.
 */
import type { Caveat } from "../../../../counting/caveats.ts";
import { plural } from "../../../../common/text.ts";
import { sumOf, type PerCpu } from "../tracer/kernel-counter.ts";
import type { CounterRule } from "./cell-totals.ts";
import type { Tracer } from "../tracer/tracer.ts";

const CALLED = "called";
const FOLLOWED = "followed";

/** The calls come first, and so are read first: one that begins between the two reads does not pass for a skip. */
export function returnSkipRules(
  tracer: Tracer,
  taps: readonly Pick<CounterRule, "target" | "tracked">[],
): CounterRule[] {
  if (!tracer.dialect.counterEvents) return [];
  return taps.flatMap(({ target, tracked }): CounterRule[] =>
    target.kind === "kretprobe"
      ? [
          { target: { ...target, kind: "kprobe" }, tracked, cell: CALLED },
          { target: { ...target, atEntry: true }, tracked, cell: FOLLOWED },
        ]
      : [],
  );
}

/** From the totals of a tally with those taps. While hits go on it can fall a little short. */
export const returnSkips = (totals: ReadonlyMap<string, PerCpu>): bigint =>
  sumOf(totals.get(CALLED)) - sumOf(totals.get(FOLLOWED));

export function skippedCaveats(skips: bigint): Caveat[] {
  const message = `the kernel skipped the return of ${plural(skips, "call")}: a kretprobe follows only so many at once`;
  return skips > 0n ? [{ code: "skipped", message }] : [];
}
