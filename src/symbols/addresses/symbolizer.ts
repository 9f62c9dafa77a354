import { basename } from "node:path";
import { demangle } from "../demangle.ts";
import { AddressSpace } from "./address-space.ts";
import { addressOf, FunctionTable, type Address, type FunctionFinder, type FunctionRange } from "./function-table.ts";
import { isFilePath, mappedFunctions, type MappingRecord } from "./mapped-file.ts";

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
}

export interface FunctionSources {
  kernel(): FunctionFinder;
  jit(pid: number): FunctionFinder;
  vdso(): FunctionFinder;
}

/** A file or other body of code, whose functions are loaded at its first sample. */
interface CodeObject {
  unnamed: Frame;
  load(): FunctionFinder;
  table?: FunctionFinder;
}

export type ProcessSpace = AddressSpace<CodeObject>;

const NO_FUNCTIONS = new FunctionTable([]);
const EMPTY_SPACE: ProcessSpace = new AddressSpace();

/** What a stack shows for a frame: `[libc.so.6]` where the function is not known. */
export const frameLabel = ({ name, object }: Frame): string =>
  name ?? (object.startsWith("[") ? object : `[${basename(object)}]`);

/** Follows the mappings of processes, and names addresses by those of the moment. */
export class Symbolizer {
  /** The files that had samples but gave no names. */
  readonly problems = new Map<string, "changed" | "unreadable">();
  private readonly spaces = new Map<number, ProcessSpace>();
  private readonly files = new Map<string, CodeObject>();
  private readonly jitCode = new Map<number, CodeObject>();
  private readonly framesByFunction = new WeakMap<FunctionRange, Frame>();
  private frameCount = 0;
  private readonly unknown = this.addFrame(undefined, "[unknown]", "user", 0);
  private readonly kernel: CodeObject;

  constructor(private readonly sources: FunctionSources) {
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
    if (region) return this.frameIn(region.content, address + region.shift);
    return this.frameIn(this.jitCodeOf(pid), address);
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
      const name = range.name.endsWith("@plt") ? `${demangle(range.name.slice(0, -4))}@plt` : demangle(range.name);
      frame = this.addFrame(name, path, kind, range.start);
      this.framesByFunction.set(range, frame);
    }
    return frame;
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
  private objectOf({ path, pid, build_id, stamp, start }: MappingRecord): CodeObject | undefined {
    if (path !== "[vdso]" && !isFilePath(path)) return undefined;
    // A 32-bit process has another vdso, and maps it low.
    const isOwnVdso = path === "[vdso]" && start.length > 8;
    const key = `${build_id} ${stamp} ${isOwnVdso} ${path}`;
    const load = (): FunctionFinder => {
      if (path === "[vdso]") return isOwnVdso ? this.sources.vdso() : NO_FUNCTIONS;
      const found = mappedFunctions(path, pid, { build_id, stamp });
      if (typeof found !== "string") return found;
      this.problems.set(path, found);
      return NO_FUNCTIONS;
    };
    let object = this.files.get(key);
    if (!object) this.files.set(key, (object = { unnamed: this.addFrame(undefined, path, "user", 0), load }));
    return object;
  }
}
