import { isFunctionType, type ElfSymbol } from "./elf-tables.ts";
import { readableName, splitCompilerSuffix, symbolMatcher } from "./function-name.ts";

export interface Match {
  symbol: ElfSymbol;
  /** Demangled, and with no compiler's suffix unless the probe spelt one. */
  name: string;
  isFragment: boolean;
}

export const isFunction = ({ type, defined, name }: ElfSymbol): boolean =>
  defined && name !== "" && isFunctionType(type);

export function matchesAmong(symbols: readonly ElfSymbol[], pattern: string, isGo: boolean): Match[] {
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
