import { writeSync } from "node:fs";
import type { Caveat } from "../../counting/caveats.ts";
import type { ProfileEvent, RecordSize, Statistics, SamplingBackend } from "../../counting/sampler.ts";
import { textFromBytes } from "../../common/text.ts";
import { hexOf, toAddress, type Address, type FunctionRange } from "../../symbols/addresses/function-table.ts";
import { runningKernelFunctions } from "../../symbols/addresses/kernel-functions.ts";
import { MAX_STACK_DEPTH, METADATA_VERSION, STACK_IDS, type MetadataRecord } from "./metadata-format.ts";
import { readPerfMap } from "../../symbols/addresses/perf-map.ts";
import type { ProcessChange } from "./source.ts";
import { mappingRecord } from "../../symbols/addresses/mapped-file.ts";
import { bootId } from "../../sys/kernel/boot.ts";

export interface ProfileDescription {
  backend: SamplingBackend;
  recordSize: number;
  stacks: boolean;
  events: readonly ProfileEvent[];
}

const SAMPLES_PER_RECORD = 65536;
const FUNCTIONS_PER_RECORD = 256;

/** Writes the file beside the samples. Only `flush` and `finish` touch the descriptor, which stays the caller's. */
export class MetadataWriter {
  private lines: string[] = [];
  private unwritten = Buffer.alloc(0);
  private batch: { count: number; first: bigint; stacks: number[] } | undefined;
  private total = 0;
  private readonly stackIds = new Map<string, number>();
  private readonly kernelAddresses = new Set<Address>();
  private readonly sampledPids = new Set<number>();

  constructor(
    private readonly fd: number,
    private readonly description: ProfileDescription,
  ) {
    const { backend, recordSize, stacks } = description;
    const events = description.events.map(({ name, user, kernel, period }) => ({
      name,
      user,
      kernel,
      period: period?.toString() ?? null,
    }));
    this.add({
      type: "hitctl-profile",
      version: METADATA_VERSION,
      backend,
      record_size: recordSize as RecordSize,
      stacks,
      boot_id: bootId() ?? null,
      events,
    });
  }

  note(change: ProcessChange): void {
    const { kind, pid } = change;
    if (kind === "exit") return;
    this.endBatch();
    if (kind === "map") this.add(mappingRecord(change));
    else if (kind === "fork") this.add({ type: "fork", pid, parent: change.parent });
    else if (kind === "name") this.add({ type: "comm", pid, tid: pid, name: textFromBytes(change.name) });
    else this.add({ type: "exec", pid });
  }

  /**
   * Once for each record of the sample file, in order. `frames` is its pc, then any callers; the first `kernelFrames`
   * of them are kernel addresses.
   */
  sample(pid: number, frames: BigUint64Array, kernelFrames: number): void {
    const pc = frames[0] ?? 0n;
    if (kernelFrames > 0) this.kernelAddresses.add(toAddress(pc));
    this.sampledPids.add(pid);
    const stack = this.description.stacks
      ? this.stackId(frames.subarray(1, MAX_STACK_DEPTH), kernelFrames - 1)
      : undefined;
    this.batch ??= { count: 0, first: pc, stacks: [] };
    if (stack !== undefined) this.batch.stacks.push(stack);
    this.total++;
    if (++this.batch.count === SAMPLES_PER_RECORD) this.endBatch();
  }

  /** After a failure such as ENOSPC, a later call carries on at the very byte. */
  flush(): void {
    this.endBatch();
    if (this.lines.length > 0) this.unwritten = Buffer.concat([this.unwritten, Buffer.from(this.lines.join(""))]);
    this.lines = [];
    while (this.unwritten.length > 0) this.unwritten = this.unwritten.subarray(writeSync(this.fd, this.unwritten));
  }

  /** Saves the names that will not outlast a restart: the kernel's and JIT code's. */
  finish({ statistics, caveats }: { statistics: Statistics; caveats: readonly Caveat[] }): void {
    this.endBatch();
    if (this.kernelAddresses.size > 0) {
      const kernel = runningKernelFunctions(this.description.backend);
      const found = new Set([...this.kernelAddresses].flatMap((address) => kernel.find(address) ?? []));
      this.addFunctions(null, [...found]);
    }
    for (const pid of this.sampledPids) this.addFunctions(pid, readPerfMap(pid).functions);
    const figures = Object.fromEntries(Object.entries(statistics).map(([name, value]) => [name, value.toString()]));
    this.add({ type: "end", samples: this.total, statistics: figures, caveats: [...caveats] });
    this.flush();
  }

  private stackId(callers: BigUint64Array, kernelCallers: number): number {
    const kernel = Math.max(0, Math.min(kernelCallers, callers.length));
    const key = `${kernel} ${Buffer.from(callers.buffer, callers.byteOffset, callers.byteLength).toString("latin1")}`;
    const known = this.stackIds.get(key);
    if (known !== undefined) return known;
    if (this.stackIds.size === STACK_IDS) {
      // Samples that use the old meanings must come before the new ones.
      this.endBatch();
      this.stackIds.clear();
    }
    const id = this.stackIds.size;
    this.stackIds.set(key, id);
    for (const caller of callers.subarray(0, kernel)) this.kernelAddresses.add(toAddress(caller) - 1);
    this.add({ type: "stack", id, kernel, callers: Array.from(callers, (caller) => caller.toString(16)) });
    return id;
  }

  private addFunctions(pid: number | null, functions: readonly FunctionRange[]): void {
    for (let at = 0; at < functions.length; at += FUNCTIONS_PER_RECORD) {
      const some = functions.slice(at, at + FUNCTIONS_PER_RECORD);
      this.add({ type: "symbols", pid, functions: some.map(({ start, size, name }) => [hexOf(start), size, name]) });
    }
  }

  private endBatch(): void {
    if (!this.batch) return;
    const { count, first, stacks } = this.batch;
    this.batch = undefined;
    this.add({ type: "samples", count, first: first.toString(16), ...(this.description.stacks && { stacks }) });
  }

  private add(record: MetadataRecord): void {
    this.lines.push(`${JSON.stringify(record)}\n`);
  }
}
