import { renameSync, rmSync, statSync, writeFileSync, realpathSync } from "node:fs";
import { HitctlError } from "../../../common/errors.ts";
import { explainFailure } from "../../../common/failure.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { metadataPath } from "../../../backends/sampling/metadata-format.ts";

export { analyzeProfile } from "./analyze.ts";

function identityOf(path: string): string | undefined {
  const status = ifReadable(() => statSync(path, { bigint: true }));
  return status && `${status.dev}/${status.ino}`;
}

export function refuseToOverwriteProfile(output: string, profile: string): void {
  const identity = identityOf(output);
  if (identity === undefined || ![profile, metadataPath(profile)].map(identityOf).includes(identity)) return;
  throw new HitctlError("USAGE", `${output} is the profile itself`, { hint: "name another file for the page" });
}

/** If it fails, an earlier page is left as it was. */
export function writePage(path: string, page: string): void {
  const existing = ifReadable(() => statSync(path));
  const target = ifReadable(() => realpathSync(path)) ?? path;
  const staged = `${target}.${process.pid}.tmp`;
  try {
    if (existing && (!existing.isFile() || path.startsWith("/dev/std"))) return writeFileSync(path, page);
    writeFileSync(staged, page, { flag: "wx", mode: existing?.mode });
    renameSync(staged, target);
  } catch (error) {
    ifReadable(() => rmSync(staged));
    throw explainFailure(error, `write ${path}`);
  }
}
