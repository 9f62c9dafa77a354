import type { CountResult } from "../../counting/result.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import type { SpreadRow } from "./spread.ts";
import type { Verdict } from "./verdict.ts";

/** What `run` answers when it has gates or --repeat. */
export interface GatedOutcome {
  /** Each key's median, before any --limit. */
  result: Omit<CountResult, "rows"> & { rows: SpreadRow[] };
  /** Of the last run. */
  end: WorkloadEnd;
  /** Only with --repeat, under which each row's value is its median. */
  repeat?: { requested: number; runs: number };
  /** A signal to hitctl that ended --repeat early, though every run succeeded. */
  interruption?: WorkloadEnd;
  /** Undefined when --repeat is all that was asked for. */
  verdict?: Verdict;
  seconds: number;
}
