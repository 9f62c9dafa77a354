import type { BackendName } from "../../counting/backend.ts";
import type { FullCounting } from "./counting.ts";
import type { Spread } from "./spread.ts";

export const BASELINE_VERSION = 1;

export interface Baseline {
  counting: FullCounting;
  /** Only for people who read the file: counts from different back ends may be compared. */
  backend?: BackendName;
  exact: boolean;
  runs: number;
  rows: Spread[];
}
