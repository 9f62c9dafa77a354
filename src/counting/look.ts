/** What a back end offers the commands that look at a target once. None of it outlives this process. */
import type { Query } from "../query/query.ts";
import type { Value } from "../query/value.ts";
import type { WorkloadEnd } from "../workload/workload.ts";
import type { Reading, ReadRequest, RowSink } from "./counter.ts";
import type { Batch, NotifierStatus } from "./notifier.ts";

/** It has begun by the time that the back end returns it. */
interface Look {
  /** No later hit counts. */
  stop(): Promise<void>;
  /** The processes that the scope's pids cover now, where the back end knows. */
  members?: () => number[];
  close(): Promise<void>;
}

export interface Observation extends Look {
  /** Everything since the start. */
  read(request: ReadRequest, sink?: RowSink): Promise<Reading>;
}

export interface TraceRequest {
  /** With a workload, its scope is empty. */
  query: Query;
  /** In bytes; the back end's default when left out. */
  bufferSize?: number;
}

export interface TracedHit {
  /** The same array for every hit of an event. */
  names: readonly string[];
  values: Value[];
}

export interface HitColumns {
  /** What every hit has. */
  captures: readonly string[];
  /** Whether some hits have more. */
  varies: boolean;
}

/** Its methods are those of `Notifiers`. */
export interface HitStream extends Look, HitColumns {
  /** With a workload: lets it run, and waits for its end. */
  run?: () => Promise<WorkloadEnd>;
  peek(limit: number, waitMs: number): Promise<Batch<TracedHit>>;
  acknowledge(count: number): Promise<void>;
  status(): Promise<NotifierStatus>;
}

/** The columns of a stream whose events have these lists of names, which all begin with `fixed`. */
export function sharedNames(fixed: readonly string[], lists: readonly (readonly string[])[]): HitColumns {
  const [first = fixed, ...others] = lists;
  const varies = others.some((names) => names.length !== first.length || !names.every((name) => first.includes(name)));
  return { captures: varies ? fixed : first, varies };
}
