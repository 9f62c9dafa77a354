import { readFileSync } from "node:fs";
import { unreadableFile } from "./input-file.ts";

export interface KernelFunction {
  name: string;
  /** 0 when addresses are hidden. */
  address: bigint;
  /** Undefined for the kernel itself. */
  module: string | undefined;
}

export interface Kallsyms {
  /** Text symbols, in the order of the file. A name may come more than once. */
  functions: KernelFunction[];
  /** Whether kptr_restrict or perf_event_paranoid makes every address read as 0. */
  hidden: boolean;
}

export function parseKallsyms(text: string): Kallsyms {
  const functions: KernelFunction[] = [];
  for (const [, address, name = "", module] of text.matchAll(/^([0-9a-f]+) [tTwW] (\S+)(?:[ \t]+\[(\S+)\])?/gm)) {
    // These mark the padding and the type hash before a function, not code that runs.
    if (name.startsWith("__pfx_") || name.startsWith("__cfi_")) continue;
    functions.push({ name, address: BigInt(`0x${address}`), module });
  }
  return { functions, hidden: functions.every(({ address }) => address === 0n) };
}

/** The functions of the running kernel and its modules. */
export function readKallsyms(path = "/proc/kallsyms"): Kallsyms {
  try {
    return parseKallsyms(readFileSync(path, "latin1"));
  } catch (cause) {
    throw unreadableFile(path, cause);
  }
}

/** Parts that the compiler split off are jumped to from the middle of their function, and are no calls of it. */
export const isFragment = (name: string): boolean => /\.(cold|part)\b/.test(name);
