/** The checks on a gated run's files, before its command starts. */
import { readFileSync, statSync } from "node:fs";
import { HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import { checkReplaceable, fileIdentity } from "../../output/replace-file.ts";
import { namesDescriptor } from "../../output/report-file.ts";
import type { CountOptions } from "./options.ts";

/** No baseline or report comes near this. */
const MAX_INSPECTED_BYTES = 256 * 1024 ** 2;

/** `signs` are loose, so that a file of the right kind may be replaced even when it is damaged or in UTF-16. */
function checkOutput(flag: string, path: string | undefined, kind: string, signs: RegExp[]): void {
  if (path === undefined) return;
  checkReplaceable(path);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile() || namesDescriptor(path)) return;
  try {
    const text = stats.size > MAX_INSPECTED_BYTES ? "?" : readFileSync(path, "latin1").replaceAll("\0", "");
    if (/^\s*$/.test(text) || signs.every((sign) => sign.test(text))) return;
  } catch (error) {
    throw explainFailure(error, `read ${path}`);
  }
  throw new HitctlError("USAGE", `${flag} would overwrite ${path}, which is not ${kind}`, {
    hint: "name another file, or remove that one first",
  });
}

/** Each file can be written, and none is written over another, or over one of `inputs` or a file of another kind. */
export function checkGateFiles(
  { budget, baseline, saveBaseline, junit, output }: CountOptions,
  inputs: readonly string[] = [],
): void {
  const flagsByFile = new Map(inputs.map((path) => [fileIdentity(path), "an argument"]));
  for (const [name, path] of Object.entries({ budget, baseline, "save-baseline": saveBaseline, junit, output })) {
    const flag = `--${name}`;
    const identity = path === undefined ? undefined : fileIdentity(path);
    const other = identity && flagsByFile.get(identity);
    const isRatchet = other === "--baseline" && flag === "--save-baseline";
    if (other && !isRatchet) {
      throw new HitctlError("USAGE", `${other} and ${flag} both name ${path}`, { hint: "give each a file of its own" });
    }
    flagsByFile.set(identity, flag);
  }
  checkOutput("--save-baseline", saveBaseline, "a baseline", [/\bprobes["']?\s*:/, /\brows["']?\s*:/]);
  checkOutput("--junit", junit, "a JUnit report", [/<testsuite/]);
}
