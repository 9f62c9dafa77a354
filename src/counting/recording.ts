import type { Caveat } from "./caveats.ts";
import type { EventRule } from "./counter.ts";
import { HitctlError } from "../common/errors.ts";
import { contextNamed } from "../query/expression/names.ts";
import { parseInteger, parseSize, sizeText } from "../common/quantities.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import { knownEvents, splitEvents, type PerfEvent } from "../abi/perf-event-names.ts";
import { eventNamed } from "./pmu-events.ts";

const taskContexts = ["pid", "tid", "ppid", "vpid", "vtid", "vppid", "comm", "prio", "nice"] as const;
export type TaskContext = (typeof taskContexts)[number];

/** A value that is recorded with every event. */
export type RecordContext = { kind: TaskContext } | ({ kind: "perf" } & PerfEvent);

/** The buffers of each CPU. */
export interface Buffers {
  size: number;
  count: number;
}

export const defaultBuffers: Buffers = { size: 2 ** 20, count: 4 };
const MAX_BYTES_PER_CPU = 2 ** 30;

export interface RecordRequest extends Pick<EventRule, "probes" | "directory" | "filter"> {
  contexts: RecordContext[];
  buffers: Buffers;
  output: string;
}

export interface StreamSummary {
  cpu: number;
  bytes: number;
  discarded: bigint;
}

export interface RecordSummary {
  /** Of all files, the metadata included. */
  bytes: number;
  discarded: bigint;
  streams: StreamSummary[];
  caveats: Caveat[];
}

/** A recording under way. */
export interface Recording {
  /** Resolves if it has ended by itself, because the trace could not be written. */
  failed: Promise<void>;
  /** Throws if the trace could not be written; what was written until then still opens. */
  stop(): RecordSummary;
}

/** Ready to record. Whatever the tracer refuses has been refused by now, and nothing has been written. */
export interface Recorder {
  start(scope: EventRule["scope"]): Recording;
}

function perfCounterNamed(text: string): PerfEvent {
  const event = eventNamed(text);
  if (event?.byCpu || event?.config1 || event?.config2) {
    throw new HitctlError("UNSUPPORTED", `a recording takes one event number for all CPUs, and ${text} needs more`, {
      hint: "use a generic event such as perf:cycles, or count this one with hitctl run",
    });
  }
  if (event) return event;
  const names = knownEvents().map(({ name }) => name);
  const near = nearNames(text, names).map((name) => `perf:${name}`);
  throw new HitctlError("USAGE", `there is no perf counter '${text}'`, {
    hint: `${didYouMean(near)}hitctl list 'perf:*' shows what there is`,
  });
}

function parseContext(text: string): RecordContext {
  if (text.startsWith("perf:")) return { kind: "perf", ...perfCounterNamed(text.slice("perf:".length)) };
  const name = contextNamed(text);
  const kind = taskContexts.find((known) => known === name);
  if (kind) return { kind };
  const advice = name === "cpu" ? "every event has cpu_id already; " : didYouMean(nearNames(text, taskContexts));
  throw new HitctlError("USAGE", `'${text}' is not a context that can be recorded`, {
    hint: `${advice}the contexts are ${taskContexts.join(", ")} and perf:NAME`,
  });
}

export const parseContexts = (list: string): RecordContext[] =>
  splitEvents(list).map((text) => parseContext(text.trim()));

function powerOfTwo(value: number, what: string, spell: (value: number) => string): number {
  const below = 2 ** Math.floor(Math.log2(value));
  if (below === value) return value;
  throw new HitctlError("USAGE", `${what} must be a power of two`, {
    hint: `use ${spell(below)} or ${spell(below * 2)}`,
  });
}

export const parseBufferSize = (text: string, what: string): number =>
  powerOfTwo(parseSize(text, what, { min: 4096, max: MAX_BYTES_PER_CPU / 2 }), what, (size) => `${size / 1024}k`);

export const parseBufferCount = (text: string, what: string): number =>
  powerOfTwo(parseInteger(text, what, { min: 2, max: 4096 }), what, String);

export function checkBuffers({ size, count }: Buffers): void {
  if (size * count <= MAX_BYTES_PER_CPU) return;
  const message = `${count} buffers of ${sizeText(size)} are more than ${sizeText(MAX_BYTES_PER_CPU)} for each CPU`;
  throw new HitctlError("LIMIT_EXCEEDED", message, { hint: "lower --buffer-size or --buffer-count" });
}
