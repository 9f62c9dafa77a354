/** C++ and Rust names, by the Firefox profiler's demangler. It is WebAssembly, so it runs on any OS and cannot crash us. */
import { readFileSync } from "node:fs";
import { createContext, Script } from "node:vm";
import { ownPath } from "../sys/own-files.ts";

/** Each back-reference can double a name, so one with many gets a time limit, which costs more than most names do. */
const BACK_REFERENCE = /[STB][0-9A-Za-z]{0,3}_/g;
const MAX_UNTIMED_REFERENCES = 20;
const MAX_MANGLED_LENGTH = 16384;
const MAX_DEMANGLED_LENGTH = 65536;
const TIME_LIMIT_MS = 1000;
const MAX_FAILURES = 3;

interface Demangler {
  memory: { buffer: ArrayBuffer };
  __wbindgen_malloc(size: number, alignment: number): number;
  __wbindgen_free(address: number, size: number, alignment: number): void;
  /** Frees its argument. */
  demangle_any(address: number, size: number): [address: number, size: number];
}

declare const WebAssembly: {
  Module: new (code: Uint8Array) => object;
  Instance: new (module: object, imports: object) => { exports: Demangler };
};

let demangler: Demangler | undefined;
let timed: { script: Script; context: { action?: () => string } } | undefined;
let failures = 0;

/** The package's own loader needs a bundler that imports WebAssembly. */
function load(): Demangler {
  const code = readFileSync(ownPath("demangler"));
  const imports = { "./index_bg.js": { __wbindgen_init_externref_table: () => undefined } };
  return new WebAssembly.Instance(new WebAssembly.Module(code), imports).exports;
}

function run(wasm: Demangler, name: string): string {
  const size = Buffer.byteLength(name);
  const input = wasm.__wbindgen_malloc(size, 1) >>> 0;
  Buffer.from(wasm.memory.buffer, input, size).write(name);
  const [output, length] = wasm.demangle_any(input, size);
  const text = length > MAX_DEMANGLED_LENGTH ? name : Buffer.from(wasm.memory.buffer, output >>> 0, length).toString();
  wasm.__wbindgen_free(output, length, 1);
  // A name that cannot be demangled comes back without its underscore.
  return text === name.slice(1) ? name : text;
}

function withTimeLimit(action: () => string): string {
  timed ??= { script: new Script("action()"), context: createContext() };
  timed.context.action = action;
  return timed.script.runInContext(timed.context, { timeout: TIME_LIMIT_MS }) as string;
}

export const isMangled = (name: string): boolean => name.startsWith("_Z") || name.startsWith("_R");

/** With parameters, but no return type. Any other name comes back unchanged. */
export function demangle(name: string): string {
  if (!isMangled(name) || name.length > MAX_MANGLED_LENGTH) return name;
  const isRisky = (name.match(BACK_REFERENCE)?.length ?? 0) > MAX_UNTIMED_REFERENCES;
  if (isRisky && failures >= MAX_FAILURES) return name;
  const wasm = (demangler ??= load());
  try {
    return isRisky ? withTimeLimit(() => run(wasm, name)) : run(wasm, name);
  } catch {
    // After a trap or a time-out the demangler's heap is in an unknown state.
    demangler = undefined;
    failures++;
    return name;
  }
}

/** The same for the name of a function, or of its stub in the PLT. */
export const demangleSymbol = (name: string): string =>
  name.endsWith("@plt") ? `${demangle(name.slice(0, -4))}@plt` : demangle(name);
