import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { parseProbe } from "../../src/query/probe.ts";
import { resolveUserProbe } from "../../src/symbols/user-probes.ts";
import { checkout, workload } from "../support/index.js";

export const source = (name) => join(checkout, "test/symbols/sources", name);
export const compiled = (name, ...flags) => workload(source(name), { flags });
export const functionsProgram = (...flags) => compiled("functions.c", source("other-unit.c"), ...flags);
export const versionedLibrary = () =>
  compiled("versions.c", "-shared", "-fPIC", `-Wl,--version-script=${source("versions.map")}`);

export const tool = (program, ...words) => execFileSync(program, words, { encoding: "utf8", maxBuffer: 1 << 28 });

export const resolve = (text, directory = "/") => resolveUserProbe(parseProbe(text), { directory })[0];
export const namesOf = (text) =>
  resolve(text)
    .sites.map(({ shortName }) => shortName)
    .sort();

/** Where objdump finds each function of that name. */
export function offsetsOf(path, name) {
  const headings = tool("objdump", "-dF", path).matchAll(/^\w+ <(.+)> \(File Offset: (\w+)\):$/gm);
  return [...headings].filter(([, found]) => found === name).map(([, , offset]) => Number(offset));
}

export function failureOf(action) {
  try {
    action();
  } catch (error) {
    return { code: error.code, message: error.message, hint: error.hint };
  }
  throw new Error("it did not fail");
}
