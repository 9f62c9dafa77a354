/** Finds Go's table of functions in a file with no symbols, wherever the linker has put it. */
import { RELATIVE_RELOCATIONS, SectionType } from "../../abi/elf.ts";
import { ModuleWord, pcHeaderStart, pcHeaderWords } from "../../abi/go.ts";
import type { ElfFile, ElfSection } from "../elf.ts";

export interface LoadedBytes {
  address: number;
  data: Buffer;
}

const OWN_SECTIONS = [".gopclntab", ".data.rel.ro.gopclntab"];
const MODULE_SECTIONS = [".go.module", ".noptrdata"];
const GO_SECTIONS = [".go.buildinfo", ".note.go.buildid"];

const sectionAmong = (elf: ElfFile, names: readonly string[]): ElfSection | undefined =>
  elf.sections.find(({ name }) => names.includes(name));

/** Exact below 2^53. */
export const wordAt = (data: Buffer, at: number, size: number): number =>
  data.readUInt32LE(at) + (size === 8 ? data.readUInt32LE(at + 4) * 2 ** 32 : 0);

/** A section with its pointers filled in. lld leaves them 0 in a position-independent file, for the loader to set. */
function relocated(elf: ElfFile, section: ElfSection): LoadedBytes {
  const [address, data, word] = [Number(section.addr), Buffer.from(elf.data(section)), elf.bits / 8];
  const { size, offsets } = elf.layouts.rela;
  const relative = RELATIVE_RELOCATIONS[elf.header.machine];
  for (const table of elf.sections.filter(({ type }) => type === SectionType.RELA)) {
    const entries = elf.data(table);
    for (let at = 0; at + size <= entries.length; at += size) {
      const place = wordAt(entries, at + offsets.offset, word) - address;
      if (place < 0 || place + word > data.length || entries.readUInt32LE(at + offsets.info) !== relative) continue;
      entries.copy(data, place, at + offsets.addend, at + offsets.addend + word);
    }
  }
  return { address, data };
}

function isHeaderAt(data: Buffer, at: number, word: number): boolean {
  if (at + pcHeaderStart.size > data.length || !pcHeaderWords.has(data.readUInt32LE(at))) return false;
  const { padding, minLC, ptrSize } = pcHeaderStart.decode(data, at);
  return padding === 0 && [1, 2, 4].includes(minLC) && ptrSize === word;
}

/** The runtime's records of its modules, by the address of the table with which each starts. */
function modulesOf(elf: ElfFile, tables: readonly number[]): Map<number, Buffer[]> {
  const modules = new Map(tables.map((address): [number, Buffer[]] => [address, []]));
  const word = elf.bits / 8;
  const size = (ModuleWord.text + 1) * word;
  for (const section of MODULE_SECTIONS.flatMap((name) => elf.section(name) ?? [])) {
    const { data } = relocated(elf, section);
    for (let at = 0; at + size <= data.length; at += word) {
      modules.get(wordAt(data, at, word))?.push(data.subarray(at));
    }
  }
  return modules;
}

/** One word of the runtime's record of the module whose table is at `address`. */
export function moduleWordOf(elf: ElfFile, address: number, funcnameOffset: number, place: number): number {
  const word = elf.bits / 8;
  const module = modulesOf(elf, [address])
    .get(address)
    ?.find((record) => wordAt(record, ModuleWord.funcnametab * word, word) === address + funcnameOffset);
  if (!module || module.length < (place + 1) * word) throw elf.damaged("nothing in it describes its Go module");
  return wordAt(module, place * word, word);
}

/** A C linker merges the table into .data.rel.ro. Of what looks like a header there, the runtime points to the real one. */
function amongOtherData(elf: ElfFile): LoadedBytes | undefined {
  const section = sectionAmong(elf, GO_SECTIONS) && elf.section(".data.rel.ro");
  if (!section) return undefined;
  const { address, data } = relocated(elf, section);
  const word = elf.bits / 8;
  const candidates: number[] = [];
  for (let at = 0; at < data.length; at += word) if (isHeaderAt(data, at, word)) candidates.push(address + at);
  const [found] = [...modulesOf(elf, candidates)].find(([, records]) => records.length > 0) ?? [];
  return found === undefined ? undefined : { address: found, data: data.subarray(found - address) };
}

/** The bytes from the table's header on. Undefined if there is none, or none in a known layout. */
export function findPclntab(elf: ElfFile): LoadedBytes | undefined {
  const section = sectionAmong(elf, OWN_SECTIONS);
  if (!section) return amongOtherData(elf);
  const table = relocated(elf, section);
  return isHeaderAt(table.data, 0, elf.bits / 8) ? table : undefined;
}
