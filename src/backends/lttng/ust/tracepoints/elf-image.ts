import { SectionType } from "../../../../abi/elf.ts";
import { u64, untilNul, type CType } from "../../../../abi/layout.ts";
import { NAME_BYTES } from "../../../../abi/ust/structs.ts";
import type { ElfFile, ElfSection } from "../../../../symbols/elf.ts";

const SHF_ALLOC = 2;
const SHF_EXECINSTR = 4;
const SHF_TLS = 0x400;

interface Area {
  section: ElfSection;
  start: number;
  data?: Buffer;
}

const holds = ({ start, section }: Area, address: number): boolean =>
  address >= start && address < start + section.size;

/** The data of a 64-bit ELF file as if loaded at its own addresses. Pointers into other files are 0. */
export class ElfImage {
  private readonly areas: Area[];
  private latest: Area | undefined;

  constructor(private readonly elf: ElfFile) {
    this.areas = elf.sections
      .filter(({ flags }) => (flags & (SHF_ALLOC | SHF_EXECINSTR | SHF_TLS)) === SHF_ALLOC)
      .filter(({ type }) => type !== SectionType.NOBITS)
      .map((section) => ({ section, start: Number(section.addr) }));
    for (const section of elf.sections) if (section.type === SectionType.RELA) this.relocate(section);
  }

  contents(section: ElfSection): Buffer {
    return this.from(Number(section.addr))?.subarray(0, section.size) ?? Buffer.alloc(0);
  }

  read<Value>(type: CType<Value, never>, address: bigint): Value | undefined {
    const data = this.from(Number(address));
    return data && data.length >= type.size ? type.read(data, 0) : undefined;
  }

  /** The pointers in an array, as far as its section goes. */
  pointers(address: bigint, count: number): bigint[] {
    const data = this.from(Number(address)) ?? Buffer.alloc(0);
    const length = Math.min(count, Math.floor(data.length / u64.size));
    return Array.from({ length }, (_, i) => u64.read(data, i * u64.size));
  }

  /** The C identifier at `address`, or undefined if something else is there. */
  identifier(address: bigint): string | undefined {
    const data = this.from(Number(address));
    const text = data && untilNul(data.subarray(0, NAME_BYTES)).toString();
    return text && /^[\w$\xa0-\ufffc]+$/.test(text) ? text : undefined;
  }

  private areaAt(address: number): Area | undefined {
    const { latest } = this;
    if (latest && holds(latest, address)) return latest;
    return (this.latest = this.areas.find((area) => holds(area, address)));
  }

  private dataOf(area: Area): Buffer {
    return (area.data ??= this.elf.data(area.section));
  }

  private from(address: number): Buffer | undefined {
    const area = address === 0 ? undefined : this.areaAt(address);
    return area && this.dataOf(area).subarray(address - area.start);
  }

  /** A large application has a million relocations and waits for hitctl meanwhile, so they are read without a codec. */
  private relocate(section: ElfSection): void {
    if (!(section.flags & SHF_ALLOC)) return;
    const { rela, symbol } = this.elf.layouts;
    const table = this.elf.data(section);
    const symbols = this.elf.data(this.elf.linked(section));
    const word = (at: number): number => table.readUInt32LE(at) + table.readInt32LE(at + 4) * 2 ** 32;
    for (let at = 0; at + rela.size <= table.length; at += rela.size) {
      const address = word(at + rela.offsets.offset);
      const area = this.areaAt(address);
      if (!area || address + u64.size > area.start + area.section.size) continue;
      let target = word(at + rela.offsets.addend);
      const entry = table.readUInt32LE(at + rela.offsets.info + 4) * symbol.size;
      if (entry > 0) {
        const base = entry + symbol.size <= symbols.length ? Number(symbol.decode(symbols, entry).value) : 0;
        target = base && base + target;
      }
      const data = this.dataOf(area);
      data.writeUInt32LE(target >>> 0, address - area.start);
      data.writeUInt32LE((target / 2 ** 32) >>> 0, address - area.start + 4);
    }
  }
}
