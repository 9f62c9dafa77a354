import {
  ELF_MAGIC,
  ELFDATA2LSB,
  elfIdent,
  elfLayouts,
  SectionType,
  SegmentType,
  SHN_XINDEX,
  type ElfLayouts,
} from "../abi/elf.ts";
import type { CType, Infer } from "../abi/layout.ts";
import { HitctlError } from "../common/errors.ts";
import { textFromBytes } from "../common/text.ts";
import { InputFile } from "./input-file.ts";
import { closingAfter } from "../common/cleanup.ts";

export type ElfSegment = Infer<ElfLayouts["segment"]>;
export type ElfSection = Omit<Infer<ElfLayouts["section"]>, "name"> & { name: string; index: number };

/** No table is read past this size. */
export const MAX_TABLE_BYTES = 256 * 1024 * 1024;

/** Headers may overlap, so a small file could otherwise ask for endless work. */
const MAX_READS_PER_BYTE = 64;

export interface Source {
  size: number;
  read(offset: number, size: number): Buffer;
}

/** An ELF file, read piece by piece. Whatever is out of bounds throws BAD_BINARY. */
export class ElfFile {
  readonly bits: 32 | 64;
  readonly layouts: ElfLayouts;
  readonly header: Infer<ElfLayouts["header"]>;
  readonly segments: readonly ElfSegment[];
  readonly sections: readonly ElfSection[];
  private budget: number;

  constructor(
    readonly path: string,
    private readonly source: Source,
  ) {
    this.budget = MAX_READS_PER_BYTE * source.size + 2 ** 24;
    if (source.size < elfIdent.size || source.read(0, ELF_MAGIC.length).toString("latin1") !== ELF_MAGIC) {
      throw notElf(path);
    }
    const ident = elfIdent.decode(this.read(0, elfIdent.size));
    if (ident.data !== ELFDATA2LSB || (ident.class !== 1 && ident.class !== 2)) {
      throw new HitctlError("BAD_BINARY", `${path} is not a little-endian ELF file of 32 or 64 bits`, {
        hint: "use a file that was built for this machine",
      });
    }
    this.bits = ident.class === 1 ? 32 : 64;
    this.layouts = elfLayouts(this.bits);
    this.header = this.layouts.header.decode(this.read(0, this.layouts.header.size));
    const { phoff, phnum, phentsize } = this.header;
    this.segments = this.headerTable<ElfSegment>(this.layouts.segment, phoff, phnum, phentsize);
    this.sections = this.readSections();
  }

  static fromBuffer(path: string, data: Buffer): ElfFile {
    return new ElfFile(path, { size: data.length, read: (offset, size) => data.subarray(offset, offset + size) });
  }

  damaged(reason: string): HitctlError {
    return new HitctlError("BAD_BINARY", `${this.path} is damaged: ${reason}`, { hint: "rebuild or reinstall it" });
  }

  read(offset: number, size: number): Buffer {
    if (size === 0) return Buffer.alloc(0);
    if (offset + size > this.source.size) throw this.damaged("a table lies past its end");
    if (size > MAX_TABLE_BYTES) throw this.damaged(`a table is larger than ${MAX_TABLE_BYTES >> 20} MiB`);
    this.spend(size);
    const data = this.source.read(offset, size);
    if (data.length < size) throw this.damaged("it shrank while it was read");
    return data;
  }

  section(name: string): ElfSection | undefined {
    return this.sections.find((section) => section.name === name);
  }

  sectionOfType(type: number): ElfSection | undefined {
    return this.sections.find((section) => section.type === type);
  }

  /** The section that `section` names as its string or symbol table. */
  linked(section: ElfSection): ElfSection {
    const target = this.sections[section.link];
    if (!target) throw this.damaged("a section links to one that is not there");
    return target;
  }

  /** Empty for a section that takes no room in the file. */
  data(section: Pick<ElfSection, "type" | "offset" | "size">): Buffer {
    return this.read(section.offset, section.type === SectionType.NOBITS ? 0 : section.size);
  }

  /** The records that a section is an array of. */
  *records<Value>(section: ElfSection, type: CType<Value, never>): Generator<Value> {
    const data = this.data(section);
    for (let at = 0; at + type.size <= data.length; at += type.size) yield type.read(data, at);
  }

  /** Looks names up in a string table. They are escaped as `textFromBytes` does. */
  strings(section: Pick<ElfSection, "type" | "offset" | "size">): (offset: number) => string {
    const table = this.data(section).toString("latin1");
    return (offset) => {
      const end = table.indexOf("\0", offset);
      if (end < 0) throw this.damaged("a name lies outside its string table");
      this.spend(end - offset);
      const name = table.slice(offset, end);
      return /[\\\x80-\xff]/.test(name) ? textFromBytes(Buffer.from(name, "latin1")) : name;
    };
  }

  /** The segment that loads `address` from the file. */
  segmentAt(address: bigint): ElfSegment | undefined {
    return this.segments.find(
      ({ type, vaddr, filesz }) => type === SegmentType.LOAD && address >= vaddr && address - vaddr < filesz,
    );
  }

  /** Where in the file the byte at `address` is; undefined if it is not loaded from the file. */
  fileOffset(address: bigint): number | undefined {
    const segment = this.segmentAt(address);
    if (!segment) return undefined;
    const offset = segment.offset + Number(address - segment.vaddr);
    if (offset >= this.source.size) throw this.damaged("a segment lies past its end");
    return offset;
  }

  /** Up to `size` bytes of what is loaded at `address`, before relocation. */
  bytesAt(address: bigint, size: number): Buffer | undefined {
    const offset = this.fileOffset(address);
    return offset === undefined ? undefined : this.readUpTo(offset, size);
  }

  readUpTo(offset: number, size: number): Buffer {
    if (offset >= this.source.size) throw this.damaged("a segment lies past its end");
    return this.read(offset, Math.min(size, this.source.size - offset));
  }

  /** Raises the limit on work for a table that was decompressed to `bytes`. */
  allow(bytes: number): void {
    this.budget += MAX_READS_PER_BYTE * bytes;
  }

  /** Counts `bytes` against the limit on work. */
  spend(bytes: number): void {
    this.budget -= bytes;
    if (this.budget < 0) throw this.damaged("its tables overlap");
  }

  private headerTable<Value>(type: CType<Value, never>, offset: number, count: number, stride: number): Value[] {
    if (count > 0 && stride !== type.size) throw this.damaged("its headers have the wrong size");
    const data = this.read(offset, count * stride);
    return Array.from({ length: count }, (_, i) => type.read(data, i * stride));
  }

  private readSections(): ElfSection[] {
    const { shoff, shnum, shentsize, shstrndx } = this.header;
    if (shoff === 0) return [];
    // Numbers that do not fit the file header are kept in section 0.
    const [first] = this.headerTable(this.layouts.section, shoff, 1, shentsize);
    const headers = this.headerTable(this.layouts.section, shoff, shnum || (first?.size ?? 0), shentsize);
    const names = headers[shstrndx === SHN_XINDEX ? (first?.link ?? 0) : shstrndx];
    if (!names) throw this.damaged("its sections have no table of names");
    const nameAt = shstrndx === 0 ? () => "" : this.strings(names);
    return headers.map((header, index) => ({ ...header, name: nameAt(header.name), index }));
  }
}

function notElf(path: string): HitctlError {
  return new HitctlError("BAD_BINARY", `${path} is not an ELF file`, {
    hint: "name a compiled program or shared library; for a script, name its interpreter",
  });
}

/** Opens `path` for the time that `use` takes. */
export const withElf = <T>(path: string, use: (elf: ElfFile) => T): T =>
  closingAfter(new InputFile(path), (file) => {
    if (!file.isRegular) throw notElf(path);
    return use(new ElfFile(path, file));
  });
