/** Says which of the probed functions have calls that the compiler inlined. */
import { basename } from "node:path";
import { cached } from "../common/cache.ts";
import { inlinedSymbols } from "./dwarf/inlined.ts";
import type { ElfFile } from "./elf.ts";
import type { Findings } from "./findings.ts";
import type { Match } from "./function-matches.ts";
import { splitCompilerSuffix } from "./function-name.ts";
import { ifReadable } from "./input-file.ts";
import { probedFile } from "./probed-file.ts";
import type { SiteOptions } from "./user-site.ts";

/** Knows a function by its aliases and clones too. Undefined if the file has no DWARF that can be read. */
export function inlinedFunctions(
  elf: ElfFile,
  { root, cacheDirectory }: SiteOptions = {},
): ((symbolName: string) => boolean) | undefined {
  const file = ifReadable(() => probedFile(elf.path));
  const read = (): string[] | undefined => ifReadable(() => inlinedSymbols(elf, root));
  const names = cached(
    file && cacheDirectory,
    `inlined-${basename(elf.path)}`,
    `${file?.identity} ${file?.version}`,
    read,
  );
  const inlined = new Set(names);
  return names && ((symbolName) => inlined.has(symbolName) || inlined.has(splitCompilerSuffix(symbolName).base));
}

/** Without debug information, only a piece that was split off a function shows that its beginning may be inlined. */
export function doubtInlined(elf: ElfFile, matches: Match[], findings: Findings, options: SiteOptions): void {
  const isInlined = inlinedFunctions(elf, options);
  findings.doubt(
    "inlined",
    matches.filter(({ symbol, isFragment }) =>
      isInlined ? isInlined(symbol.name) : isFragment && symbol.name.includes(".part."),
    ),
    (names) =>
      `the compiler inlined ${names} in ${findings.probe.path}, wholly or in part, and those calls are not seen; ` +
      "mark it noinline, or give it a USDT marker",
  );
}
