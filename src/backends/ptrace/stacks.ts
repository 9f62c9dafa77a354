/** The stack of a thread that is stopped at a hit. */
import { unwindRegisters, type UnwindRegisters } from "../../abi/unwind-registers.ts";
import { TRUNCATED, type Stack } from "../../query/stack.ts";
import { listOf } from "../../common/text.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { AddressSpace } from "../../symbols/addresses/address-space.ts";
import { ProcessCode, runningMappings, type CodeSpace, type MappedCode } from "../../symbols/addresses/process-code.ts";
import { FileNames, JitNames } from "../../symbols/stacks/frame-names.ts";
import { addressAt, unwind, type StoppedThread } from "../../symbols/unwind/unwinder.ts";
import { readMemory, readRegisters } from "../../sys/child/ptrace.ts";
import type { HitStacks, StoppedHit } from "./hit.ts";

const PAGE_BYTES = 4096;
/** The spaces of threads that have ended are forgotten once there are so many, and their files closed. */
const MAX_SPACES = 64;

/** Reads a page when it is first needed. */
function memoryOf(tid: number): StoppedThread["word"] {
  const pages = new Map<number, DataView>();
  return (address) => {
    const at = address % PAGE_BYTES;
    if (!(address > 0)) return undefined;
    let page = pages.get(address - at);
    if (!page) {
      const { buffer, byteOffset, length } = readMemory(tid, BigInt(address - at), PAGE_BYTES);
      pages.set(address - at, (page = new DataView(buffer, byteOffset, length)));
    }
    return at + 8 <= page.byteLength ? addressAt(page, at) : undefined;
  };
}

export class TracedStacks implements HitStacks {
  private readonly layout = unwindRegisters() as UnwindRegisters;
  private readonly code = new ProcessCode(this.layout);
  /** By the object that the hits of one thread share. */
  private readonly spaces = new Map<object, CodeSpace>();
  private readonly names = new WeakMap<object, FileNames>();
  private readonly jit = new JitNames();
  private readonly unreached = new Set<string>();
  private spacesRead = 0;

  constructor(private readonly lines: boolean) {}

  forgetMappings(): void {
    this.spaces.clear();
  }

  stack(hit: StoppedHit): Stack {
    const space = this.spaceOf(hit);
    const { frames, isWhole } = this.walk(hit, space);
    const names = frames.slice(Number(hit.place === "leaving")).flatMap((frame) => this.namesAt(hit, space, frame));
    return isWhole ? names : [...names, TRUNCATED];
  }

  caller(hit: StoppedHit): string {
    const space = this.spaceOf(hit);
    if (hit.place !== "syscall") {
      let wanted = hit.place === "left" ? 1 : 2;
      const { frames } = this.walk(hit, space, () => --wanted === 0);
      return (wanted === 0 ? this.namesAt(hit, space, frames.at(-1) ?? 0)[0] : undefined) ?? TRUNCATED;
    }
    const isOutside = (frame: number): boolean => {
      const region = space.find(frame);
      return region !== undefined && frame + region.shift < (region.content.file?.libraryStart() ?? Infinity);
    };
    const { frames, isWhole } = this.walk(hit, space, isOutside);
    const frame = isWhole ? (frames.find(isOutside) ?? frames[0]) : undefined;
    return (frame === undefined ? undefined : this.namesAt(hit, space, frame)[0]) ?? TRUNCATED;
  }

  caveats(): Caveat[] {
    const message = `some frames lack names, as hitctl could not open ${listOf(this.unreached)}`;
    return this.unreached.size > 0 ? [{ code: "symbols_unknown", message }] : [];
  }

  close(): void {
    this.code.release([]);
    this.jit.close();
  }

  private walk(
    { tid, place }: StoppedHit,
    space: CodeSpace,
    isEnough?: (frame: number) => boolean,
  ): { frames: number[]; isWhole: boolean } {
    const { layout } = this;
    const saved = readRegisters(tid);
    // A 32-bit thread has fewer.
    if (saved.byteLength < layout.count * 8) return { frames: [], isWhole: false };
    const registers = Float64Array.from({ length: layout.count }, (_, i) => addressAt(saved, i * 8));
    // A return address is past its call, which may be the last instruction of a line.
    if (place === "left") registers[layout.pc] = (registers[layout.pc] ?? 0) - 1;
    const thread = { registers, word: memoryOf(tid), ruleAt: (at: number) => this.code.ruleAt(space, at) };
    const { frames, end } = unwind(thread, layout, isEnough);
    return { frames, isWhole: end === "root" };
  }

  private spaceOf({ tid, known }: StoppedHit): CodeSpace {
    let space = this.spaces.get(known);
    if (space) return space;
    const regions = runningMappings(tid).map((mapping) => this.code.regionOf(mapping));
    space = new AddressSpace(regions.sort((a, b) => a.start - b.start));
    if (++this.spacesRead % MAX_SPACES === 0) {
      this.spaces.clear();
      this.code.release([space]);
    }
    this.spaces.set(known, space);
    return space;
  }

  private namesAt(hit: StoppedHit, space: CodeSpace, frame: number): string[] {
    const region = space.find(frame);
    if (!region || region.content.isJit) return [this.jit.at(Number(hit.context("pid")), frame)];
    return this.namesIn(region.content).at(frame + region.shift);
  }

  private namesIn(code: MappedCode): FileNames {
    const { file, record } = code;
    let names = this.names.get(file ?? code);
    if (!names) this.names.set(file ?? code, (names = new FileNames(record.path, file, this.lines)));
    if (!file) this.unreached.add(record.path);
    return names;
  }
}
