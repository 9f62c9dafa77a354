import { realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { SectionType } from "../abi/elf.ts";
import { alignUp, u32, untilNul } from "../abi/layout.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { buildIdOf, staticTableOf, symbolTablesOf, type ElfSymbol, type Symbols } from "./elf-tables.ts";
import { goFunctionsOf } from "./go/pclntab.ts";
import { pathInRoot, rootedPath } from "./in-root.ts";
import { ifReadable, InputFile } from "./input-file.ts";
import { miniDebugTableOf } from "./mini-debug-info.ts";
import { closingAfter } from "../common/cleanup.ts";

const DEBUG_DIRECTORY = "/usr/lib/debug";

/** The directories that are laid out like /usr/lib/debug. Those of HITCTL_DEBUG_PATH are in our own root. */
const debugDirectories = (root: string): string[] =>
  [...((root === "/" && process.env.HITCTL_DEBUG_PATH?.split(":")) || []), DEBUG_DIRECTORY].filter(Boolean);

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

const buildIdPaths = (root: string, buildId: string | undefined): string[] =>
  buildId
    ? debugDirectories(root).map((place) => join(place, ".build-id", buildId.slice(0, 2), `${buildId.slice(2)}.debug`))
    : [];

/** Makes something of a file, or gives undefined to have the next one tried. */
type Reader<T> = (file: ElfFile) => T | undefined;

/** Tries the candidates in the target's root, then in ours. */
function firstOf<T>(targetRoot: string, candidatesIn: (root: string) => string[], read: Reader<T>): T | undefined {
  for (const root of new Set([targetRoot, "/"])) {
    for (const path of candidatesIn(root)) {
      const found = ifReadable(() => withElf(pathInRoot(root, path), read));
      if (found !== undefined) return found;
    }
  }
  return undefined;
}

/** Reads the separate debug file. One from another build would give wrong addresses, so it is passed over. */
export function fromDebugFile<T>(elf: ElfFile, root: string | undefined, read: Reader<T>): T | undefined {
  const buildId = buildIdOf(elf);
  const link = debugLinkOf(elf);
  const file = rootedPath(elf.path, root);
  const directory = dirname(file.path);
  const candidatesIn = (root: string): string[] => {
    const mirrors = debugDirectories(root).map((place) => join(place, directory));
    const linked = link ? [directory, join(directory, ".debug"), ...mirrors].map((at) => join(at, link.name)) : [];
    return [...buildIdPaths(root, buildId), ...linked];
  };
  return firstOf(file.root, candidatesIn, (debug) => {
    const isSameBuild = buildId ? buildIdOf(debug) === buildId : crc32OfFile(debug.path) === link?.crc;
    return isSameBuild ? read(debug) : undefined;
  });
}

/** Reads the file into which dwz has moved the DWARF that `elf` shares with others. */
export function fromAltFile<T>(elf: ElfFile, root: string | undefined, read: Reader<T>): T | undefined {
  const section = elf.section(".gnu_debugaltlink");
  if (!section) return undefined;
  const data = elf.data(section);
  const name = untilNul(data);
  const buildId = data.subarray(name.length + 1).toString("hex");
  const file = rootedPath(elf.path, root);
  // A relative name starts where the file really is, and the entries of .build-id may be links.
  const directory = dirname(file.root === "/" ? realpathSync(file.path) : file.path);
  const path = resolve(directory, name.toString());
  const candidatesIn = (root: string): string[] => [
    ...debugDirectories(root).map((place) => path.replace(DEBUG_DIRECTORY, () => place)),
    ...buildIdPaths(root, buildId),
  ];
  return firstOf(file.root, candidatesIn, (alt) => (buildIdOf(alt) === buildId ? read(alt) : undefined));
}

/**
 * A file's own tables, and its debug file's if it is stripped. That is also looked for in `root`, the root directory of
 * a process that uses the file; a path through /proc/PID implies it. With no debug file, the functions that
 * stripping has left in .gnu_debugdata or in Go's own table stand in. `stripped` says that functions may be missing.
 */
export function tablesWithDebug(elf: ElfFile, root?: string): { tables: Symbols[]; stripped: boolean } {
  const tables = symbolTablesOf(elf);
  if (elf.sectionOfType(SectionType.SYMTAB)) return { tables, stripped: false };
  const separate = fromDebugFile(elf, root, staticTableOf) ?? miniDebugTableOf(elf);
  if (separate) return { tables: [...tables, separate], stripped: false };
  const go = goFunctionsOf(elf);
  // Only C code brings .eh_frame into a Go program, and Go's table does not have that code.
  return { tables: go ? [...tables, go] : tables, stripped: !go || elf.section(".eh_frame") !== undefined };
}

export function symbolsWithDebug(elf: ElfFile, root?: string): { symbols: ElfSymbol[]; stripped: boolean } {
  const { tables, stripped } = tablesWithDebug(elf, root);
  return { symbols: tables.flatMap((table) => [...table]), stripped };
}
