import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { output } from "./checkout.mjs";

const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "hitctl/downloads");

function download(specifier, archive) {
  mkdirSync(cache, { recursive: true });
  const scratch = mkdtempSync(join(cache, "partial-"));
  try {
    output("npm", "pack", "--loglevel=error", "--pack-destination", scratch, specifier);
    renameSync(join(scratch, readdirSync(scratch)[0]), archive);
  } finally {
    rmSync(scratch, { recursive: true });
  }
}

/** Unpacks some files of an npm package, of any architecture, from the registry that npm is configured with. */
export function unpack({ name, version, integrity }, files, directory) {
  const archive = join(cache, `${name.replace("/", "-")}-${version}.tgz`);
  if (!existsSync(archive)) download(`${name}@${version}`, archive);
  const found = `sha512-${createHash("sha512").update(readFileSync(archive)).digest("base64")}`;
  if (found !== integrity) {
    throw new Error(`${archive} has the hash ${found}, not ${integrity}; remove it, and check npm's registry`);
  }
  mkdirSync(directory, { recursive: true });
  const members = files.map((file) => `package/${file}`);
  output("tar", "-xzf", archive, "-C", directory, "--no-same-owner", "--strip-components=1", ...members);
}
