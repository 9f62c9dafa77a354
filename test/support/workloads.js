import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { accessSync, constants, existsSync, mkdirSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, parse, resolve } from "node:path";
import { checkout } from "./paths.js";

const sources = join(checkout, "test/workloads");
const sharedCache = join(checkout, "build/workloads");

/** The guest sees the checkout read-only: it uses what the host compiled, and keeps the rest to itself. */
function writableCache() {
  try {
    mkdirSync(sharedCache, { recursive: true });
    accessSync(sharedCache, constants.W_OK);
    return sharedCache;
  } catch {
    return join(tmpdir(), `hitctl-workloads-${process.getuid()}`);
  }
}

/**
 * The path of test/workloads/NAME.c (or .cpp), compiled. The program is called NAME, so that is its `comm`.
 * A line `// cc: FLAGS` in the source adds flags, as `flags` does.
 */
export function workload(name, { flags = [] } = {}) {
  const source = [`${name}.c`, `${name}.cpp`, name].map((file) => resolve(sources, file)).find(existsSync);
  if (!source) throw new Error(`there is no workload ${name} in ${sources}`);
  const { dir, ext, name: program } = parse(source);
  const text = readFileSync(source, "utf8");
  const allFlags = ["-O1", "-g", "-pthread", ...(/^\/\/ cc: (.*)$/m.exec(text)?.[1].split(/\s+/) ?? []), ...flags];
  const headers = [...text.matchAll(/^#include "(.*)"/gm)].map(([, file]) => join(dir, file)).filter(existsSync);
  const inputs = [process.arch, text, ...allFlags, ...headers.map((header) => readFileSync(header, "utf8"))];
  const digest = createHash("sha256").update(inputs.join("\0")).digest("hex").slice(0, 16);
  if (existsSync(join(sharedCache, digest, program))) return join(sharedCache, digest, program);

  const directory = join(writableCache(), digest);
  const path = join(directory, program);
  if (existsSync(path)) return path;
  mkdirSync(directory, { recursive: true });
  const staged = `${path}.${process.pid}`;
  execFileSync(ext === ".cpp" ? "c++" : "cc", [source, `-I${dir}`, "-o", staged, ...allFlags], { stdio: "pipe" });
  renameSync(staged, path);
  return path;
}

/** Fills the cache before a guest boots. A source that needs a test's own flags is left to that test. */
export function compileAllWorkloads() {
  for (const file of readdirSync(sources).filter((name) => /\.c(pp)?$/.test(name))) {
    try {
      workload(file);
    } catch {
      continue;
    }
  }
}
