import { lastAtOrBelow } from "../addresses/function-table.ts";
import { fromAltFile, fromDebugFile } from "../debug-file.ts";
import type { ElfFile } from "../elf.ts";
import { ifReadable } from "../input-file.ts";
import { readAbbreviations, type Abbreviation } from "./abbreviations.ts";
import { Cursor } from "./cursor.ts";
import type { Encoding } from "./forms.ts";
import { debugData, debugSection } from "./sections.ts";
import { Unit, type Entry, type UnitFile } from "./unit.ts";

/** Units that follow one another often share a table, and references reach back to the few that dwz or LTO made. */
const MAX_CACHED_TABLES = 256;

/** The DWARF of one open file, versions 2 to 5. A section is read when it is first needed. */
export class DwarfFile implements UnitFile {
  readonly units: Unit[] = [];
  private readonly unitStarts: number[];
  private readonly sections = new Map<string, Cursor>();
  private readonly tables = new Map<string, Map<number, Abbreviation>>();

  constructor(
    private readonly elf: ElfFile,
    /** The file that holds what this one shares with others. */
    readonly alt?: DwarfFile,
  ) {
    for (const cursor = this.cursor("info", 0); cursor.at < cursor.data.length;) {
      const unit = new Unit(this, cursor);
      this.units.push(unit);
      cursor.at = unit.end;
    }
    this.unitStarts = this.units.map(({ start }) => start);
  }

  /** `name` is `info` for .debug_info. */
  cursor(name: string, at: number): Cursor {
    let section = this.sections.get(name);
    if (!section)
      this.sections.set(name, (section = new Cursor(this.elf, `.debug_${name}`, debugData(this.elf, name))));
    return section.from(at);
  }

  /** Reads all that lines and inlined calls need, so that the file can be closed. */
  readSections(): void {
    for (const name of ["abbrev", "addr", "aranges", "line", "line_str", "ranges", "rnglists", "str", "str_offsets"])
      this.cursor(name, 0);
    this.alt?.readSections();
  }

  abbreviations(offset: number, encoding: Encoding): Map<number, Abbreviation> {
    const key = `${offset} ${encoding.version} ${encoding.addressSize} ${encoding.offsetSize}`;
    let table = this.tables.get(key);
    if (!table) {
      const cursor = this.cursor("abbrev", offset);
      table = readAbbreviations(cursor, encoding);
      this.elf.spend(cursor.at - offset);
      if (this.tables.size >= MAX_CACHED_TABLES) this.tables.clear();
      this.tables.set(key, table);
    }
    return table;
  }

  entryAt(offset: number): Entry {
    const unit = this.units[lastAtOrBelow(this.unitStarts, offset)];
    if (!unit || offset >= unit.end) throw this.elf.damaged("its .debug_info refers to an entry that is not there");
    return unit.entryAt(offset);
  }
}

/** Reads the DWARF in `elf`, or else in its debug file. Undefined if there is none, or none that can be read. */
export function fromDwarf<T>(elf: ElfFile, root: string | undefined, read: (dwarf: DwarfFile) => T): T | undefined {
  const readFile = (file: ElfFile): T | undefined => {
    if (!debugSection(file, "info")?.size) return undefined;
    if (!file.section(".gnu_debugaltlink")) return read(new DwarfFile(file));
    return fromAltFile(file, root, (alt) => read(new DwarfFile(file, new DwarfFile(alt))));
  };
  return ifReadable(() => readFile(elf)) ?? ifReadable(() => fromDebugFile(elf, root, readFile));
}
