import { basename } from "node:path";
import { demangleSymbol } from "../demangle.ts";
import type { SourcePlace } from "../dwarf/source-lines.ts";
import type { CodeFile } from "./code-file.ts";
import { AddressSpace } from "./address-space.ts";
import { addressOf, type Address, type FunctionFinder, type FunctionRange } from "./function-table.ts";
import { isFilePath, isOwnVdso, openRecorded, type MappingRecord } from "./mapped-file.ts";
import { VDSO } from "../../abi/linux.ts";
import { ownVdso } from "./vdso.ts";

export type CodeKind = "user" | "kernel" | "jit";

/** A function, or all the code of one object that has no name. */
export interface Frame {
  /** Small, and unique in its symbolizer. */
  id: number;
  /** The demangled name. */
  name: string | undefined;
  /** A path, or a label such as `[kernel]`. */
  object: string;
  kind: CodeKind;
  /** Where the function starts in its object. */
  start: number;
  /** With lines, a frame is one line of its function. Innermost first, where inlined calls lead to it. */
  places?: SourcePlace[];
}

/** The names in a file, by offset. */
export interface FileNames {
  functions: FunctionFinder;
  placesAt(offset: number): SourcePlace[] | undefined;
}

export interface FunctionSources {
  kernel(): FunctionFinder;
  jit(pid: number): FunctionFinder;
  /** What a profile has kept of a file's names. The file itself is read only for what those lack. */
  saved(mapping: MappingRecord): FileNames | undefined;
  /** Whether this kernel's vdso is the one that was mapped. */
  isSameBoot: boolean;
}

/** A file or other body of code, whose functions are loaded at its first sample. */
interface CodeObject {
  unnamed: Frame;
  load(): FunctionFinder;
  table?: FunctionFinder;
  placesAt?(offset: number): SourcePlace[];
  /** With lines: by position. */
  placed?: Map<number, Frame>;
}

export type ProcessSpace = AddressSpace<CodeObject>;

const EMPTY_SPACE: ProcessSpace = new AddressSpace();

/** What a stack shows for a frame: `[libc.so.6]` where the function is not known. */
export const frameLabel = ({ name, object }: Pick<Frame, "name" | "object">): string =>
  name ?? (object.startsWith("[") ? object : `[${basename(object)}]`);

/** Follows the mappings of processes, and names addresses by those of the moment. */
export class Symbolizer {
  /** The files that had samples but gave no names. */
  readonly problems = new Map<string, "changed" | "unreadable">();
  private readonly spaces = new Map<number, ProcessSpace>();
  private readonly files = new Map<string, CodeObject>();
  private readonly jitCode = new Map<number, CodeObject>();
  private readonly framesByFunction = new WeakMap<FunctionRange, Frame>();
  private readonly framesByLine = new Map<string, Frame>();
  private frameCount = 0;
  private readonly unknown = this.addFrame(undefined, "[unknown]", "user", 0);
  private readonly kernel: CodeObject;

  constructor(
    private readonly sources: FunctionSources,
    private readonly lines = false,
  ) {
    this.kernel = { unnamed: this.addFrame(undefined, "[kernel]", "kernel", 0), load: () => sources.kernel() };
  }

  map(mapping: MappingRecord): void {
    const start = addressOf(mapping.start);
    const end = start + addressOf(mapping.length);
    if (end <= start) return;
    const shift = addressOf(mapping.offset) - start;
    const content = this.objectOf(mapping);
    const space = this.spaceOf(mapping.pid);
    this.spaces.set(mapping.pid, content ? space.with({ start, end, shift, content }) : space.without(start, end));
  }

  fork(pid: number, parentPid: number): void {
    this.spaces.set(pid, this.spaceOf(parentPid));
  }

  /** Drops a process's mappings, after its exec or exit. */
  forget(pid: number): void {
    this.spaces.delete(pid);
    this.jitCode.delete(pid);
  }

  /** Has every process's JIT functions loaded again. */
  forgetJitCode(): void {
    this.jitCode.clear();
  }

  /** The result is a different object after every change to the process's mappings. */
  spaceOf(pid: number): ProcessSpace {
    return this.spaces.get(pid) ?? EMPTY_SPACE;
  }

  frameAt(pid: number, address: Address, inKernel: boolean): Frame {
    if (inKernel) return this.frameIn(this.kernel, address);
    const region = this.spaceOf(pid).find(address);
    const inFile = region && this.frameIn(region.content, address + region.shift);
    // A JIT compiler may write its code to a file, or copy a file's code elsewhere.
    const jit = inFile?.name === undefined ? this.frameIn(this.jitCodeOf(pid), address) : undefined;
    if (!region || !inFile || jit?.name !== undefined) return jit as Frame;
    return this.lines ? this.lineOf(inFile, region.content, address + region.shift) : inFile;
  }

  /** Where `frame`, which `frameAt` has just given for `address`, starts in the process. */
  startOf(frame: Frame, pid: number, address: Address): Address {
    return frame.start - (frame.kind === "user" ? (this.spaceOf(pid).find(address)?.shift ?? 0) : 0);
  }

  private frameIn(object: CodeObject, position: number): Frame {
    const range = (object.table ??= object.load()).find(position);
    if (!range) return object.unnamed;
    let frame = this.framesByFunction.get(range);
    if (!frame) {
      const { object: path, kind } =
        object.unnamed === this.unknown ? ({ object: "[jit]", kind: "jit" } as const) : object.unnamed;
      frame = this.addFrame(demangleSymbol(range.name), path, kind, range.start);
      this.framesByFunction.set(range, frame);
    }
    return frame;
  }

  private lineOf(frame: Frame, object: CodeObject, position: number): Frame {
    const known = (object.placed ??= new Map<number, Frame>()).get(position);
    if (known) return known;
    const places = object.placesAt?.(position) ?? [];
    const key = `${frame.id} ${JSON.stringify(places)}`;
    const line =
      places.length === 0 ? frame : (this.framesByLine.get(key) ?? { ...frame, id: this.frameCount++, places });
    this.framesByLine.set(key, line);
    object.placed.set(position, line);
    return line;
  }

  private addFrame(name: string | undefined, object: string, kind: CodeKind, start: number): Frame {
    return { id: this.frameCount++, name, object, kind, start };
  }

  private jitCodeOf(pid: number): CodeObject {
    let object = this.jitCode.get(pid);
    if (!object) this.jitCode.set(pid, (object = { unnamed: this.unknown, load: () => this.sources.jit(pid) }));
    return object;
  }

  /** Undefined for anonymous memory. */
  private objectOf(mapping: MappingRecord): CodeObject | undefined {
    const { path, build_id, stamp, start } = mapping;
    const isMemory = path.startsWith("/memfd:") && (build_id ?? stamp) === undefined;
    if (path !== VDSO && (!isFilePath(path) || isMemory)) return undefined;
    const key = `${build_id} ${stamp} ${isOwnVdso(path, addressOf(start))} ${path}`;
    let object = this.files.get(key);
    if (!object) this.files.set(key, (object = this.fileObject(mapping)));
    return object;
  }

  private fileObject(mapping: MappingRecord): CodeObject {
    const { path } = mapping;
    const isForeign = path === VDSO && !isOwnVdso(path, addressOf(mapping.start));
    const saved = isForeign ? undefined : this.sources.saved(mapping);
    let opened: { file: CodeFile | undefined } | undefined;
    const open = (): CodeFile | undefined => {
      if (path === VDSO) return this.sources.isSameBoot && !isForeign ? ownVdso() : undefined;
      const found = openRecorded(mapping);
      const file = typeof found === "string" ? undefined : found;
      if (!file?.functions() && !saved) this.problems.set(path, typeof found === "string" ? found : "unreadable");
      // This reads the lines too, so that the file need not stay open.
      if (this.lines) file?.placesAt(0);
      file?.close();
      return file;
    };
    const file = (): CodeFile | undefined => (opened ??= { file: open() }).file;
    return {
      unnamed: this.addFrame(undefined, path, "user", 0),
      load: () => ({ find: (offset) => saved?.functions.find(offset) ?? file()?.functions()?.find(offset) }),
      placesAt: (offset) => saved?.placesAt(offset) ?? file()?.placesAt(offset) ?? [],
    };
  }
}
