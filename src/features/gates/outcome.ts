/** What `run` or `stat` answers when it has gates or --repeat. */
import type { BackendChoice } from "../../counting/backend.ts";
import type { CountResult } from "../../counting/result.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import type { CheckedRun } from "../run/run.ts";
import type { Explanation } from "./explain/growth.ts";
import type { KeySources } from "./explain/sources.ts";
import type { PlatformChange } from "./platform.ts";
import type { SpreadRow } from "./spread.ts";
import type { Unsteady } from "./unsteady.ts";
import type { Verdict } from "./verdict.ts";

/** Counts a command to its `end`, or a target for some `seconds`. */
export type CountOnce = (
  request: CheckedRun,
  backend: BackendChoice,
) => Promise<{ result: CountResult; end?: WorkloadEnd; seconds?: number; isCutShort?: boolean }>;

/** What every report of a verdict draws on, also that of `diff`. */
export interface Judgement {
  /** That of --name. */
  name?: string;
  /** Of the last run; undefined where no command was run. */
  end?: WorkloadEnd;
  /** A signal to hitctl that kept it from running the command again, though every run succeeded. */
  interruption?: WorkloadEnd;
  /** Undefined when there is nothing to pass or fail. */
  verdict?: Verdict;
  /** Only with --retry. The last is the one that counts. */
  attempts?: (Pick<CountResult, "exact" | "total"> & { end?: WorkloadEnd; verdict: Verdict })[];
  /** Why a later attempt may have passed only for doing less. */
  retryDoubt?: string;
  /** Only if a gate failed. */
  platformChanges?: PlatformChange[];
  explanation?: Explanation;
  seconds: number;
}

export interface GatedOutcome extends Judgement {
  /** Each key's median, before any --limit. */
  result: Omit<CountResult, "rows"> & { rows: SpreadRow[] };
  /** Only with --repeat, under which each row's value is its median. */
  repeat?: { requested: number; runs: number };
  /** Those that its keys have been through, as they were typed. */
  rewrite?: string[];
  /** These two are for a baseline that is to be saved. */
  unsteady?: Unsteady;
  sources?: KeySources[];
}
