import {
  DynamicTag,
  elfNote,
  elfVerdef,
  NT_GNU_BUILD_ID,
  SectionType,
  SegmentType,
  SHN_UNDEF,
  SymbolType,
  VERSYM_HIDDEN,
  type ElfLayouts,
} from "../abi/elf.ts";
import { alignUp, u16, u32, untilNul } from "../abi/layout.ts";
import type { ElfFile, ElfSection } from "./elf.ts";

export interface ElfSymbol {
  /** The name without its version. */
  name: string;
  address: bigint;
  size: number;
  /** A SymbolType. */
  type: number;
  /** A SymbolBinding. */
  binding: number;
  defined: boolean;
  /** Newly linked programs get the default version. */
  version?: { name: string; isDefault: boolean };
}

export interface ElfRelocation {
  /** The address of the word that is changed. */
  address: bigint;
  /** An index into the symbols of the relocation section's linked section; 0 for none. */
  symbol: number;
}

export interface ElfNote {
  owner: string;
  type: number;
  description: Buffer;
}

function versionNames(elf: ElfFile): Map<number, string> {
  const names = new Map<number, string>();
  const section = elf.sectionOfType(SectionType.GNU_VERDEF);
  if (!section) return names;
  const data = elf.data(section);
  const nameAt = elf.strings(elf.linked(section));
  for (let at = 0; at + elfVerdef.size <= data.length;) {
    const { ndx, aux, next } = elfVerdef.decode(data, at);
    if (at + aux + u32.size > data.length) throw elf.damaged("a symbol version lies outside its table");
    // Index 1 stands for no version, and names the file itself.
    if (ndx > 1) names.set(ndx, nameAt(u32.read(data, at + aux)));
    if (next === 0) break;
    at += next;
  }
  return names;
}

/** Symbols in memory, which are decoded on request. They stay usable after their file is closed. */
export interface Symbols extends Iterable<ElfSymbol> {
  readonly count: number;
  at(index: number): ElfSymbol;
  /** Each defined function's address, many times faster than `at` would give them; exact below 2^53. */
  forEachFunction(visit: (index: number, address: number) => void): void;
}

export class SymbolTable implements Symbols {
  readonly count: number;
  private readonly view: DataView;
  private readonly layout: ElfLayouts["symbol"];
  private readonly nameAt: (offset: number) => string;
  private readonly versionWords: Buffer | undefined;
  private readonly versionNames: Map<number, string> | undefined;

  constructor(elf: ElfFile, section: ElfSection) {
    const data = elf.data(section);
    this.view = new DataView(data.buffer, data.byteOffset, data.length);
    this.layout = elf.layouts.symbol;
    this.count = Math.floor(data.length / this.layout.size);
    this.nameAt = elf.strings(elf.linked(section));
    const versions = section.type === SectionType.DYNSYM ? elf.sectionOfType(SectionType.GNU_VERSYM) : undefined;
    this.versionWords = versions && elf.data(versions);
    this.versionNames = versions && versionNames(elf);
  }

  at(index: number): ElfSymbol {
    const { view, layout } = this;
    const { offsets } = layout;
    const at = index * layout.size;
    const isWide = layout.members.value.size === 8;
    const address = isWide
      ? view.getBigUint64(at + offsets.value, true)
      : BigInt(view.getUint32(at + offsets.value, true));
    const size =
      view.getUint32(at + offsets.size, true) + (isWide ? view.getUint32(at + offsets.size + 4, true) * 2 ** 32 : 0);
    const [info, shndx] = [view.getUint8(at + offsets.info), view.getUint16(at + offsets.shndx, true)];
    let name = this.nameAt(view.getUint32(at + offsets.name, true));
    let version = this.versionAt(index);
    // The static table spells a version into the name.
    const [, bare, marks, versionName] = (name.includes("@") && /^([^@]+)(@@?)([\w.]+)$/.exec(name)) || [];
    if (bare && versionName) [name, version] = [bare, { name: versionName, isDefault: marks === "@@" }];
    return { name, address, size, type: info & 0xf, binding: info >> 4, defined: shndx !== SHN_UNDEF, version };
  }

  forEachFunction(visit: (index: number, address: number) => void): void {
    const { size, offsets, members } = this.layout;
    const { view } = this;
    for (let index = 0, at = 0; index < this.count; index++, at += size) {
      if (!isFunctionType(view.getUint8(at + offsets.info) & 0xf)) continue;
      if (view.getUint16(at + offsets.shndx, true) === SHN_UNDEF) continue;
      const high = members.value.size === 8 ? view.getUint32(at + offsets.value + 4, true) : 0;
      visit(index, high * 2 ** 32 + view.getUint32(at + offsets.value, true));
    }
  }

  *[Symbol.iterator](): Generator<ElfSymbol> {
    for (let index = 0; index < this.count; index++) yield this.at(index);
  }

  private versionAt(index: number): ElfSymbol["version"] {
    if (!this.versionWords || (index + 1) * u16.size > this.versionWords.length) return undefined;
    const word = u16.read(this.versionWords, index * u16.size);
    const name = this.versionNames?.get(word & ~VERSYM_HIDDEN);
    return name === undefined ? undefined : { name, isDefault: (word & VERSYM_HIDDEN) === 0 };
  }
}

export const isFunctionType = (type: number): boolean => type === SymbolType.FUNC || type === SymbolType.GNU_IFUNC;

export function staticTableOf(elf: ElfFile): SymbolTable | undefined {
  const section = elf.sectionOfType(SectionType.SYMTAB);
  return section && new SymbolTable(elf, section);
}

/** The dynamic table, then the static one. Many symbols are in both. */
export const symbolTablesOf = (elf: ElfFile): SymbolTable[] =>
  [SectionType.DYNSYM, SectionType.SYMTAB]
    .flatMap((type) => elf.sectionOfType(type) ?? [])
    .map((section) => new SymbolTable(elf, section));

/** The entries of a REL or RELA section; none for any other. */
export function* relocationsOf(elf: ElfFile, section: ElfSection): Generator<ElfRelocation> {
  if (section.type !== SectionType.REL && section.type !== SectionType.RELA) return;
  const layout = section.type === SectionType.RELA ? elf.layouts.rela : elf.layouts.rel;
  for (const { offset, info } of elf.records<{ offset: bigint; info: bigint }>(section, layout)) {
    yield { address: offset, symbol: Number(info >> (elf.bits === 64 ? 32n : 8n)) };
  }
}

function* parseNotes(elf: ElfFile, data: Buffer, declaredAlignment: number): Generator<ElfNote> {
  const alignment = declaredAlignment === 8 ? 8 : 4;
  for (let at = 0; at + elfNote.size <= data.length;) {
    const { namesz, descsz, type } = elfNote.decode(data, at);
    const nameStart = at + elfNote.size;
    const start = alignUp(nameStart + namesz, alignment);
    if (start + descsz > data.length) throw elf.damaged("a note is cut short");
    const owner = untilNul(data.subarray(nameStart, nameStart + namesz)).toString("latin1");
    yield { owner, type, description: data.subarray(start, start + descsz) };
    at = alignUp(start + descsz, alignment);
  }
}

export function* notesOf(elf: ElfFile): Generator<ElfNote> {
  for (const section of elf.sections) {
    if (section.type === SectionType.NOTE) yield* parseNotes(elf, elf.data(section), section.addralign);
  }
  if (elf.sections.length > 0) return;
  for (const { type, offset, filesz, align } of elf.segments) {
    if (type === SegmentType.NOTE) yield* parseNotes(elf, elf.read(offset, filesz), align);
  }
}

/** In lower-case hexadecimal. */
export function buildIdOf(elf: ElfFile): string | undefined {
  for (const { owner, type, description } of notesOf(elf)) {
    if (owner === "GNU" && type === NT_GNU_BUILD_ID) return description.toString("hex");
  }
  return undefined;
}

/** Whether the loader writes addresses into the file's code. */
export function hasTextRelocations(elf: ElfFile): boolean {
  const section = elf.sectionOfType(SectionType.DYNAMIC);
  const entries = section ? [...elf.records(section, elf.layouts.dynamic)] : [];
  return entries.some(({ tag }) => tag === DynamicTag.TEXTREL);
}

/** The libraries that a file asks for, and the directories in which it says to look for them. */
export function dependenciesOf(elf: ElfFile): Record<"needed" | "rpath" | "runpath", string[]> {
  const section = elf.sectionOfType(SectionType.DYNAMIC);
  if (!section) return { needed: [], rpath: [], runpath: [] };
  const nameAt = elf.strings(elf.linked(section));
  const entries = [...elf.records(section, elf.layouts.dynamic)];
  const tagged = (wanted: number): string[] =>
    entries.filter(({ tag }) => tag === wanted).map(({ value }) => nameAt(value));
  const listed = (tag: number): string[] => tagged(tag).flatMap((list) => list.split(":"));
  return { needed: tagged(DynamicTag.NEEDED), rpath: listed(DynamicTag.RPATH), runpath: listed(DynamicTag.RUNPATH) };
}
