import { SectionType } from "../abi/elf.ts";
import { HitctlError } from "../common/errors.ts";
import { hasWildcard } from "../query/glob.ts";
import { noSuchProbe } from "../query/probe.ts";
import { symbolsWithDebug } from "./debug-file.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { SymbolTable } from "./elf-tables.ts";
import { neededLibraries } from "./libraries.ts";
import { isFunction, matchesAmong } from "./function-matches.ts";
import { shortestSpelling } from "./function-name.ts";
import { ifReadable } from "./input-file.ts";
import type { FunctionProbe } from "./user-site.ts";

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
