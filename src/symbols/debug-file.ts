import { dirname, join } from "node:path";
import { SectionType } from "../abi/elf.ts";
import { alignUp, u32, untilNul } from "../abi/layout.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { buildIdOf, SymbolTable, symbolTablesOf, type ElfSymbol } from "./elf-tables.ts";
import { ifReadable, InputFile } from "./input-file.ts";
import { closingAfter } from "../common/cleanup.ts";

const debugRoots = (): string[] =>
  [...(process.env.HITCTL_DEBUG_PATH?.split(":") ?? []), "/usr/lib/debug"].filter(Boolean);

/** node:zlib has a CRC-32 only from Node.js 20.15 on. */
function crc32OfFile(path: string): number {
  const table = Int32Array.from({ length: 256 }, (_, value) => {
    for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
    return value;
  });
  return closingAfter(new InputFile(path), (file) => {
    const buffer = Buffer.alloc(1 << 20);
    let crc = -1;
    for (let at = 0; at < file.size; at += buffer.length) {
      for (const byte of file.readInto(buffer, at)) crc = (table[(crc ^ byte) & 0xff] ?? 0) ^ (crc >>> 8);
    }
    return ~crc >>> 0;
  });
}

function debugLinkOf(elf: ElfFile): { name: string; crc: number } | undefined {
  const section = elf.section(".gnu_debuglink");
  if (!section) return undefined;
  const data = elf.data(section);
  const name = untilNul(data);
  const crcOffset = alignUp(name.length + 1, u32.size);
  if (crcOffset + u32.size > data.length) throw elf.damaged("its debug link is cut short");
  return { name: name.toString(), crc: u32.read(data, crcOffset) };
}

/** The symbols of the separate debug file. One from another build would give wrong addresses, so it is passed over. */
function debugTable(elf: ElfFile): SymbolTable | undefined {
  const buildId = buildIdOf(elf);
  const link = debugLinkOf(elf);
  const directory = dirname(elf.path);
  const linkDirectories = [directory, join(directory, ".debug"), ...debugRoots().map((root) => join(root, directory))];
  const candidates = [
    ...(buildId
      ? debugRoots().map((root) => join(root, ".build-id", buildId.slice(0, 2), `${buildId.slice(2)}.debug`))
      : []),
    ...(link ? linkDirectories.map((place) => join(place, link.name)) : []),
  ];
  const symbolsIfSameBuild = (debug: ElfFile): SymbolTable | undefined => {
    const table = debug.sectionOfType(SectionType.SYMTAB);
    const isSameBuild = (): boolean => (buildId ? buildIdOf(debug) === buildId : crc32OfFile(debug.path) === link?.crc);
    return table && isSameBuild() ? new SymbolTable(debug, table) : undefined;
  };
  for (const path of candidates) {
    const symbols = ifReadable(() => withElf(path, symbolsIfSameBuild));
    if (symbols) return symbols;
  }
  return undefined;
}

/** A file's own tables, and its debug file's if it is stripped. */
export function tablesWithDebug(elf: ElfFile): { tables: SymbolTable[]; stripped: boolean } {
  const tables = symbolTablesOf(elf);
  if (elf.sectionOfType(SectionType.SYMTAB)) return { tables, stripped: false };
  const separate = debugTable(elf);
  return { tables: separate ? [...tables, separate] : tables, stripped: !separate };
}

export function symbolsWithDebug(elf: ElfFile): { symbols: ElfSymbol[]; stripped: boolean } {
  const { tables, stripped } = tablesWithDebug(elf);
  return { symbols: tables.flatMap((table) => [...table]), stripped };
}
