/** One side of a diff, from whichever kind of file it was read. */
import type { Caveat } from "../../counting/caveats.ts";
import type { StatisticsJson } from "../../output/statistics.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import type { Baseline } from "../gates/baseline.ts";
import type { Spread } from "../gates/spread.ts";
import type { Counting } from "../user-files/counting-fields.ts";

export interface SavedRow extends Spread {
  /** Under `--stats`, with the number of hits that they are of. */
  statistics?: { hits: bigint; values: StatisticsJson };
}

export interface SavedCounts extends Pick<Baseline, "rules" | "platform"> {
  path: string;
  /** Whether the values are samples, not hits. */
  isProfile: boolean;
  /** Without `probes`, the file does not say what it counted, and `by` is known only from its rows. */
  counting: Counting;
  /** The events between two samples, where a profile says. */
  period?: bigint;
  /** The flags that chose a part of a counter or profile. */
  selection?: string;
  /** How long a target was counted. */
  seconds?: number;
  caveats: Caveat[];
  /** Of its command, if that failed. */
  end?: WorkloadEnd;
  rows: SavedRow[];
  /** A profile's samples by stack. Its rows are by function. */
  stacks?: Spread[];
}

export const steadyRow = (key: Spread["key"], value: bigint): Spread => ({ key, value, min: value, max: value });
