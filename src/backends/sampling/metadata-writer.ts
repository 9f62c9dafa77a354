import { writeSync } from "node:fs";
import type { Caveat } from "../../counting/caveats.ts";
import type { ProfileEvent, RecordSize, Statistics, SamplingBackend } from "../../counting/sampler.ts";
import { textFromBytes } from "../../common/text.ts";
import { hexOf, type Address, type FunctionRange } from "../../symbols/addresses/function-table.ts";
import { runningKernelFunctions } from "../../symbols/addresses/kernel-functions.ts";
import { MAX_STACK_DEPTH, METADATA_VERSION, STACK_IDS } from "./metadata-format.ts";
import type { MetadataRecord, SavedFunction, SavedLine } from "./metadata-format.ts";
import { SampledCode, type NamesUsed } from "./sampled-code.ts";
import type { ProcessChange, Stack } from "./source.ts";
import type { SourcePlace } from "../../symbols/dwarf/source-lines.ts";
import { bootId } from "../../sys/kernel/boot.ts";

export interface ProfileDescription {
  backend: SamplingBackend;
  recordSize: number;
  stacks: boolean;
  events: readonly ProfileEvent[];
}

const SAMPLES_PER_RECORD = 65536;
/** Well within the longest line that a reader takes. */
const CHARACTERS_PER_RECORD = 1 << 16;

const savedFunction = ({ start, size, name }: FunctionRange): SavedFunction => [hexOf(start), size, name];
const savedPlace = ({ file, line, inlined }: SourcePlace): SavedLine[1][number] => [file, line, inlined ?? null];

function* inParts<T>(items: readonly T[]): Generator<T[]> {
  for (let first = 0, end = 0; first < items.length; first = end) {
    for (let size = 0; end < items.length && size < CHARACTERS_PER_RECORD; end++)
      size += JSON.stringify(items[end]).length;
    yield items.slice(first, end);
  }
}

/** Writes the file beside the samples. Only `flush` and `finish` touch the descriptor, which stays the caller's. */
export class MetadataWriter {
  readonly code = new SampledCode();
  private lines: string[] = [];
  private unwritten = Buffer.alloc(0);
  private batch: { count: number; first: Address; stacks: number[] } | undefined;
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
      ...(stacks && { unwound: true }),
      boot_id: bootId() ?? null,
      events,
    });
  }

  note(change: ProcessChange): void {
    const { kind, pid } = change;
    if (kind === "exit") return;
    this.endBatch();
    if (kind === "fork") this.code.fork(pid, change.parent);
    if (kind === "exec") this.code.exec(pid);
    if (kind === "map") this.add(this.code.map(change));
    else if (kind === "fork") this.add({ type: "fork", pid, parent: change.parent });
    else if (kind === "name") this.add({ type: "comm", pid, tid: pid, name: textFromBytes(change.name) });
    else this.add({ type: "exec", pid });
  }

  /** Once for each record of the sample file, in order. */
  sample(pid: number, pc: Address, inKernel: boolean, taken: Stack | undefined): void {
    const { frames, isWhole } = taken ? this.code.unwind(pid, taken.user) : { frames: [], isWhole: true };
    if (inKernel) this.kernelAddresses.add(pc);
    else frames[0] = pc;
    this.code.use(pid, frames);
    this.sampledPids.add(pid);
    // The file has return addresses, but for the place at which a thread entered the kernel.
    const user = frames.map((frame, depth) => frame + Math.min(depth, 1)).slice(Number(!inKernel));
    const stack = taken && this.stackId(inKernel ? taken.kernel.slice(1) : [], user, isWhole);
    this.batch ??= { count: 0, first: pc, stacks: [] };
    if (stack !== undefined) this.batch.stacks.push(stack);
    this.total++;
    if (++this.batch.count === SAMPLES_PER_RECORD) this.endBatch();
  }

  /** After a failure such as ENOSPC, a later call carries on at the very byte. */
  flush(): void {
    this.endBatch();
    this.code.closeUnused();
    if (this.lines.length > 0) this.unwritten = Buffer.concat([this.unwritten, Buffer.from(this.lines.join(""))]);
    this.lines = [];
    while (this.unwritten.length > 0) this.unwritten = this.unwritten.subarray(writeSync(this.fd, this.unwritten));
  }

  /** Saves the names that the samples need, so that the profile reads the same when their code has gone. */
  finish({ statistics, caveats }: { statistics: Statistics; caveats: readonly Caveat[] }): void {
    this.endBatch();
    if (this.kernelAddresses.size > 0) {
      const kernel = runningKernelFunctions(this.description.backend);
      const found = new Set([...this.kernelAddresses].flatMap((address) => kernel.find(address) ?? []));
      this.addFunctions(null, [...found]);
    }
    for (const pid of this.sampledPids) this.addFunctions(pid, this.code.jitFunctions(pid));
    for (const used of this.code.names()) this.addNames(used);
    const figures = Object.fromEntries(Object.entries(statistics).map(([name, value]) => [name, value.toString()]));
    this.add({ type: "end", samples: this.total, statistics: figures, caveats: [...caveats] });
    this.flush();
  }

  private stackId(kernel: readonly Address[], user: readonly Address[], isWhole: boolean): number {
    const words = Float64Array.from([kernel.length, Number(isWhole), ...kernel, ...user]);
    const key = Buffer.from(words.buffer).toString("latin1");
    const known = this.stackIds.get(key);
    if (known !== undefined) return known;
    if (this.stackIds.size === STACK_IDS) {
      // Samples that use the old meanings must come before the new ones.
      this.endBatch();
      this.stackIds.clear();
    }
    const id = this.stackIds.size;
    this.stackIds.set(key, id);
    for (const caller of kernel) this.kernelAddresses.add(caller - 1);
    const callers = [...kernel, ...user].slice(0, MAX_STACK_DEPTH).map(hexOf);
    this.add({ type: "stack", id, kernel: kernel.length, callers, ...(!isWhole && { truncated: true }) });
    return id;
  }

  private addFunctions(pid: number | null, functions: readonly FunctionRange[]): void {
    for (const some of inParts(functions.map(savedFunction))) this.add({ type: "symbols", pid, functions: some });
  }

  /** A file with no names gets a record too, which says that it was read. */
  private addNames({ record: { path, build_id, stamp }, functions, places }: NamesUsed): void {
    const file = { type: "names", path, build_id, stamp } as const;
    const [first = [], ...rest] = inParts([...functions].map(savedFunction));
    for (const some of [first, ...rest]) this.add({ ...file, functions: some, lines: [] });
    const lines = [...places].map(([offset, all]): SavedLine => [hexOf(offset), all.map(savedPlace)]);
    for (const some of inParts(lines)) this.add({ ...file, functions: [], lines: some });
  }

  private endBatch(): void {
    if (!this.batch) return;
    const { count, first, stacks } = this.batch;
    this.batch = undefined;
    this.add({ type: "samples", count, first: hexOf(first), ...(this.description.stacks && { stacks }) });
  }

  private add(record: MetadataRecord): void {
    this.lines.push(`${JSON.stringify(record)}\n`);
  }
}
