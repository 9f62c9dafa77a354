/** From an address to its place in the source, and to those of the calls that were inlined on the way there. */
import { Attribute, Tag } from "../../abi/dwarf.ts";
import { alignUp } from "../../abi/layout.ts";
import { demangle } from "../demangle.ts";
import type { ElfFile } from "../elf.ts";
import { ifReadable } from "../input-file.ts";
import { fromDwarf, type DwarfFile } from "./dwarf-file.ts";
import { readInitialLength } from "./forms.ts";
import { LineTable } from "./line-table.ts";
import { RangeIndex, rangesOf } from "./ranges.ts";
import { referencesFrom, type Entry, type Unit } from "./unit.ts";

export interface SourcePlace {
  /** The function that was inlined here. Left out for the one that holds the code, whose symbol names it. */
  inlined?: string;
  /** Empty, and 0, where the compiler does not say. */
  file: string;
  line: number;
}

/** A unit's lines and functions. Each function has the calls that were inlined into it, outer ones first. */
interface UnitSource {
  lines: LineTable;
  functions: RangeIndex<Entry[]>;
}

function readUnit(unit: Unit): UnitSource {
  const functions = new RangeIndex<Entry[]>();
  const enclosing: { depth: number; calls: Entry[] }[] = [];
  unit.forEachEntry([Tag.SUBPROGRAM, Tag.INLINED_SUBROUTINE], (entry, depth) => {
    while ((enclosing.at(-1)?.depth ?? -Infinity) >= depth) enclosing.pop();
    if (entry.tag === Tag.INLINED_SUBROUTINE) return void enclosing.at(-1)?.calls.push(entry);
    const calls: Entry[] = [];
    enclosing.push({ depth, calls });
    functions.add(rangesOf(entry), calls);
  });
  return { lines: new LineTable(unit), functions };
}

/** By `.debug_aranges`. */
function listedUnits(dwarf: DwarfFile): RangeIndex<Unit> {
  const [index, byStart] = [new RangeIndex<Unit>(), new Map(dwarf.units.map((unit) => [unit.start, unit]))];
  for (const cursor = dwarf.cursor("aranges", 0); cursor.at < cursor.data.length;) {
    const [start, { end, offsetSize }] = [cursor.at, readInitialLength(cursor)];
    cursor.skip(2);
    const unit = byStart.get(cursor.unsigned(offsetSize));
    const size = unit?.addressSize ?? 0;
    for (cursor.at = start + alignUp(cursor.at + 2 - start, 2 * size); unit && cursor.at + 2 * size <= end;) {
      const first = cursor.unsigned(size);
      index.add([[first, first + cursor.unsigned(size)]], unit);
    }
    cursor.at = end;
  }
  return index;
}

function unlistedUnits(dwarf: DwarfFile, listed: RangeIndex<Unit> | undefined): RangeIndex<Unit> {
  const [index, known] = [new RangeIndex<Unit>(), new Set(listed?.values())];
  for (const unit of dwarf.units) if (!known.has(unit)) ifReadable(() => index.add(rangesOf(unit.root), unit));
  return index;
}

function nameOf(call: Entry): string {
  const chain = referencesFrom(call);
  for (const attribute of [Attribute.LINKAGE_NAME, Attribute.MIPS_LINKAGE_NAME, Attribute.NAME]) {
    const name = chain.find((entry) => entry.form(attribute) !== undefined)?.string(attribute);
    // C gives a linkage name only to a function that the assembler knows by another.
    if (name && (attribute === Attribute.NAME || demangle(name) !== name)) return demangle(name);
  }
  return "[inlined]";
}

/** It stays usable after the file is closed. A unit is read at its first address; a damaged one has no places. */
export class SourceLines {
  /** The linker's list is quick to read, but some compilers leave their units out of it. */
  private readonly listed: RangeIndex<Unit> | undefined;
  private unlisted: RangeIndex<Unit> | undefined;
  private readonly sources = new Map<Unit, UnitSource | undefined>();
  private readonly ranges = new WeakMap<Entry, [start: number, end: number][]>();

  private constructor(private readonly dwarf: DwarfFile) {
    dwarf.readSections();
    this.listed = ifReadable(() => listedUnits(dwarf));
  }

  /** Undefined if neither the file nor its debug file has DWARF that can be read. */
  static of(elf: ElfFile, root: string | undefined): SourceLines | undefined {
    return fromDwarf(elf, root, (dwarf) => new SourceLines(dwarf));
  }

  /** Innermost first. */
  placesAt(address: number): SourcePlace[] {
    const unit = this.listed?.find(address) ?? (this.unlisted ??= unlistedUnits(this.dwarf, this.listed)).find(address);
    if (!unit) return [];
    if (!this.sources.has(unit))
      this.sources.set(
        unit,
        ifReadable(() => readUnit(unit)),
      );
    const source = this.sources.get(unit);
    return (source && ifReadable(() => this.placesIn(source, address))) ?? [];
  }

  private placesIn({ lines, functions }: UnitSource, address: number): SourcePlace[] {
    let at = lines.placeAt(address);
    if (!at) return [];
    const place = ({ file, line }: { file: number; line: number }): SourcePlace => ({
      file: lines.pathOf(file) ?? "",
      line: Number.isSafeInteger(line) && line > 0 ? line : 0,
    });
    const places: SourcePlace[] = [];
    for (const call of (functions.find(address) ?? []).filter((one) => this.holds(one, address)).reverse()) {
      places.push({ inlined: nameOf(call), ...place(at) });
      at = { file: call.number(Attribute.CALL_FILE) ?? -1, line: call.number(Attribute.CALL_LINE) ?? 0 };
    }
    return [...places, place(at)];
  }

  private holds(call: Entry, address: number): boolean {
    let ranges = this.ranges.get(call);
    if (!ranges) this.ranges.set(call, (ranges = [...rangesOf(call)]));
    return ranges.some(([start, end]) => start <= address && address < end);
  }
}
