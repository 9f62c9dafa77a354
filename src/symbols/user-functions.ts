import { SymbolBinding } from "../abi/elf.ts";
import { entryArguments, isGoProgram, returnValue } from "./calling-convention.ts";
import { FileCode } from "./code/file-code.ts";
import { symbolsWithDebug } from "./debug-file.ts";
import type { ElfFile } from "./elf.ts";
import { Findings } from "./findings.ts";
import { bodiesOf } from "./function-bodies.ts";
import { isFunction, matchesAmong, type Match } from "./function-matches.ts";
import { entryPlaces, returnPlaces } from "./function-places.ts";
import { doubtInlined } from "./inlining.ts";
import type { FoundSites, FunctionProbe, SiteOptions, UserSite } from "./user-site.ts";

/** These have no return address on top of the stack, or keep it to return by another way. */
const UNUSUAL_RETURN =
  /^(?:_start|__restore(?:_rt)?|_dl_runtime_\w+|_*(?:sig)?setjmp|_*(?:get|swap)context|__start_context|_Unwind_\w+|__cxa_(?:re)?throw)$/;

/** Leaves out the symbols that are not called, or do not return, as a function is and does. */
function wholeFunctions(elf: ElfFile, matches: Match[], findings: Findings): Match[] {
  const { kind, path } = findings.probe;
  const whole = new Set(matches.filter(({ isFragment }) => !isFragment).map(({ name }) => name));
  const called = findings.without(matches, {
    applies: ({ name, isFragment }) => isFragment && !whole.has(name),
    reason: "a piece that the compiler split off a function does not run once for each call",
    hint: () => "probe the function itself; if it has been inlined, mark it noinline or give it a USDT marker",
  });
  const isEntryPoint = ({ symbol }: Match): boolean => symbol.address === elf.header.entry;
  const unusual = called.filter((match) => UNUSUAL_RETURN.test(match.symbol.name) || isEntryPoint(match));
  const addresses = new Set(unusual.map(({ symbol }) => symbol.address));
  const remaining = findings.without(called, {
    applies: ({ symbol }) => kind === "uretprobe" && addresses.has(symbol.address),
    reason: "a return probe would miscount or crash a function that does not return in the usual way",
    hint: (name) => `count its entries with 'uprobe:${path}:${name}'`,
    isHarmless: isEntryPoint,
  });
  return remaining;
}

export function functionSites(elf: ElfFile, probe: FunctionProbe, options: SiteOptions = {}): FoundSites {
  const findings = new Findings(probe);
  const { symbols } = symbolsWithDebug(elf, options.root);
  const code = new FileCode(elf, symbols.filter(isFunction));
  const matches = wholeFunctions(elf, matchesAmong(symbols, probe.name, isGoProgram(elf)), findings);
  if (matches.length > 0 && !options.isListing) doubtInlined(elf, matches, findings, options);
  const whole = matches.filter(({ isFragment }) => !isFragment);
  const bodies = bodiesOf(code, whole, findings);
  const isReturn = probe.kind === "uretprobe";
  const [args, result] = [entryArguments(elf), isReturn ? returnValue(elf) : undefined];
  const sites = (isReturn ? returnPlaces : entryPlaces)(code, bodies, findings).flatMap(
    ({ name: shortName, address, exit, entry }): UserSite[] => {
      const [name, offset] = [`${probe.kind}:${probe.path}:${shortName}`, code.offsetOf(address)];
      return offset === undefined
        ? []
        : [{ name, shortName, provider: probe.kind, offset, exit, entry, arguments: args, result }];
    },
  );
  const { notices, caveats } = findings;
  const exported = whole
    .map(({ symbol }) => symbol)
    .filter(({ binding, name }) => binding !== SymbolBinding.LOCAL && !/^_(init|fini)$/.test(name));
  const exports = [...new Set(exported.map(({ name }) => name))];
  return { sites: sites.sort((a, b) => a.offset - b.offset), notices, caveats, exports };
}
