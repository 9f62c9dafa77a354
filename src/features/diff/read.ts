/** Tells a result, a baseline and a profile apart, and reads it. */
import { existsSync, statSync } from "node:fs";
import { explainFailure } from "../../common/failure.ts";
import { readUpTo } from "../../sys/descriptor.ts";
import { BASELINE_VERSION } from "../gates/baseline.ts";
import { baselineIn } from "../gates/files/read-baseline.ts";
import { checkVersion, Entry } from "../user-files/entry.ts";
import { readTree } from "../user-files/syntax.ts";
import { inexactInput, resultIn } from "./read-result.ts";
import type { SavedCounts } from "./saved-counts.ts";

const MAX_RESULT_BYTES = 64 * 1024 ** 2;
const SAMPLE_BYTES = 24;

/** A sample's small numbers leave zeros side by side, as no text has them. A pipe can be read only once, and is text. */
function isProfile(path: string): boolean {
  try {
    const stats = statSync(path);
    if (stats.size === 0 || !stats.isFile()) return stats.isFile() && existsSync(`${path}.meta`);
    return readUpTo(path, SAMPLE_BYTES).includes("\0\0");
  } catch (error) {
    throw explainFailure(error, `read ${path}`);
  }
}

/** `stat --interval` writes its total last. The lines stay, so that errors have their numbers. */
const withoutIntervals = (text: string): string => text.replace(/^\{"schema":\d+,"type":"interval".*$/gm, "");

export async function readSavedCounts(path: string): Promise<SavedCounts> {
  if (isProfile(path)) return (await import("./read-profile.ts")).readProfile(path);
  const top = new Entry(path, readTree(path, { maxBytes: MAX_RESULT_BYTES, edit: withoutIntervals }), "the file");
  if (top.isScalar || top.isList || !["schema", "rows"].some((name) => top.members().has(name)))
    throw top.error("this is no result, baseline or profile", "save one with hitctl run --json or --save-baseline");
  if (top.members().has("schema")) return resultIn(top, path);
  const { counting, rules, platform, exact, rows } = baselineIn(checkVersion(top, "baseline", BASELINE_VERSION));
  return { path, isProfile: false, counting, rules, platform, caveats: exact ? [] : [inexactInput], rows };
}
