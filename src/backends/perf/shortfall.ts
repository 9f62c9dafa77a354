/** Compares the samples that an event gave with those that its total calls for. */
import type { Caveat } from "../../counting/caveats.ts";
import { plural } from "../../common/text.ts";
import { isClock } from "./events.ts";
import type { PlannedEvent } from "./plan.ts";

/** With fewer due, what a few threads leave of their last periods could explain any shortfall. */
const FEWEST_DUE = 20n;
/** By what factor samples may fall short. A clock also runs while a hypervisor has the CPU, when no sample is taken. */
const TOLERANCE = { counter: 2n, clock: 10n };

/** `totals` has one for each descriptor, since each counts towards a sample of its own. */
export function shortfallCaveats(
  { event, name, period, user, kernel }: PlannedEvent,
  totals: readonly bigint[],
  samples: number,
  coversIdleTime: boolean,
): Caveat[] {
  // A clock's total has both modes whichever is sampled, and some machines take no samples while they are idle.
  if (period === null || (isClock(event) && (!user || !kernel || coversIdleTime))) return [];
  const due = totals.reduce((sum, total) => sum + total / period, 0n);
  if (due < FEWEST_DUE || BigInt(samples) * TOLERANCE[isClock(event) ? "clock" : "counter"] >= due) return [];
  const message =
    `${name} gave ${plural(samples, "sample")} where its total calls for ${due}; if interrupts came late, ` +
    "use a longer period, and if threads ended before their first sample, a shorter one";
  return [{ code: "undersampled", message }];
}
