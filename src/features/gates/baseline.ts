import type { BackendName } from "../../counting/backend.ts";
import type { FullCounting } from "./counting.ts";
import type { KeySources } from "./explain/sources.ts";
import type { NoiseRules } from "./noise.ts";
import type { Platform } from "./platform.ts";
import type { Spread } from "./spread.ts";

export const BASELINE_VERSION = 1;

export interface Baseline {
  counting: FullCounting;
  /** Its keys have been through these rewrites. */
  rules?: NoiseRules;
  /** Only for people who read the file: counts from different back ends may be compared. */
  backend?: BackendName;
  platform?: Platform;
  exact: boolean;
  runs: number;
  rows: Spread[];
  /** If it was saved with `--explain`. */
  sources?: KeySources[];
}
