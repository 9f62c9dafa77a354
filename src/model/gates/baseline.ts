import type { BackendName } from "../backend.ts";
import { HitctlError } from "../errors.ts";
import { sizeText } from "../quantities.ts";
import type { FullCounting } from "./counting.ts";
import type { Spread } from "./spread.ts";

export const BASELINE_VERSION = 1;

/** Of a budget, baseline or apply file. */
export const MAX_FILE_BYTES = 8 * 1024 ** 2;

export interface Baseline {
  counting: FullCounting;
  /** For the reader alone: counts from different back ends compare. */
  backend?: BackendName;
  exact: boolean;
  runs: number;
  rows: Spread[];
}

export function checkFileSize(path: string, bytes: number): void {
  if (bytes <= MAX_FILE_BYTES) return;
  throw new HitctlError("LIMIT_EXCEEDED", `${path} is over the limit of ${sizeText(MAX_FILE_BYTES)}`, {
    hint: "check the path; a baseline shrinks with a coarser --by or a --filter",
  });
}
