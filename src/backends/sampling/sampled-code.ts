/** Follows the code of the sampled processes, so that their stacks can be unwound and a profile can keep its names. */
import { unwindRegisters } from "../../abi/unwind-registers.ts";
import { AddressSpace } from "../../symbols/addresses/address-space.ts";
import type { CodeFile } from "../../symbols/addresses/code-file.ts";
import type { Address, FunctionRange } from "../../symbols/addresses/function-table.ts";
import { mappingRecord, openRecorded, type Mapping, type MappingRecord } from "../../symbols/addresses/mapped-file.ts";
import { PerfMap } from "../../symbols/addresses/perf-map.ts";
import { ProcessCode, type CodeSpace, type MappedCode } from "../../symbols/addresses/process-code.ts";
import type { SourcePlace } from "../../symbols/dwarf/source-lines.ts";
import { readStat } from "../../sys/proc.ts";
import { unwindCopy } from "./copied-stack.ts";
import type { UserStack } from "./source.ts";

/** Files that no process maps any more are closed this often, or sooner once so many have been opened. */
const [SWEEP_MS, SWEEP_FILES] = [30_000, 256];
/** A JIT compiler's map is looked for this often, until it is there. */
const JIT_SEARCH_MS = 200;

const NO_CODE: CodeSpace = new AddressSpace();

/** What a profile needs of one file. */
export interface NamesUsed {
  record: MappingRecord;
  functions: Set<FunctionRange>;
  /** By offset in the file. */
  places: Map<number, SourcePlace[]>;
}

interface Use {
  offsets: Set<number>;
  functions: Set<FunctionRange>;
}

export class SampledCode {
  private readonly layout = unwindRegisters();
  private readonly code = new ProcessCode(this.layout);
  private readonly spaces = new Map<number, CodeSpace>();
  private readonly uses = new Map<MappedCode, Use>();
  private readonly jitMaps = new Map<number, { map: PerfMap; searchAt: number }>();
  private sweep = { at: Date.now() + SWEEP_MS, openings: SWEEP_FILES };

  /** Opens the file while it is in reach, though the mapping's turn among the samples has yet to come. */
  expect(mapping: Mapping): void {
    this.code.codeOf(mapping);
  }

  map(mapping: Mapping): MappingRecord {
    const region = this.code.regionOf(mapping);
    this.spaces.set(mapping.pid, this.spaceOf(mapping.pid).with(region));
    const { build_id, stamp } = region.content.record;
    return mappingRecord(mapping, { build_id, stamp });
  }

  fork(pid: number, parent: number): void {
    this.spaces.set(pid, this.spaceOf(parent));
  }

  exec(pid: number): void {
    this.spaces.delete(pid);
  }

  unwind(pid: number, stack: UserStack): ReturnType<typeof unwindCopy> {
    const space = this.spaceOf(pid);
    return unwindCopy(stack, this.layout, (address) => this.code.ruleAt(space, address));
  }

  /** Notes that the profile needs the names of these addresses. */
  use(pid: number, addresses: readonly Address[]): void {
    const space = this.spaceOf(pid);
    for (const address of addresses) {
      const region = space.find(address);
      if (!region || region.content.isJit) this.findJitMap(pid);
      else this.useOf(region.content).offsets.add(address + region.shift);
    }
  }

  /** A file that is held open cannot be unmounted, and keeps its room on the disk when it is deleted. */
  closeUnused(): void {
    if (Date.now() < this.sweep.at && this.code.openings < this.sweep.openings) return;
    this.sweep = { at: Date.now() + SWEEP_MS, openings: this.code.openings + SWEEP_FILES };
    const running = [...this.spaces].flatMap(([pid, space]) => (readStat(pid) ? space : []));
    this.code.release(running, (code) => this.findFunctions(code));
  }

  /** Lines take long to read, so they wait until now, when no sample can be lost meanwhile. */
  *names(): Generator<NamesUsed> {
    for (const [code, { offsets, functions }] of this.uses) {
      const reopened = code.file ?? openRecorded(code.record);
      const file: CodeFile | undefined = (code.file = typeof reopened === "string" ? undefined : reopened);
      this.findFunctions(code);
      const places = [...offsets].map((offset): [number, SourcePlace[]] => [offset, file?.placesAt(offset) ?? []]);
      if (functions.size > 0 || file?.functions())
        yield { record: code.record, functions, places: new Map(places.filter(([, { length }]) => length > 0)) };
      file?.close();
      code.file = undefined;
    }
  }

  jitFunctions(pid: number): readonly FunctionRange[] {
    const map = this.jitMaps.get(pid)?.map ?? new PerfMap(pid);
    const { functions } = map.read();
    map.close();
    return functions;
  }

  close(): void {
    this.code.release([]);
    for (const { map } of this.jitMaps.values()) map.close();
  }

  private spaceOf(pid: number): CodeSpace {
    return this.spaces.get(pid) ?? NO_CODE;
  }

  private useOf(code: MappedCode): Use {
    let use = this.uses.get(code);
    if (!use) this.uses.set(code, (use = { offsets: new Set(), functions: new Set() }));
    return use;
  }

  private findFunctions(code: MappedCode): void {
    const use = this.uses.get(code);
    for (const offset of use?.offsets ?? []) {
      const found = code.file?.functions()?.find(offset);
      if (found) use?.functions.add(found);
    }
  }

  private findJitMap(pid: number): void {
    const jit = this.jitMaps.get(pid) ?? { map: new PerfMap(pid), searchAt: 0 };
    if (jit.searchAt === Infinity || Date.now() < jit.searchAt) return;
    jit.searchAt = jit.map.find() ? Infinity : Date.now() + JIT_SEARCH_MS;
    this.jitMaps.set(pid, jit);
  }
}
