/** Compiles every chunk of dist/main.cjs for this Node, ahead of time. */
import { existsSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setFlagsFromString } from "node:v8";
import entry from "../bin/hitctl.cjs";

const { bundle, cachePath, compile } = entry;

if (!existsSync(cachePath)) {
  setFlagsFromString("--no-lazy");
  const scripts = Array.from({ length: bundle.count }, (_, chunk) => compile(chunk));
  // V8 rejects a cache that was made under other flags.
  setFlagsFromString("--lazy");
  const pieces = scripts.map((script) => script.createCachedData());
  const index = Buffer.from(`// ${bundle.digest} ${pieces.map(({ length }) => length).join(" ")}\n`);
  writeFileSync(`${cachePath}.${process.pid}`, Buffer.concat([index, ...pieces]), { flush: true });
  renameSync(`${cachePath}.${process.pid}`, cachePath);
}

const dist = dirname(cachePath);
for (const name of readdirSync(dist)) {
  if (name.includes(".cache") && !name.startsWith(bundle.digest)) rmSync(join(dist, name), { force: true });
}
