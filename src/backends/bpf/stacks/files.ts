/** The files whose code the stacks go through: finds each, and gives the programs its table. */
import { exit, Label, load, mov, type Listing } from "../../../abi/bpf-instructions.ts";
import { cachedBytes } from "../../../common/cache.ts";
import { closingAfter, type Cleanup } from "../../../common/cleanup.ts";
import { unlessErrno } from "../../../common/errors.ts";
import { VERSION } from "../../../common/version.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import { CodeFile } from "../../../symbols/addresses/code-file.ts";
import { openPlain, pathOf, placesOf } from "../../../symbols/addresses/mapped-file.ts";
import { VDSO } from "../../../abi/linux.ts";
import { ownVdso } from "../../../symbols/addresses/vdso.ts";
import { ifReadable, type InputFile } from "../../../symbols/input-file.ts";
import { runProgram, type BpfObject } from "../../../sys/kernel/bpf.ts";
import { mapPrivately } from "../../../sys/kernel/bpf-links.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";
import { readProcLink } from "../../../sys/proc.ts";
import { loadGenerated } from "../attach/load.ts";
import { begin, CONTEXT, type Environment } from "../code/frame.ts";
import { KernelMemory } from "../code/values/kernel-memory.ts";
import { describeKernel } from "../kernel.ts";
import { pathSeen } from "../watch/seen-files.ts";
import { findArea } from "./hit-code.ts";
import { MappingCode } from "./mapping-code.ts";
import { fileEntry, FileId, FileState, MAX_FILES, MAX_LEVELS, stackStatus, type StackMaps } from "./maps.ts";
import { leavesOf, NO_OFFSET, treeOf } from "./table-nodes.ts";

/** Raise this when the same file is to give other rules. */
const RULES_VERSION = 2;
/** A smaller file's table is made as quickly as it is read. */
const MIN_CACHED_FILE_BYTES = 256 * 1024;

type Entry = ReturnType<typeof fileEntry.decode>;

export class StackFiles {
  private readonly entries: Buffer;
  private readonly status: Buffer;
  private readonly opened = new Map<number, CodeFile>();
  private readonly triedIn = new Map<number, bigint>();
  private asker: BpfObject | undefined;

  constructor(
    private readonly maps: StackMaps,
    private readonly context: BackendContext,
    private readonly cleanup: Cleanup,
    /** Hears of each file before the programs can use its table. */
    private readonly onLoad?: (id: number, file: CodeFile) => void,
  ) {
    this.entries = Buffer.from(cleanup.own(new MemoryMap(maps.files.fd, MAX_FILES * fileEntry.size)).memory);
    this.status = Buffer.from(cleanup.own(new MemoryMap(maps.status.fd, stackStatus.size)).memory);
    cleanup.defer(() => this.opened.forEach((file) => file.close()));
  }

  /** Loads the table of the file that `place` opens, and that its processes know as `path`. */
  add(place: string, path: string, root?: string): void {
    const input = openPlain(place);
    const id = input && this.idOf(input);
    if (input && id && !this.opened.has(id)) this.load(id, new CodeFile(path, input, root));
    else input?.close();
  }

  addVdso(): void {
    const vdso = ownVdso();
    if (vdso) this.load(FileId.VDSO, vdso);
  }

  /** Loads the tables that programs have asked for. False if a file was out of reach; it is tried again in its next process. */
  loadWanted(): boolean {
    const count = Math.min(Number(stackStatus.decode(this.status).files), MAX_FILES - FileId.FIRST);
    const wanted = Array.from({ length: count }, (_, i) => FileId.FIRST + i).filter((id) => this.isWanted(id));
    const untried = wanted.filter((id) => this.triedIn.get(id) !== this.entryOf(id).seen.pid);
    for (const id of untried) this.triedIn.set(id, this.entryOf(id).seen.pid);
    return untried.filter((id) => !this.reach(id)).length === 0;
  }

  isWanted(id: number): boolean {
    return this.entries.readUInt32LE(id * fileEntry.size + fileEntry.offsets.state) === FileState.WANTED;
  }

  pathOf(id: number): string {
    return this.opened.get(id)?.path ?? (id === FileId.VDSO ? VDSO : pathSeen(this.entryOf(id).seen));
  }

  /** The very file that has this id, if it is in reach. `elsewhere` is one more path to try. */
  reach(id: number, elsewhere?: string): CodeFile | undefined {
    if (id === FileId.VDSO) return ownVdso();
    if (this.opened.has(id)) return this.opened.get(id);
    const { seen, start, end } = this.entryOf(id);
    const pid = Number(seen.pid);
    const places = placesOf(pid, pathSeen(seen), start, end);
    // A program sees an overlay's file by its path in the layer.
    const linked = readProcLink((places[0] ?? "").replace("/proc/", ""));
    const path = linked === undefined ? (elsewhere ?? pathSeen(seen)) : pathOf({ path: Buffer.from(linked, "latin1") });
    for (const place of new Set([...places, ...placesOf(pid, path, start, end)])) {
      const input = openPlain(place);
      if (input && this.idOf(input) === id) return this.load(id, new CodeFile(path, input, `/proc/${pid}/root`));
      input?.close();
    }
    return undefined;
  }

  private entryOf(id: number): Entry {
    return fileEntry.decode(this.entries, id * fileEntry.size);
  }

  /** Only the kernel knows which file an overlay's stands for, so a program looks at a mapping of it here. */
  private idOf({ fd }: InputFile): number | undefined {
    this.asker ??= this.cleanup.own(
      loadGenerated(
        { name: "file", generate: (code) => this.ask(code) },
        { type: "RAW_TRACEPOINT" },
        describeKernel(this.context),
      ),
    );
    const { asker } = this;
    return ifReadable(() => closingAfter(mapPrivately(fd, 1n, 0n), ({ address }) => runProgram(asker, [address])));
  }

  private ask(environment: Environment): Listing {
    const failed = new Label();
    const lookUp = new MappingCode(new KernelMemory(environment.kernel, false), this.maps).fileAt();
    return [
      [begin, findArea(environment, "kernel", failed), mov("r1", "r0"), load(8, "r2", CONTEXT, 0), mov("r3", 0)],
      [lookUp, exit(), failed, mov("r0", 0), exit()],
    ];
  }

  private load(id: number, file: CodeFile): CodeFile {
    this.opened.set(id, file);
    if (this.entryOf(id).state > FileState.WANTED) return file;
    this.onLoad?.(id, file);
    const loaded = {
      levels: file.isElf ? this.loadTable(id, file) : 0,
      libraryStart: file.libraryStart() ?? NO_OFFSET,
    };
    fileEntry.write(this.entries, id * fileEntry.size, loaded);
    const state = (id * fileEntry.size + fileEntry.offsets.state) / Uint32Array.BYTES_PER_ELEMENT;
    Atomics.store(new Uint32Array(this.entries.buffer), state, file.isElf ? FileState.LOADED : FileState.JIT);
    return file;
  }

  /** Gives the levels of the tree; 0 if the file has no table, or the map has no room for it. */
  private loadTable(id: number, file: CodeFile): number {
    const make = (): Buffer => {
      const table = file.unwindTable();
      return table ? leavesOf(table) : Buffer.alloc(0);
    };
    const version = file.version();
    const name = version && file.size >= MIN_CACHED_FILE_BYTES && `${VERSION}-${RULES_VERSION}-${version}`;
    const tree = treeOf(name ? cachedBytes(() => this.context.ownDirectory(), "rules", name, make) : make(), id);
    const fill = (): number => {
      for (const { keys, nodes, count } of tree) this.maps.nodes.updateAll(keys, nodes, count);
      return tree.length;
    };
    return tree.length > MAX_LEVELS ? 0 : (unlessErrno(["E2BIG", "ENOMEM"], fill) ?? 0);
  }
}
