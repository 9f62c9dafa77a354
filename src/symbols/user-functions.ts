import { PF_X, SectionType, SymbolType } from "../abi/elf.ts";
import type { Caveat } from "../counting/caveats.ts";
import { HitctlError } from "../common/errors.ts";
import { hasWildcard } from "../query/glob.ts";
import { noSuchProbe, type ProbeOf } from "../query/probe.ts";
import { plural } from "../common/text.ts";
import { entryArguments, goStackCheckLength, isGoProgram, returnValue } from "./calling-convention.ts";
import { symbolsWithDebug } from "./debug-file.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { isFunctionType, type ElfSymbol, SymbolTable } from "./elf-tables.ts";
import { jumpsToStart } from "./code/entry-loop.ts";
import { neededLibraries } from "./find-binary.ts";
import { byFamiliarity, readableName, shortestSpelling, splitCompilerSuffix, symbolMatcher } from "./function-name.ts";
import { ifReadable } from "./input-file.ts";
import type { FoundSites, UserSite } from "./user-site.ts";

type FunctionProbe = ProbeOf<"uprobe" | "uretprobe">;

interface Match {
  symbol: ElfSymbol;
  /** Demangled, and with no compiler's suffix unless the probe spelt one. */
  name: string;
  isFragment: boolean;
}

/** A return probe replaces the word on top of the stack. These have no return address there, or keep it for later. */
const UNSAFE_TO_RETURN_FROM =
  /^(?:_start|__restore(?:_rt)?|_dl_runtime_\w+|_*(?:sig)?setjmp|_*(?:get|swap)context|__start_context|_Unwind_\w+|__cxa_(?:re)?throw)$/;

const isFunction = ({ type, defined, name }: ElfSymbol): boolean => defined && name !== "" && isFunctionType(type);

function matchesAmong(symbols: readonly ElfSymbol[], pattern: string, isGo: boolean): Match[] {
  const [, wanted = pattern, version] = /^([^@]+)@@?([\w.]+)$/.exec(pattern) ?? [];
  const isWanted = symbolMatcher(wanted);
  const matches: Match[] = [];
  for (const symbol of symbols) {
    if (!isFunction(symbol) || (version !== undefined && symbol.version?.name !== version)) continue;
    // Dots are ordinary in Go's names.
    const { base, isFragment } = isGo ? { base: symbol.name, isFragment: false } : splitCompilerSuffix(symbol.name);
    if (symbol.name === wanted) matches.push({ symbol, name: readableName(wanted), isFragment });
    else if (isWanted(base)) matches.push({ symbol, name: readableName(base), isFragment });
  }
  // A function's full name selects it alone, so the star in `put(char*)` is then no wildcard.
  const literal = pattern.includes("(") ? matches.filter(({ name }) => name === wanted) : [];
  return literal.length > 0 ? literal : matches;
}

interface Obstacle {
  applies(match: Match): boolean;
  reason: string;
  hint(name: string): string;
}

function obstaclesFor(elf: ElfFile, probe: FunctionProbe, matches: readonly Match[]): Obstacle[] {
  const namesOf = (test: (match: Match) => boolean): Set<string> =>
    new Set(matches.filter(test).map(({ name }) => name));
  // Old versions of memcpy are plain functions, but counting those alone would miss nearly every call.
  const indirect = namesOf(({ symbol }) => symbol.type === SymbolType.GNU_IFUNC);
  const whole = namesOf(({ isFragment }) => !isFragment);
  const unsafe = new Set(
    matches
      .filter(({ symbol }) => UNSAFE_TO_RETURN_FROM.test(symbol.name) || symbol.address === elf.header.entry)
      .map(({ symbol }) => symbol.address),
  );
  return [
    {
      applies: ({ name }) => indirect.has(name),
      reason: "an IFUNC's address is code that picks an implementation once, not the code that callers run",
      hint: (name) =>
        `probe the implementations, which need debug symbols: try '${probe.kind}:${probe.path}:__${name}_*'`,
    },
    {
      applies: ({ name, isFragment }) => isFragment && !whole.has(name),
      reason: "a piece that the compiler split off a function does not run once for each call",
      hint: () => "probe the function itself; if it has been inlined, mark it noinline or give it a USDT marker",
    },
    {
      applies: ({ symbol }) => probe.kind === "uretprobe" && unsafe.has(symbol.address),
      reason: "a return probe would crash a function that does not return in the usual way",
      hint: (name) => `count its entries with 'uprobe:${probe.path}:${name}'`,
    },
  ];
}

function listOf(names: Iterable<string>): string {
  const all = [...new Set(names)].sort();
  return all.slice(0, 3).join(", ") + (all.length > 3 ? ` and ${plural(all.length - 3, "other")}` : "");
}

type Countable = { matches: Match[]; notices: string[]; caveats: Caveat[] };

/** Leaves out what cannot be counted, with a notice; throws the reason if nothing remains. */
function countable(elf: ElfFile, probe: FunctionProbe, matches: Match[]): Countable {
  const [notices, caveats]: [string[], Caveat[]] = [[], []];
  let remaining = matches;
  for (const { applies, reason, hint } of obstaclesFor(elf, probe, matches)) {
    const refused = remaining.filter(applies);
    const names = refused.map(({ name }) => name);
    if (names[0] === undefined) continue;
    remaining = remaining.filter((match) => !applies(match));
    if (remaining.length === 0) {
      throw new HitctlError("UNSUPPORTED", `cannot count ${listOf(names)} in ${probe.path}: ${reason}`, {
        hint: hint(names[0]),
      });
    }
    const notice = `${probe.text} leaves out ${listOf(names)}: ${reason}`;
    notices.push(notice);
    // The entry point never returns, so no hit of it is missed.
    if (refused.some(({ symbol }) => symbol.address !== elf.header.entry)) {
      caveats.push({ code: "probes_left_out", message: notice });
    }
  }
  const split = remaining.filter(({ symbol, isFragment }) => isFragment && symbol.name.includes(".part."));
  if (split.length > 0) {
    notices.push(
      `the compiler split ${listOf(split.map(({ name }) => name))}; calls that it inlined in part are not seen`,
    );
  }
  return { matches: remaining.filter(({ isFragment }) => !isFragment), notices, caveats };
}

export function functionSites(elf: ElfFile, probe: FunctionProbe): FoundSites {
  const isGo = isGoProgram(elf);
  const isReturn = probe.kind === "uretprobe";
  if (isGo && isReturn) {
    const message = `${probe.path} is a Go program, and a return probe crashes it when a stack moves`;
    throw new HitctlError("UNSUPPORTED", message, { hint: `count entries with 'uprobe:${probe.path}:${probe.name}'` });
  }
  const { symbols } = symbolsWithDebug(elf);
  const { matches, notices, caveats } = countable(elf, probe, matchesAmong(symbols, probe.name, isGo));
  if (isReturn && symbols.some(({ name }) => name === "__cxa_throw")) {
    notices.push(`${probe.path} throws C++ exceptions; one that passes through a probed function ends the program`);
  }

  const values = isReturn ? { arguments: [], result: returnValue(elf) } : { arguments: entryArguments(elf) };
  const sites = new Map<bigint, UserSite>();
  const looping: string[] = [];
  for (const { symbol, name } of matches.sort((a, b) => byFamiliarity(a.symbol, b.symbol))) {
    const { address, version } = symbol;
    const start = elf.fileOffset(address);
    if (sites.has(address) || start === undefined || !((elf.segmentAt(address)?.flags ?? 0) & PF_X)) continue;
    // An old version often calls the new one, so the two are separate events.
    const shortName = version?.isDefault === false ? `${name}@${version.name}` : name;
    const skipped = isGo ? goStackCheckLength(elf, address) : 0;
    const code = elf.bytesAt(address + BigInt(skipped), Math.max(0, symbol.size - skipped));
    if (code && jumpsToStart(code, elf.header.machine)) looping.push(shortName);
    const fullName = `${probe.kind}:${probe.path}:${shortName}`;
    sites.set(address, { name: fullName, shortName, provider: probe.kind, offset: start + skipped, ...values });
  }
  if (looping.length > 0) {
    const message =
      `a call of ${listOf(looping)} in ${probe.path} may count several times, as its code jumps back to its first ` +
      "instruction; build it with -fcf-protection or -fpatchable-function-entry=1, or give it a USDT marker";
    notices.push(message);
    caveats.push({ code: "entry_in_loop", message });
  }
  return { sites: [...sites.values()].sort((a, b) => a.offset - b.offset), notices, caveats };
}

function libraryThatDefines(elf: ElfFile, pattern: string): string | undefined {
  const defines = (library: ElfFile): boolean => {
    const table = library.sectionOfType(SectionType.DYNSYM);
    return table !== undefined && matchesAmong([...new SymbolTable(library, table)], pattern, false).length > 0;
  };
  return neededLibraries(elf).find(({ path }) => ifReadable(() => withElf(path, defines)))?.path;
}

/** Says why a probe matched no function. */
export function noSuchFunction(elf: ElfFile, probe: FunctionProbe): HitctlError {
  const miss = (message: string, hint: string): HitctlError =>
    new HitctlError("NO_SUCH_PROBE", message, { hint, subject: probe.text });
  if (elf.section(".text")?.type === SectionType.NOBITS) {
    return miss(`${probe.path} is a debug file, and holds no code`, "name the program itself; its debug file is found");
  }
  const name = probe.name.replace(/@plt$/, "");
  const { symbols, stripped } = symbolsWithDebug(elf);
  const library = hasWildcard(name) ? undefined : libraryThatDefines(elf, name);
  if (library !== undefined) {
    return miss(`${name} is not defined in ${probe.path}, but in ${library}`, `use '${probe.kind}:${library}:${name}'`);
  }
  const namesake = symbols.find((symbol) => symbol.name === name && !isFunction(symbol));
  if (namesake?.defined === false) {
    return miss(`${probe.path} calls ${name}, but does not define it`, "probe the library that does; ldd lists them");
  }
  if (namesake)
    return miss(`${name} in ${probe.path} is not a function`, `hitctl list 'uprobe:${probe.path}:*' shows those`);
  const known = symbols.filter(isFunction).map((symbol) => shortestSpelling(symbol.name));
  const error = noSuchProbe(probe, known);
  if (!stripped) return error;
  return miss(`${error.message}, which is stripped`, `${error.hint}; its debug symbols would add the rest`);
}
