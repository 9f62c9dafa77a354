/**
 * The files of this installation that the holder loads only when it needs them. By then an upgrade may have replaced or
 * removed them, so it opens them all as it starts, and reads them through those descriptors.
 */
import { existsSync, openSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { compileFunction } from "node:vm";
import { withoutFailing } from "../common/cache.ts";
import { koffiAddon } from "./koffi-addon.ts";

/** Each script is one file that needs only Node's modules. */
const specifiers = {
  sampler: "./sampler.worker.cjs",
  guardian: "./lttng-guardian.worker.cjs",
  messagePack: "@msgpack/msgpack/dist.umd/msgpack.min.js",
  zstd: "fzstd",
  xz: "xz-decompress",
  demangler: "gecko-profiler-demangle/index_bg.wasm",
  disassembler: "iced-x86",
  disassemblerCode: "iced-x86/iced_x86_bg.wasm",
} as const;

type OwnFile = keyof typeof specifiers;

/** In a variable, since threads inherit those, and a child can be given one. */
const variableOf = (name: OwnFile | "addon"): string => `HITCTL_KEPT_${name.toUpperCase()}`;

export const descriptorPath = (fd: number): string => `/proc/self/fd/${fd}`;

export const ownPath = (name: OwnFile): string =>
  process.env[variableOf(name)] ?? createRequire(import.meta.url).resolve(specifiers[name]);

export const addonPath = (): string | undefined => process.env[variableOf("addon")] ?? koffiAddon();

/** The environment of a child that has koffi's addon as descriptor `fd`. */
export const withAddonAt = (fd: number): NodeJS.ProcessEnv => ({ [variableOf("addon")]: descriptorPath(fd) });

/** Without this flag, Node looks for a script under the name that its descriptor once had. */
export const SCRIPT_BY_DESCRIPTOR = "--preserve-symlinks-main";

export function keepOwnFiles(): void {
  // Where only koffi's loader can find the addon, a thread needs its script's real path to find koffi.
  if (addonPath() === undefined || !existsSync("/proc/self/fd")) return;
  for (const name of [...(Object.keys(specifiers) as OwnFile[]), "addon" as const]) {
    // A file that is missing is reported when it is needed.
    withoutFailing(() => {
      const path = name === "addon" ? addonPath() : ownPath(name);
      if (path !== undefined) process.env[variableOf(name)] = descriptorPath(openSync(path, "r"));
    });
  }
}

/** The exports of a CommonJS script, which gets `modules` in place of Node's. Each call evaluates it anew. */
export function evaluateOwn(name: OwnFile, modules: Record<string, unknown> = {}): unknown {
  const filename = ownPath(name);
  const module = { exports: {} };
  const require = (id: string): unknown => modules[id] ?? createRequire(import.meta.url)(id);
  const parameters = ["module", "exports", "require", "__dirname"];
  compileFunction(readFileSync(filename, "utf8"), parameters, { filename })(module, module.exports, require, "");
  return module.exports;
}
