import type { Caveat } from "./caveats.ts";
import type { Counter, Counters, KeyedShape, Reading, ReadRequest, RowSink } from "./counter.ts";
import type { EventInfo } from "../query/event.ts";
import type { Notifiers } from "./notifier.ts";
import type { Probe } from "../query/probe.ts";
import type { Diagnosis } from "./diagnosis.ts";
import type { Sampler } from "./sampler.ts";
import type { Workload, WorkloadEnd } from "../workload/workload.ts";
import type { RecordRequest, Recorder } from "./recording.ts";
import type { Cleanup } from "../common/cleanup.ts";
import type { Query } from "../query/query.ts";
import type { HitStream, Observation, TraceRequest } from "./look.ts";
import type { Calibration } from "./calibration.ts";

/** In the order that `auto` tries them. */
export const backendNames = ["bpf", "lttng", "ust", "perf", "tprof", "ptrace"] as const;
export type BackendName = (typeof backendNames)[number];
export type BackendChoice = BackendName | "auto";

export interface CountRequest {
  shape: KeyedShape;
  /** With a workload, its scope is empty: the workload's tree takes that place. */
  query: Query;
  /** Whether readings will be by CPU. */
  perCpu: boolean;
}

/** A count that lasts as long as one command of hitctl's, and leaves nothing behind. */
export interface Measurement {
  /** Lets the workload run, and waits for its end. */
  run(): Promise<WorkloadEnd>;
  read(request: ReadRequest, sink?: RowSink): Reading;
  close(): void | Promise<void>;
}

/** What a back end does to the counted processes, besides running its probes in their time. */
export interface Intrusion {
  backend: BackendName;
  stops: boolean;
  touchesMemory: boolean;
}

/** A count beside that of another back end, whose request has been checked. */
export interface Companion {
  /** Counts a process that waits before its execve, from then on, with all its descendants. */
  follow(pid: number): Pick<Measurement, "read"> & { close(): void };
  /** What the other back end has added to these counts. */
  caveatsUnder(intrusion: Intrusion): Caveat[];
}

export interface ListOptions {
  /** The directory that relative paths start from. */
  directory: string;
  /** The program whose `ust:` tracepoints are wanted. */
  binary?: string;
  /** The command that is going to be counted, as in a `Query`. */
  program?: string;
  /** The processes that are going to be counted, as in a `Query`. */
  scope?: Query["scope"];
}

export interface BackendContext {
  /** This back end's own private directory under the state directory, made and checked on first call. */
  ownDirectory(): string;
  /** One line for the user, on stderr. In the holder it goes to the log that `holder status` shows. */
  notice(message: string): void;
  /** The record of a counter that an object names. */
  counterNamed(name: string): Promise<Counter>;
}

/** Each src/backends/NAME/index.ts exports `createBackend(context): Backend`, which does no work of its own. */
export interface Backend {
  /** Changes nothing on the machine. An error that it throws becomes a `failedDiagnosis`. */
  diagnose(): Promise<Diagnosis>;
  /** Throws a declining error if named objects cannot work here. Asked before a holder is started for them. */
  ensureAvailable?(): Promise<void>;
  /** The events that `probe` matches; none is not an error. */
  list(probe: Probe, options: ListOptions): Promise<EventInfo[]>;
  /** Gets ready to count. Only this step may decline; none of the workload has run when it returns. */
  open?(request: CountRequest, workload: Workload): Promise<Measurement>;
  /** Refuses what it cannot count beside another back end, and changes nothing. */
  join?(request: CountRequest): Promise<Companion>;
  /** Begins to count in the query's scope. */
  observe?(request: CountRequest): Promise<Observation>;
  /** Begins to queue the hits of the workload, none of which has run when it returns, or else of the query's scope. */
  trace?(request: TraceRequest, workload?: Workload): Promise<HitStream>;
  /** `query` is the request's probes and filter, parsed. Whatever this sets up is undone when `cleanup` closes. */
  record?: (request: RecordRequest, query: Query, cleanup: Cleanup) => Recorder;
  /** The mean cost of one hit, without and with a probe. */
  calibrate?(hits: number): Promise<Calibration[]>;
  counters?: Counters;
  notifiers?: Notifiers;
  sampler?: Sampler;
  /** In the holder: what would be lost if it ended now, such as "counter io". */
  holding?(): string[];
  /** In the holder: flush and let go of everything, because it is about to end. */
  shutDown?(): Promise<void>;
}

/** What keeps named objects, and so may be reached through the holder. */
export type BackendStores = Pick<Backend, "counters" | "notifiers" | "sampler">;
