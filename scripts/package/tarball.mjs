import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { manifest, output } from "./checkout.mjs";

/** Returns the path of the package. */
export function buildTarball(prefix, { architecture, directory, compresses }) {
  const name = `hitctl-${manifest.version}-linux-${architecture}`;
  const { SOURCE_DATE_EPOCH } = process.env;
  const flags = ["--owner=root:0", "--group=root:0", "--sort=name", `--transform=flags=r;s,^\\.,${name},`];
  if (SOURCE_DATE_EPOCH) flags.push(`--mtime=@${SOURCE_DATE_EPOCH}`);
  output("tar", "-cf", `${prefix}.tar`, ...flags, "-C", prefix, ".");
  const path = join(directory, `${name}.tar.gz`);
  writeFileSync(path, gzipSync(readFileSync(`${prefix}.tar`), { level: compresses ? 6 : 0 }));
  return path;
}
