import type { Scope, Target } from "../query/scope.ts";
import type { Caveat } from "./caveats.ts";

export type SamplingBackend = "perf" | "tprof";

/** A sample names its counter in a field that NetBSD's tools read up to this. */
export const MAX_COUNTERS = 32;

/** Bit n of a mask stands for counter n, which is the (n+1)th event. */
export const ALL_COUNTERS = 0xffffffff;

export interface Modes {
  user: boolean;
  kernel: boolean;
}

/** A parsed `name[:uk][,scale]`. */
export interface EventSpec {
  /** The back end's default event when left out. */
  name?: string;
  /** When left out: both, as far as permissions allow; but kernel only for NetBSD's default event. */
  modes?: Modes;
  /** `factor` multiplies the default period, in 32.32 fixed point; it may stand for so many `hertz`. `period` is the events per sample. */
  rate?: { factor: bigint; hertz?: number } | { period: bigint };
}

/**
 * "command" is the next command that this process's main thread starts, with all its descendants. A scope of just one
 * pid is a "process", which the holder of any release knows.
 */
export type ProfileTarget =
  { kind: "system" } | { kind: "process"; pid: number } | { kind: "scope"; scope: Scope } | { kind: "command" };

/** With "none" the counters only count. With "live" the samples wait in memory for `takeSamples`. */
export type ProfileOutput = { kind: "none" } | { kind: "live" } | { kind: "file"; path: string; mode: number };

export interface ProfileRequest {
  /** At least one. */
  events: EventSpec[];
  /** The counters to start. */
  mask: number;
  target: ProfileTarget;
  /** What a process or scope named when it was given. */
  named?: Target;
  output: ProfileOutput;
  stacks: boolean;
  /** In bytes, for each CPU; the back end's default when left out. */
  bufferSize?: number;
  /** How many bytes of its user stack each sample copies; left out, as many as the rate and the buffer allow. */
  stackSize?: number;
}

/** The six statistics of NetBSD's driver, under its names and in its order. */
export const statisticNames = ["sample", "overflow", "buf", "emptybuf", "dropbuf", "dropbuf_sample"] as const;
export type Statistics = Record<(typeof statisticNames)[number], bigint>;

/** An event as it was configured. */
export interface ProfileEvent extends Modes {
  name: string;
  /** Events per sample; null if it only counts, or the driver picks the period. */
  period: bigint | null;
}

export interface CpuCounts {
  cpu: number;
  /** One total for each event. */
  values: bigint[];
}

export interface ProfileStatus {
  /** In milliseconds since 1970. */
  startedAt: number;
  /** The absolute path of the sample file, if there is one. */
  file: string | null;
  /** 0 once the profile has ended. */
  runningMask: number;
  events: ProfileEvent[];
  statistics: Statistics;
  /** Samples of other processes that hitctl left out, where the driver cannot keep to the target. */
  filtered: bigint;
  /** The size of one sample in the file, in bytes. */
  recordSize: number;
  /** Empty where the kernel counted more processes than the target has. */
  counts: CpuCounts[];
  caveats: Caveat[];
  /** Why the profile ended by itself, if it did. */
  failure: string | null;
}

export interface Profile {
  backend: SamplingBackend;
  status: ProfileStatus;
}

export interface EventTable {
  title: string;
  events: string[];
}

export interface SamplerInfo {
  /** The version of the driver's ABI, where it has one. */
  version: number | null;
  /** What takes the samples, such as "Intel" or "software". */
  ident: string;
  hardware: boolean;
  counters: number;
  cpus: number;
  recordSize: number;
  defaultEvent: string;
  tables: EventTable[];
}

/** The samples since the last call that share a function, a CPU and a counter. */
export interface LiveRow {
  symbol: string;
  kernel: boolean;
  cpu: number;
  counter: number;
  samples: number;
}

export interface LiveFrame {
  rows: LiveRow[];
  /** At the same instant. */
  status: ProfileStatus;
}

/** A back end's sampling profiler, which has at most one profile. Arguments and results are plain data. */
export interface Sampler {
  info(): Promise<SamplerInfo>;
  /** `prepare`, then `commit`. If it fails, no file has changed. */
  start(request: ProfileRequest): Promise<ProfileStatus>;
  /** Starts the counters, but leaves an earlier profile in the output file alone. */
  prepare(request: ProfileRequest): Promise<ProfileStatus>;
  /** Replaces the output file, and begins to fill it. */
  commit(): Promise<void>;
  /** In place of `commit`: undoes `prepare`. */
  abandon(): Promise<void>;
  /** Starts more of the profile's counters. */
  resume(mask: number): Promise<ProfileStatus>;
  /** The status of the running profile, or else of the last that `start` began in this state directory; null if none has. */
  status(): Promise<ProfileStatus | null>;
  /** Stopping the last counter flushes the file and releases the device. */
  stop(mask: number): Promise<ProfileStatus>;
  takeSamples(): Promise<LiveFrame>;
}

/** The sizes in bytes that a record of a sample file can have. */
export const RECORD_SIZES = [20, 24] as const;
export type RecordSize = (typeof RECORD_SIZES)[number];
