import { createRequire } from "node:module";
import type * as Zlib from "node:zlib";
import { ELFCOMPRESS_ZLIB, SHF_COMPRESSED } from "../../abi/elf.ts";
import { MAX_TABLE_BYTES, type ElfFile, type ElfSection } from "../elf.ts";

/** In GNU's older way, a section called .zdebug_* starts with "ZLIB" and a big-endian size. */
const GNU_HEADER_SIZE = 12;

/** Deflate cannot shrink anything further. */
const MAX_RATIO = 1032;

/** `name` is `info` for .debug_info. */
export const debugSection = (elf: ElfFile, name: string): ElfSection | undefined =>
  elf.section(`.debug_${name}`) ?? elf.section(`.zdebug_${name}`);

function inflated(elf: ElfFile, section: ElfSection, stream: Buffer, size: number): Buffer {
  if (size > MAX_TABLE_BYTES) throw elf.damaged(`a table is larger than ${MAX_TABLE_BYTES >> 20} MiB`);
  try {
    // With room to spare, the result is one chunk and is not copied.
    const chunkSize = Math.min(size, MAX_RATIO * stream.length) + 64;
    const { inflateSync } = createRequire(import.meta.url)("node:zlib") as typeof Zlib;
    const data = inflateSync(stream, { chunkSize, maxOutputLength: size + 1 });
    elf.allow(data.length);
    return data;
  } catch {
    throw elf.damaged(`its ${section.name} cannot be decompressed`);
  }
}

/** The contents of a DWARF section, decompressed; empty if there is none. */
export function debugData(elf: ElfFile, name: string): Buffer {
  const section = debugSection(elf, name);
  if (!section) return Buffer.alloc(0);
  const data = elf.data(section);
  const isGnu = section.name.startsWith(".zdebug");
  if (!isGnu && !(section.flags & SHF_COMPRESSED)) return data;
  const headerSize = isGnu ? GNU_HEADER_SIZE : elf.layouts.compression.size;
  if (data.length < headerSize) throw elf.damaged(`its ${section.name} is cut short`);
  const { type, size } = isGnu
    ? { type: ELFCOMPRESS_ZLIB, size: Number(data.readBigUInt64BE(4)) }
    : elf.layouts.compression.decode(data);
  if (type !== ELFCOMPRESS_ZLIB) throw elf.damaged(`its ${section.name} is not compressed with zlib`);
  return inflated(elf, section, data.subarray(headerSize), size);
}
