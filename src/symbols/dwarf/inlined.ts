/** Which functions the compiler has also inlined, so that some of their calls never reach their symbol. */
import { Attribute, CPP_LANGUAGES, Tag } from "../../abi/dwarf.ts";
import { PF_X } from "../../abi/elf.ts";
import { tablesWithDebug } from "../debug-file.ts";
import { isMangled } from "../demangle.ts";
import type { ElfFile } from "../elf.ts";
import { splitCompilerSuffix } from "../function-name.ts";
import { fromDwarf, type DwarfFile } from "./dwarf-file.ts";
import { startAddress } from "./ranges.ts";
import { referencesFrom, type Entry, type Unit } from "./unit.ts";

/** A function in the source, of which there may be several copies in the code. */
interface Origin {
  /** The name of its symbol. DWARF leaves that out for a C++ function with internal linkage. */
  symbol?: string;
  line?: number;
  column?: number;
  isInlined: boolean;
}

/** A copy of a function that is not inlined. */
interface Copy {
  address: number;
  origin: Origin | undefined;
}

function originFrom(chain: readonly Entry[], user: Unit): Origin {
  const holder = (name: number): Entry | undefined => chain.find((entry) => entry.form(name) !== undefined);
  const number = (name: number): number | undefined => holder(name)?.number(name);
  const string = (name: number): string | undefined => holder(name)?.string(name);
  const language = holder(Attribute.NAME)?.unit.root.number(Attribute.LANGUAGE) ?? user.root.number(Attribute.LANGUAGE);
  const isInternalCpp = CPP_LANGUAGES.includes(language ?? 0) && !number(Attribute.EXTERNAL);
  const linkageName = string(Attribute.LINKAGE_NAME) ?? string(Attribute.MIPS_LINKAGE_NAME);
  const name = linkageName ?? (isInternalCpp ? undefined : string(Attribute.NAME));
  // The wrappers of _FORTIFY_SOURCE are artificial, and have the name of the function that they go on to call.
  const symbol = number(Attribute.ARTIFICIAL) && !isMangled(name ?? "") ? undefined : name;
  return { symbol, line: number(Attribute.DECL_LINE), column: number(Attribute.DECL_COLUMN), isInlined: false };
}

/**
 * gcc may split a function and then inline the `.part` back into it. Unlike a recursive call, that one has no place in
 * the source, and is given the function's own.
 */
function isOwnPart(instance: Entry, origin: Origin, caller: Copy): boolean {
  if (caller.origin !== origin) return false;
  const line = instance.number(Attribute.CALL_LINE);
  return !line || (line === origin.line && instance.number(Attribute.CALL_COLUMN) === origin.column);
}

class InlineSearch {
  /** The symbols of inlined functions, as far as DWARF names them. */
  readonly names = new Set<string>();
  readonly copies: Copy[] = [];
  /** By the offset of an entry, which is negated in the alt file. */
  private readonly origins = new Map<number, Origin>();

  constructor(
    private readonly elf: ElfFile,
    private readonly dwarf: DwarfFile,
  ) {
    if (dwarf.units.some((unit) => unit.mayHave(Tag.INLINED_SUBROUTINE)))
      for (const unit of dwarf.units) this.search(unit);
  }

  private search(unit: Unit): void {
    const enclosing: { depth: number; copy: Copy | undefined }[] = [];
    unit.forEachEntry([Tag.SUBPROGRAM, Tag.INLINED_SUBROUTINE], (entry, depth) => {
      while ((enclosing.at(-1)?.depth ?? -Infinity) >= depth) enclosing.pop();
      if (entry.tag === Tag.SUBPROGRAM) {
        enclosing.push({ depth, copy: this.addCopy(entry) });
        return;
      }
      const caller = enclosing.at(-1)?.copy;
      const origin = caller && this.originOf(entry);
      if (!origin || origin.isInlined || isOwnPart(entry, origin, caller)) return;
      origin.isInlined = true;
      if (origin.symbol) this.names.add(origin.symbol);
    });
  }

  /** Undefined for a declaration, and for code that the linker has discarded. */
  private addCopy(entry: Entry): Copy | undefined {
    const address = startAddress(entry);
    if (!address || !this.isCode(address)) return undefined;
    const copy = { address, origin: this.originOf(entry) };
    this.copies.push(copy);
    return copy;
  }

  private isCode(address: number): boolean {
    return ((this.elf.segmentAt(BigInt(address))?.flags ?? 0) & PF_X) !== 0;
  }

  private originOf(entry: Entry): Origin | undefined {
    const target = entry.reference(Attribute.ABSTRACT_ORIGIN);
    if (!target) return undefined;
    const key = target.file === this.dwarf ? target.offset : -target.offset;
    let origin = this.origins.get(key);
    if (!origin) {
      origin = originFrom(referencesFrom(target.file.entryAt(target.offset)), entry.unit);
      this.origins.set(key, origin);
    }
    return origin;
  }
}

/** The symbols of the functions that are also inlined, with their aliases. Undefined if there is no DWARF to read. */
export function inlinedSymbols(elf: ElfFile, root?: string): string[] | undefined {
  const found = fromDwarf(elf, root, (dwarf) => new InlineSearch(elf, dwarf));
  if (!found) return undefined;
  const { names, copies } = found;
  const addresses = new Set(copies.filter(({ origin }) => origin?.isInlined).map(({ address }) => address));
  if (names.size + addresses.size === 0) return [];
  const functions: [name: string, address: number][] = [];
  for (const table of tablesWithDebug(elf, root).tables) {
    table.forEachFunction((index, address) => functions.push([table.at(index).name, address]));
  }
  for (const [name, address] of functions) if (names.has(name)) addresses.add(address);
  for (const [name, address] of functions) if (addresses.has(address)) names.add(splitCompilerSuffix(name).base);
  return [...names];
}
