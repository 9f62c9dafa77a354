import { SymbolBinding } from "../abi/elf.ts";
import { globMatcher } from "../query/glob.ts";
import { demangle, isMangled } from "./demangle.ts";
import type { ElfSymbol } from "./elf-tables.ts";
import { isRustSymbol, rustSpellings, withoutTypeParameters } from "./rust-name.ts";

/** What compilers append to a copy of a whole function, or to a piece that they split off. Rust writes `::` as `..`. */
const COMPILER_SUFFIX =
  /(?<!\.)\.(?:isra|constprop|lto_priv|llvm|localalias|clone|specialized|__uniq|cold|part|\d+)(?=\.|$)/;
const FRAGMENT = /\.(?:cold|part)(?=\.|$)/;

/** `parse.isra.0` is `parse`, called in a cheaper way; `parse.cold` and `parse.part.0` are pieces of it. */
export function splitCompilerSuffix(symbol: string): { base: string; isFragment: boolean } {
  const at = symbol.search(COMPILER_SUFFIX);
  if (at <= 0) return { base: symbol, isFragment: false };
  return { base: symbol.slice(0, at), isFragment: FRAGMENT.test(symbol.slice(at)) };
}

/** A deleting destructor calls the plain one, which demangles to the same text. */
export function readableName(symbol: string): string {
  const name = demangle(symbol);
  return symbol.endsWith("D0Ev") && name.includes("::~") ? `${name} [deleting]` : name;
}

/** Cuts off the last bracketed group, and all after it. */
function beforeLastGroup(text: string, open: string, close: string): string {
  let depth = 0;
  for (let at = text.lastIndexOf(close); at > 0; at--) {
    if (text[at] === close) depth++;
    else if (text[at] === open && --depth === 0) return text.slice(0, at);
  }
  return text;
}

const PARAMETERS_END = /\)(?: const| volatile| ?&&?| \[deleting\])*$/;

/** `db::get<int>(int) const` is also `db::get<int>(int)`, `db::get<int>` and `db::get`. */
function spellings(name: string, withParameters: boolean): string[] {
  const plain = name.replace(/\[abi:\w+\]/g, "");
  if (!PARAMETERS_END.test(plain)) return [name, plain];
  const bare = beforeLastGroup(plain, "(", ")");
  const short = bare.endsWith(">") ? [bare, beforeLastGroup(bare, "<", ">").trimEnd()] : [bare];
  return withParameters ? [name, plain, plain.replace(PARAMETERS_END, ")"), ...short] : short;
}

/** A test of symbols against a probe's name. A glob sees mangling and parameters only if it has them itself. */
export function symbolMatcher(pattern: string): (symbol: string) => boolean {
  const matches = globMatcher(pattern);
  if (isMangled(pattern)) return matches;
  const withParameters = pattern.replaceAll("(anonymous namespace)", "").includes("(");
  // Demangling is the slow part, and a name's first words are in its mangled form unless the ABI abbreviates them.
  const words = pattern.replace(/[^\w:].*/s, "").split(/:+/);
  const required = "std".startsWith(words[0] ?? "") ? [] : words.filter((word) => !"operator".startsWith(word));
  const matchesInstance = globMatcher(withoutTypeParameters(pattern));
  return (symbol) => {
    if (!isMangled(symbol)) return matches(symbol);
    if (!required.every((word) => symbol.includes(word))) return false;
    const name = readableName(symbol);
    if (!isRustSymbol(symbol)) return spellings(name, withParameters).some(matches);
    // `query::*` asks for what lies within `query`, and not for `query::<u32>`.
    const asListed = pattern.includes("<") && matches(name);
    return asListed || rustSpellings(symbol, name).some((spelling) => matches(spelling) || matchesInstance(spelling));
  };
}

/** The shortest spelling of a symbol, for suggestions. */
export function shortestSpelling(symbol: string): string {
  if (!isMangled(symbol)) return symbol;
  const name = readableName(symbol);
  return (isRustSymbol(symbol) ? rustSpellings(symbol, name) : spellings(name, false)).at(-1) ?? symbol;
}

export const leadingUnderscores = (name: string): number => name.search(/[^_]|$/);

/** Orders aliases so that the name a programmer would write comes first: `malloc` before `__libc_malloc`. */
export function byFamiliarity(a: ElfSymbol, b: ElfSymbol): number {
  const rank = ({ binding, version }: ElfSymbol): number =>
    binding === SymbolBinding.LOCAL ? 2 : version?.isDefault === false ? 1 : 0;
  return (
    rank(a) - rank(b) ||
    leadingUnderscores(a.name) - leadingUnderscores(b.name) ||
    a.name.length - b.name.length ||
    (a.name < b.name ? -1 : a.name > b.name ? 1 : 0)
  );
}
