import type { BackendName } from "../../counting/backend.ts";
import type { FullCounting } from "./counting.ts";
import type { Spread } from "./spread.ts";

export const BASELINE_VERSION = 1;

export interface Baseline {
  counting: FullCounting;
  /** For the reader alone: counts from different back ends compare. */
  backend?: BackendName;
  exact: boolean;
  runs: number;
  rows: Spread[];
}
