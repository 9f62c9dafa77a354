/**
 * The names of the frames in a key or a capture. Code with no symbol is named by its place, as in `[app+0x1a2b0]`, so
 * that different stacks stay different keys. A name does not change while this process lives, and neither does a key.
 */
import { basename } from "node:path";
import { withPlace } from "../../query/stack.ts";
import type { CodeFile } from "../addresses/code-file.ts";
import {
  FunctionTable,
  hexOf,
  type Address,
  type FunctionFinder,
  type FunctionRange,
} from "../addresses/function-table.ts";
import { PerfMap } from "../addresses/perf-map.ts";
import { VDSO } from "../../abi/linux.ts";
import { demangleSymbol } from "../demangle.ts";

/** A map is read again for an address that it lacked, but the reading takes no more than this part of the time. */
const JIT_READING_SHARE = 0.1;
const MAX_JIT_PROCESSES = 256;

const placeName = (path: string, offset: number): string =>
  `[${path === VDSO ? "vdso" : basename(path)}+0x${offset.toString(16)}]`;

/** A function with no symbol still has its unwinding rules, which tell where it starts. */
function functionAt(file: CodeFile, offset: number): FunctionRange | undefined {
  const named = file.functions()?.find(offset);
  const range = named ? undefined : file.unwindTable()?.functionAt(offset);
  return named ?? (range && { ...range, name: placeName(file.path, range.start) });
}

/** All the functions of a file, for naming its frames when it has gone. */
export function everyFunctionOf(file: CodeFile): readonly FunctionRange[] {
  const described = (file.unwindTable()?.functionStarts() ?? []).flatMap((start) => functionAt(file, start) ?? []);
  return new FunctionTable([...(file.functions()?.all() ?? []), ...described]).functions;
}

/** Names the frames in one file. */
export class FileNames {
  private readonly known = new Map<number, string[]>();
  private readonly functions: FunctionFinder | undefined;

  /** `file` is undefined if it is out of reach, and then `saved` may still have its functions. */
  constructor(
    private readonly path: string,
    private readonly file: CodeFile | undefined,
    private readonly lines: boolean,
    saved?: FunctionFinder,
  ) {
    this.functions = saved ?? (file && { find: (offset) => functionAt(file, offset) });
  }

  /** Innermost first: with lines, those of inlined calls come before the function's own. */
  at(offset: number): string[] {
    let names = this.known.get(offset);
    if (!names) this.known.set(offset, (names = this.lookUp(offset)));
    return names;
  }

  private lookUp(offset: number): string[] {
    const symbol = this.functions?.find(offset)?.name;
    const name = symbol === undefined ? placeName(this.path, offset) : demangleSymbol(symbol);
    const places = (this.lines && this.file?.placesAt(offset)) || [];
    return places.length === 0 ? [name] : places.map((place) => withPlace(place.inlined ?? name, place));
  }
}

interface JitProcess {
  map: PerfMap;
  functions: FunctionTable;
  staleAt: number;
  known: Map<Address, string>;
}

/** Names the frames in code that has no file. */
export class JitNames {
  private readonly processes = new Map<number, JitProcess>();

  /** Opens a process's map while its container is in reach. */
  meet(pid: number): JitProcess {
    let jit = this.processes.get(pid);
    if (!jit) {
      if (this.processes.size % MAX_JIT_PROCESSES === 0) this.close();
      this.processes.set(
        pid,
        (jit = { map: new PerfMap(pid), functions: new FunctionTable([]), staleAt: 0, known: new Map() }),
      );
      jit.map.find();
    }
    return jit;
  }

  at(pid: number, address: Address): string {
    const jit = this.meet(pid);
    let name = jit.known.get(address) ?? jit.functions.find(address)?.name;
    const now = performance.now();
    if (name === undefined && now >= jit.staleAt) {
      jit.functions = jit.map.read();
      jit.staleAt = now + (performance.now() - now) / JIT_READING_SHARE;
      name = jit.functions.find(address)?.name;
    }
    jit.known.set(address, (name ??= `[0x${hexOf(address)}]`));
    return name;
  }

  /** Lets go of the descriptors. A map is opened again if it is needed. */
  close(): void {
    for (const { map } of this.processes.values()) map.close();
  }
}
