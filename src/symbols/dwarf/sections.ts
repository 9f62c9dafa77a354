import { createRequire } from "node:module";
import type * as Zlib from "node:zlib";
import type * as Zstd from "fzstd";
import { ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD, SHF_COMPRESSED } from "../../abi/elf.ts";
import { evaluateOwn } from "../../sys/own-files.ts";
import { MAX_TABLE_BYTES, type ElfFile, type ElfSection } from "../elf.ts";

/** In GNU's older way, a section called .zdebug_* starts with "ZLIB" and a big-endian size. */
const GNU_HEADER_SIZE = 12;

/** Deflate cannot shrink anything further. */
const MAX_RATIO = 1032;

/** `name` is `info` for .debug_info. */
export const debugSection = (elf: ElfFile, name: string): ElfSection | undefined =>
  elf.section(`.debug_${name}`) ?? elf.section(`.zdebug_${name}`);

type Compression = { type: number; size: number };
type Decompressor = (stream: Buffer, size: number) => Buffer;

let zstd: typeof Zstd | undefined;

const decompressors: Partial<Record<number, Decompressor>> = {
  [ELFCOMPRESS_ZLIB]: (stream, size) =>
    // With room to spare, the result is one chunk and is not copied.
    (createRequire(import.meta.url)("node:zlib") as typeof Zlib).inflateSync(stream, {
      chunkSize: Math.min(size, MAX_RATIO * stream.length) + 64,
      maxOutputLength: size + 1,
    }),
  [ELFCOMPRESS_ZSTD](stream, size) {
    const data = Buffer.alloc(size);
    (zstd ??= evaluateOwn("zstd") as typeof Zstd).decompress(stream, data);
    return data;
  },
};

function decompressed(elf: ElfFile, section: ElfSection, stream: Buffer, { type, size }: Compression): Buffer {
  const decompress = decompressors[type];
  if (!decompress) throw elf.damaged(`its ${section.name} is compressed with neither zlib nor zstd`);
  if (size > MAX_TABLE_BYTES) throw elf.damaged(`a table is larger than ${MAX_TABLE_BYTES >> 20} MiB`);
  try {
    const data = decompress(stream, size);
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
  const compression = isGnu
    ? { type: ELFCOMPRESS_ZLIB, size: Number(data.readBigUInt64BE(4)) }
    : elf.layouts.compression.decode(data);
  return decompressed(elf, section, data.subarray(headerSize), compression);
}
