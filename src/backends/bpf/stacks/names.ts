/** From a stack's id to the names of its frames. */
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import type { Cleanup } from "../../../common/cleanup.ts";
import { withoutFailing } from "../../../common/cache.ts";
import { listOf } from "../../../common/text.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { KERNEL_CALLER, NO_TABLE_YET, TRUNCATED, withoutRoom, type Stack } from "../../../query/stack.ts";
import type { CodeFile } from "../../../symbols/addresses/code-file.ts";
import {
  FunctionTable,
  hexOf,
  joinAddress,
  type FunctionFinder,
  type FunctionRange,
} from "../../../symbols/addresses/function-table.ts";
import { runningKernelFunctions } from "../../../symbols/addresses/kernel-functions.ts";
import { everyFunctionOf, FileNames, JitNames } from "../../../symbols/stacks/frame-names.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";
import { MAX_WORDS } from "./area.ts";
import type { StackFiles } from "./files.ts";
import { chunk, FrameKind, KIND_SHIFT, Mark, StackId, type StackMaps } from "./maps.ts";

/** The kernel's frames between a hit and its program, which are no part of what was asked. */
const OF_THE_PROBE =
  /^(?:bpf_(?:prog_|trace_run|trampoline|get_stack)|__bpf_(?:trace_|get_stack)|__traceiter_|perf_trace_|\w*(?:kretprobe|rethook)_trampoline)/;
const MAX_PROBE_FRAMES = 8;

const CHUNK_HALVES = chunk.size / Uint32Array.BYTES_PER_ELEMENT;

interface SavedNames {
  path: string;
  functions: readonly FunctionRange[];
}

/** A named object outlasts the files that it has seen, so it keeps their functions. On a full disk it does without. */
export function saveNames(directory: string, id: number, file: CodeFile): void {
  if (!file.isElf) return;
  const saved: SavedNames = { path: file.path, functions: everyFunctionOf(file) };
  withoutFailing(() => {
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    writeFileSync(`${directory}/next`, JSON.stringify(saved), { mode: 0o600 });
    renameSync(`${directory}/next`, `${directory}/${id}.json`);
  });
}

function savedNames(directory: string, id: number): { path: string; functions: FunctionTable } | undefined {
  return withoutFailing(() => {
    const { path, functions } = JSON.parse(readFileSync(`${directory}/${id}.json`, "utf8")) as SavedNames;
    return { path, functions: new FunctionTable(functions) };
  });
}

export class StackNames {
  private readonly chunks: Uint32Array;
  private readonly stacks = new Map<number, Stack>();
  private readonly fileNames = new Map<number, FileNames>();
  private readonly jit: JitNames;
  private kernel: FunctionFinder | undefined;
  /** The paths of the files that were out of reach when their names were needed. */
  private readonly unreached = new Set<string>();

  constructor(
    maps: StackMaps,
    private readonly files: StackFiles,
    private readonly options: { lines: boolean; namesDirectory?: string },
    cleanup: Cleanup,
  ) {
    const memory = cleanup.own(new MemoryMap(maps.chunks.fd, maps.slots * chunk.size, { writable: false }));
    this.chunks = new Uint32Array(memory.memory);
    this.jit = cleanup.own(new JitNames());
  }

  stack(id: number): Stack {
    if (id === StackId.NO_ROOM) return withoutRoom("ustack") as Stack;
    let stack = this.stacks.get(id);
    if (!stack) this.stacks.set(id, (stack = id === StackId.UNREADABLE ? [TRUNCATED] : this.framesOf(id)));
    return stack;
  }

  /** `before` frames come before the caller's. */
  caller(id: number, before: number): string {
    const name = this.stack(id)[before] ?? this.stack(id).at(-1) ?? KERNEL_CALLER;
    return name === NO_TABLE_YET ? TRUNCATED : name;
  }

  caveats(): Caveat[] {
    if (this.unreached.size === 0) return [];
    const lack = this.options.lines ? "lines or names" : "names";
    return [
      {
        code: "symbols_unknown",
        message: `some frames lack ${lack}, as hitctl could not open the copy of ${listOf(this.unreached)} that ran`,
      },
    ];
  }

  /** Each word as its two halves, innermost first. */
  private *wordsOf(id: number): Generator<[low: number, high: number]> {
    const { chunks } = this;
    for (let left = MAX_WORDS; id !== StackId.EMPTY && left > 0; left--) {
      const first = (id - 1) * CHUNK_HALVES;
      for (let at = first + 2; at < first + CHUNK_HALVES; at += 2) {
        if (chunks[at + 1]) yield [chunks[at] ?? 0, chunks[at + 1] ?? 0];
      }
      id = chunks[first] ?? StackId.EMPTY;
    }
  }

  private framesOf(id: number): Stack {
    const names: string[] = [];
    let [pid, inKernel] = [0, false];
    for (const [low, high] of this.wordsOf(id)) {
      const kind = high >>> (KIND_SHIFT - 32);
      if (kind === FrameKind.FILE) names.push(...this.namesIn(high).at(low));
      else if (kind === FrameKind.PROCESS) pid = low;
      else if (kind === FrameKind.JIT) names.push(this.jit.at(pid, joinAddress(high & 0xffffff, low)));
      else if (kind === FrameKind.MARK) names.push(low === Mark.NO_TABLE_YET ? NO_TABLE_YET : TRUNCATED);
      else inKernel = names.push(this.kernelName(joinAddress(high, low) - Math.min(names.length, 1))) > 0;
    }
    return inKernel
      ? names.slice(names.slice(0, MAX_PROBE_FRAMES).findLastIndex((name) => OF_THE_PROBE.test(name)) + 1)
      : names;
  }

  private kernelName(address: number): string {
    return (this.kernel ??= runningKernelFunctions("bpf")).find(address)?.name ?? `[0x${hexOf(address)}]`;
  }

  private namesIn(id: number): FileNames {
    const known = this.fileNames.get(id);
    if (known) return known;
    const { lines, namesDirectory } = this.options;
    const wanted = this.files.isWanted(id) ? this.files.reach(id) : undefined;
    const saved = namesDirectory === undefined ? undefined : savedNames(namesDirectory, id);
    const file = wanted ?? (lines || !saved ? this.files.reach(id, saved?.path) : undefined);
    const path = saved?.path ?? this.files.pathOf(id);
    if (file ? file.hasChanged() : lines || !saved) this.unreached.add(path);
    const names = new FileNames(path, file, lines, saved?.functions);
    this.fileNames.set(id, names);
    return names;
  }
}
