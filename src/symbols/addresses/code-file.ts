import type { Stats } from "node:fs";
import { basename } from "node:path";
import { ELF_MAGIC } from "../../abi/elf.ts";
import { SourceLines, type SourcePlace } from "../dwarf/source-lines.ts";
import { ElfFile, type Source } from "../elf.ts";
import { buildIdOf, staticTableOf } from "../elf-tables.ts";
import { GoLines } from "../go/lines.ts";
import { ifReadable } from "../input-file.ts";
import { UnwindTable } from "../unwind/table.ts";
import { FileFunctions } from "./file-functions.ts";
import { LoadedSegments } from "./segments.ts";

/** glibc, with the parts that older versions keep apart, musl, and the kernel's own code for them. */
const C_LIBRARY = /^(?:(?:libc|libpthread|librt|libdl|ld)[-.].*so|ld-musl|libc\.musl|\[vdso\])/;
/** A static link takes this from the C library first, and puts the rest of the library after it. */
const FIRST_OF_LIBRARY = /^(?:__libc_start_main|__libc_start_call_main|__init_libc)$/;

export const isCLibrary = (path: string): boolean => C_LIBRARY.test(basename(path));

/** Calls `make` at most once. A file that is damaged gives undefined. */
function once<T>(make: () => T): () => T | undefined {
  let made: { value: T | undefined } | undefined;
  return () => (made ??= { value: ifReadable(make) }).value;
}

/**
 * A file whose code a process runs. It is held open, so it can be read when its path has gone or names another. Each of
 * its tables is read when it is first needed, and stays usable after the file is closed. Places in it are offsets.
 */
export class CodeFile {
  readonly buildId = once(() => buildIdOf(this.elf()));
  readonly functions = once(() => new FileFunctions(this.elf(), this.root));
  readonly unwindTable = once(() => new UnwindTable(this.elf()));
  private readonly lines = once(() => {
    const elf = this.elf();
    return { segments: new LoadedSegments(elf), dwarf: SourceLines.of(elf, this.root), go: GoLines.of(elf) };
  });

  /** The offset from which its code is the C library's; undefined if none is. */
  readonly libraryStart = once(() => {
    if (isCLibrary(this.path)) return 0;
    const elf = this.elf();
    const table = elf.section(".interp") ? undefined : staticTableOf(elf);
    const starts: number[] = [];
    table?.forEachFunction((index, address) => FIRST_OF_LIBRARY.test(table.at(index).name) && starts.push(address));
    return starts.length > 0 ? elf.fileOffset(BigInt(Math.min(...starts))) : undefined;
  });

  /** Otherwise it is memory that a JIT compiler has given a name. */
  readonly isElf: boolean;

  constructor(
    /** As the process names it. */
    readonly path: string,
    private readonly source: Source & { close(): void; hasChanged?(): boolean; status?: Stats },
    /** The process's root directory, where a debug file may be. */
    private readonly root?: string,
  ) {
    this.isElf = ifReadable(() => source.read(0, ELF_MAGIC.length).toString("latin1")) === ELF_MAGIC;
  }

  /** Innermost first; none where neither DWARF nor Go's own table has any. */
  placesAt(offset: number): SourcePlace[] {
    const { segments, dwarf, go } = this.lines() ?? {};
    if (!segments) return [];
    const address = segments.addressOf(offset);
    const places = dwarf?.placesAt(address) ?? [];
    return places.length > 0 ? places : (go?.placesAt(address) ?? []);
  }

  get size(): number {
    return this.source.size;
  }

  /** Differs for any other file, and after any change to this one. */
  version(): string | undefined {
    const { status } = this.source;
    return status && [status.dev, status.ino, status.size, status.mtimeMs, status.ctimeMs].join("-");
  }

  /** Whether it has been written to since it was opened, so that it no longer holds the code that ran. */
  hasChanged(): boolean {
    return this.source.hasChanged?.() ?? false;
  }

  close(): void {
    this.source.close();
  }

  private elf(): ElfFile {
    const elf = new ElfFile(this.path, this.source);
    if (this.hasChanged()) throw elf.damaged("it was overwritten");
    return elf;
  }
}
