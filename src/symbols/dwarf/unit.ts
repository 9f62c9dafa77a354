/** A unit of .debug_info, and its entries. */
import { Attribute, Form, UnitType } from "../../abi/dwarf.ts";
import { textFromBytes } from "../../common/text.ts";
import type { Abbreviation } from "./abbreviations.ts";
import type { Cursor } from "./cursor.ts";
import { readForm, readInitialLength, type Encoding } from "./forms.ts";

/** What a unit needs of the file that it is in. */
export interface UnitFile {
  readonly alt?: UnitFile;
  cursor(section: string, at: number): Cursor;
  abbreviations(offset: number, encoding: Encoding): Map<number, Abbreviation>;
  entryAt(offset: number): Entry;
}

/** Reads the values of an entry, and keeps them and their forms in pairs if there is a place for that. */
function readValues(cursor: Cursor, { attributes }: Abbreviation, encoding: Encoding, kept?: number[]): void {
  for (const { form: declared, constant } of attributes) {
    const form = declared === Form.INDIRECT ? cursor.leb128() : declared;
    const value = form === Form.IMPLICIT_CONST ? constant : readForm(cursor, form, encoding);
    kept?.push(form, value);
  }
}

export class Unit implements Encoding {
  readonly start: number;
  readonly end: number;
  readonly version: number;
  readonly addressSize: number;
  readonly offsetSize: number;
  private readonly abbreviationOffset: number;
  private readonly firstEntry: number;
  private rootEntry: Entry | undefined;

  /** Reads the header at `cursor`. */
  constructor(
    readonly file: UnitFile,
    cursor: Cursor,
  ) {
    this.start = cursor.at;
    ({ end: this.end, offsetSize: this.offsetSize } = readInitialLength(cursor));
    this.version = cursor.unsigned(2);
    if (this.version < 2 || this.version > 5) throw cursor.damaged(`has the unknown version ${this.version}`);
    if (this.version < 5) {
      this.abbreviationOffset = cursor.unsigned(this.offsetSize);
      this.addressSize = cursor.byte();
    } else {
      const type = cursor.byte();
      this.addressSize = cursor.byte();
      this.abbreviationOffset = cursor.unsigned(this.offsetSize);
      if (type !== UnitType.COMPILE && type !== UnitType.PARTIAL) cursor.skip(8);
      if (type === UnitType.TYPE || type === UnitType.SPLIT_TYPE) cursor.skip(this.offsetSize);
    }
    if (this.addressSize !== 4 && this.addressSize !== 8) throw cursor.damaged("has addresses of an unknown size");
    if (cursor.at > this.end) throw cursor.damaged("is cut short");
    this.firstEntry = cursor.at;
  }

  /** The entry of the unit itself. */
  get root(): Entry {
    return (this.rootEntry ??= this.entryAt(this.firstEntry));
  }

  entryAt(offset: number): Entry {
    const cursor = this.file.cursor("info", offset);
    const abbreviation = this.file.abbreviations(this.abbreviationOffset, this).get(cursor.leb128());
    if (!abbreviation) throw cursor.damaged("has an entry of an unknown kind");
    return new Entry(this, offset, abbreviation, cursor);
  }

  /** Whether the unit's abbreviations allow for such an entry, which is quick to see. */
  mayHave(tag: number): boolean {
    return [...this.file.abbreviations(this.abbreviationOffset, this).values()].some((one) => one.tag === tag);
  }

  /** Visits the entries with one of `tags`, parents first. The others are passed over, which is much faster. */
  forEachEntry(tags: readonly number[], visit: (entry: Entry, depth: number) => void): void {
    const abbreviations = this.file.abbreviations(this.abbreviationOffset, this);
    const cursor = this.file.cursor("info", this.firstEntry);
    for (let depth = 0; cursor.at < this.end;) {
      const offset = cursor.at;
      const code = cursor.leb128();
      if (code === 0) {
        depth--;
        continue;
      }
      const abbreviation = abbreviations.get(code);
      if (!abbreviation) throw cursor.damaged("has an entry of an unknown kind");
      if (tags.includes(abbreviation.tag)) visit(new Entry(this, offset, abbreviation, cursor), depth);
      else if (abbreviation.size >= 0) cursor.at += abbreviation.size;
      else readValues(cursor, abbreviation, this);
      if (abbreviation.hasChildren) depth++;
    }
  }

  /** An element of the unit's array in another section, whose start the attribute `base` gives. */
  element(section: string, base: number, index: number, size: number): number {
    return this.file.cursor(section, (this.root.number(base) ?? 0) + index * size).unsigned(size);
  }

  indexedAddress(index: number): number {
    return this.element("addr", Attribute.ADDR_BASE, index, this.addressSize);
  }

  /** Where the text of a value in that form is. */
  stringAt(form: number | undefined, value: number): Cursor | undefined {
    switch (form) {
      case Form.STRING:
        return this.file.cursor("info", value);
      case Form.STRP:
        return this.file.cursor("str", value);
      case Form.LINE_STRP:
        return this.file.cursor("line_str", value);
      case Form.GNU_STRP_ALT:
        return this.file.alt?.cursor("str", value);
      case Form.STRX:
      case Form.STRX1:
      case Form.STRX2:
      case Form.STRX3:
      case Form.STRX4:
        return this.file.cursor("str", this.element("str_offsets", Attribute.STR_OFFSETS_BASE, value, this.offsetSize));
      default:
        return undefined;
    }
  }
}

/** A debugging information entry. Each getter gives undefined for an attribute that it lacks. */
export class Entry {
  private readonly values: number[] = [];

  /** Reads the values at `cursor`. */
  constructor(
    readonly unit: Unit,
    readonly offset: number,
    private readonly abbreviation: Abbreviation,
    cursor: Cursor,
  ) {
    readValues(cursor, abbreviation, unit, this.values);
  }

  get tag(): number {
    return this.abbreviation.tag;
  }

  form(name: number): number | undefined {
    return this.stored(name, 0);
  }

  /** The value as it is stored. */
  number(name: number): number | undefined {
    return this.stored(name, 1);
  }

  address(name: number): number | undefined {
    const value = this.number(name);
    return value === undefined || this.form(name) === Form.ADDR ? value : this.unit.indexedAddress(value);
  }

  string(name: number): string | undefined {
    const value = this.number(name);
    const cursor = value === undefined ? undefined : this.unit.stringAt(this.form(name), value);
    return cursor && textFromBytes(cursor.string());
  }

  /** Where the entry lies that an attribute refers to. */
  reference(name: number): { file: UnitFile; offset: number } | undefined {
    const offset = this.number(name);
    if (offset === undefined) return undefined;
    const { file, start } = this.unit;
    const form = this.form(name) ?? 0;
    if (form === Form.REF_ADDR) return { file, offset };
    if (form === Form.GNU_REF_ALT) return file.alt && { file: file.alt, offset };
    return form >= Form.REF1 && form <= Form.REF_UDATA ? { file, offset: start + offset } : undefined;
  }

  private stored(name: number, part: 0 | 1): number | undefined {
    const { attributes } = this.abbreviation;
    for (let i = 0; i < attributes.length; i++) if (attributes[i]?.name === name) return this.values[2 * i + part];
    return undefined;
  }
}

/** A copy of a function refers to its abstract instance, and that to its declaration. LTO adds a step. */
const MAX_REFERENCES = 8;

/** An entry, and those that it takes its other attributes from. */
export function referencesFrom(first: Entry): Entry[] {
  const chain = [first];
  for (let entry = first; chain.length < MAX_REFERENCES; chain.push(entry)) {
    const next = entry.reference(Attribute.ABSTRACT_ORIGIN) ?? entry.reference(Attribute.SPECIFICATION);
    if (!next) break;
    entry = next.file.entryAt(next.offset);
  }
  return chain;
}
