/** Fedora and RHEL keep the functions that stripping removes in `.gnu_debugdata`: a small ELF file, packed with xz. */
import { ElfFile, MAX_TABLE_BYTES } from "./elf.ts";
import { staticTableOf, type SymbolTable } from "./elf-tables.ts";
import { unpackXz } from "./xz.ts";

/** Symbols shrink to about a tenth, and the padding that objcopy leaves between segments to next to nothing. */
const MAX_RATIO = 200;
const MAX_PADDING = 16 << 20;

export function miniDebugTableOf(elf: ElfFile): SymbolTable | undefined {
  const section = elf.section(".gnu_debugdata");
  const packed = section && elf.data(section);
  if (!packed?.length) return undefined;
  const limit = Math.min(MAX_TABLE_BYTES, MAX_PADDING + MAX_RATIO * packed.length);
  const data = unpackXz(packed, limit);
  if (data === "damaged") throw elf.damaged("its .gnu_debugdata cannot be decompressed");
  if (data === "too large") throw elf.damaged(`its .gnu_debugdata unpacks to more than ${limit >> 20} MiB`);
  return staticTableOf(ElfFile.fromBuffer(`the .gnu_debugdata of ${elf.path}`, data));
}
