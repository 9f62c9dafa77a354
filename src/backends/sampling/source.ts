/** What the `perf` and `tprof` back ends each supply, for one profiler to be built on both. */
import type { Caveat } from "../../counting/caveats.ts";
import { HitctlError } from "../../common/errors.ts";
import type { CpuCounts, ProfileEvent, ProfileRequest, SamplerInfo, Statistics } from "../../counting/sampler.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { plural } from "../../common/text.ts";
import type { Address } from "../../symbols/addresses/function-table.ts";
import type { Mapping } from "../../symbols/addresses/mapped-file.ts";

/** A change to what a process's addresses mean. A new or ended thread is none. */
export type ProcessChange =
  | { kind: "fork"; pid: number; parent: number }
  | { kind: "exec" | "exit"; pid: number }
  | { kind: "name"; pid: number; name: Buffer }
  | ({ kind: "map" } & Mapping);

export interface UserStack {
  /** Where the thread stands, then the return addresses that its frame pointers lead to. */
  chain: Address[];
  /** By their places; undefined unless it is a 64-bit thread. */
  registers: Float64Array | undefined;
  /** From the stack pointer up. It can be read only until `add` returns. */
  copy: DataView;
}

export interface Stack {
  /** For a sample in the kernel: its own address, then its callers there. */
  kernel: Address[];
  user: UserStack;
}

/** Takes samples and changes in the order they happened. No method throws: a failure ends the profile. */
export interface SampleReceiver {
  /** Whole records in NetBSD's format; with stacks, one for each. The bytes must stay as they are until `flush`. */
  add(records: Buffer, stacks?: readonly Stack[]): void;
  note(change: ProcessChange): void;
  /** Hears of a mapping as soon as the source does, which may be well before `note`. */
  expect(mapping: Mapping): void;
  /** Ends a batch. */
  flush(): void;
  fail(error: unknown): void;
}

/** Configured counters. */
export interface SampleSource {
  readonly info: SamplerInfo;
  readonly events: ProfileEvent[];
  start(mask: number): void;
  stop(mask: number): void;
  /** From now on, hands samples over as they come. */
  drainInto(receiver: SampleReceiver): void;
  /** Hands over the samples that are waiting, without delay. */
  catchUp(): void;
  /** After the last counter has stopped: hands over the rest. */
  finish(): Promise<void>;
  /** `sample` includes those that the receiver then failed to store, but not the `filtered`. */
  measure(): { statistics: Statistics; filtered: bigint; counts: CpuCounts[]; caveats: Caveat[] };
  close(): void;
}

export interface SampleDriver {
  info(): SamplerInfo;
  open(request: ProfileRequest): SampleSource;
}

export const unknownEvent = (name: string, known: string[]): HitctlError =>
  new HitctlError("NO_SUCH_PROBE", `there is no event '${name}' on this machine`, {
    hint: `${didYouMean(nearNames(name, known))}hitctl tprof list shows what there is`,
  });

export function checkCounterCount(request: ProfileRequest, { counters }: SamplerInfo): void {
  if (request.events.length <= counters) return;
  const message = `${request.events.length} events were given, but there ${counters === 1 ? "is" : "are"} only`;
  throw new HitctlError("LIMIT_EXCEEDED", `${message} ${plural(counters, "counter")}`, {
    hint: "take several profiles, with fewer -e each",
  });
}

export const noSuchProcess = (pid: number): HitctlError =>
  new HitctlError("NO_SUCH_PROCESS", `there is no process ${pid}`, { hint: "check the id with ps" });
