import { readFileSync } from "node:fs";
import { globMatcher, hasWildcard } from "../query/glob.ts";
import { traceableFunctions } from "../sys/kernel/tracefs.ts";
import { reading } from "./input-file.ts";

export interface KernelFunction {
  name: string;
  /** 0 when addresses are hidden. */
  address: bigint;
}

/** Text symbols, in the order of the file. A name may come more than once. */
export function parseKallsyms(text: string): KernelFunction[] {
  const functions: KernelFunction[] = [];
  for (const [, address, name = ""] of text.matchAll(/^([0-9a-f]+) [tTwW] (\S+)/gm)) {
    // These mark the padding and the type hash before a function, not code that runs.
    if (name.startsWith("__pfx_") || name.startsWith("__cfi_")) continue;
    functions.push({ name, address: BigInt(`0x${address}`) });
  }
  return functions;
}

const KALLSYMS = "/proc/kallsyms";

const readSymbols = (): Buffer => reading(KALLSYMS, () => readFileSync(KALLSYMS));

/** The functions of the running kernel and its modules. */
export const readKallsyms = (): KernelFunction[] => parseKallsyms(readSymbols().toString("latin1"));

/** Parts that the compiler split off are jumped to from the middle of their function, and are no calls of it. */
const isFragment = (name: string): boolean => /\.(cold|part)\b/.test(name);

/** Parses only the lines that could match, because all of them would leave the holder 30 MB larger. */
function candidatesFor(glob: string, symbols: Buffer): KernelFunction[] {
  const literal = glob.split(/[*?\\]/).reduce((longest, part) => (part.length > longest.length ? part : longest));
  let lines = "";
  for (let at = symbols.indexOf(literal); at >= 0 && at < symbols.length;) {
    const end = symbols.indexOf("\n", at) + 1 || symbols.length;
    lines += symbols.toString("latin1", symbols.lastIndexOf("\n", at) + 1, end);
    at = symbols.indexOf(literal, end);
  }
  return parseKallsyms(lines);
}

export interface MatchedFunction extends KernelFunction {
  /** Whether another function has this name too, so that only the address tells the kernel which is meant. */
  hasNamesake: boolean;
}

/**
 * The functions that a probe's name stands for. A glob leaves out fragments, and functions with no entry hook. Two
 * names for one address are one place, whose hits count once, under the first name.
 */
export function matchKernelFunctions(glob: string): MatchedFunction[] {
  const matches = globMatcher(glob);
  const traceable = hasWildcard(glob) ? traceableFunctions() : undefined;
  const isWanted = (name: string): boolean =>
    !hasWildcard(glob) || (!isFragment(name) && traceable?.has(name) !== false);
  const functions = candidatesFor(glob, readSymbols()).filter(({ name }) => matches(name) && isWanted(name));
  const namesakes = new Map<string, number>();
  for (const { name } of functions) namesakes.set(name, (namesakes.get(name) ?? 0) + 1);
  const places = new Map<bigint | string, MatchedFunction>();
  for (const found of functions) {
    const place = found.address || found.name;
    if (!places.has(place)) places.set(place, { ...found, hasNamesake: namesakes.get(found.name) !== 1 });
  }
  return [...places.values()];
}
