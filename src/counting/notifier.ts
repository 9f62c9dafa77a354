import { unpairedCaveat, unreadableCaveat, type Caveat } from "./caveats.ts";
import type { Attached, Counter, EventRule } from "./counter.ts";
import type { Value } from "../query/value.ts";
import { type Query, parseQuery } from "../query/query.ts";

/** A named notifier, as stored: plain JSON. */
export interface Notifier extends EventRule {
  /** Letters, digits and dashes; never used twice, even when a name is. */
  id: string;
  name: string;
  enabled: boolean;
  captures: string[];
  /** As in a `Query`. */
  lines?: boolean;
  /** In bytes; the back end's default when left out. */
  bufferSize?: number;
  /** The name of a one-dimension counter on the same back end. */
  errorCounter: string;
  errorIndex: number;
}

export const notifierQuery = (notifier: EventRule & Pick<Notifier, "captures" | "lines">): Query =>
  parseQuery(notifier, "capture", notifier.captures);

/** hits = delivered + queued + lost, over the notifier's whole life. */
export interface NotifierStatus {
  delivered: bigint;
  queued: bigint;
  lost: bigint;
  /** Hits that the filter could not judge. */
  unreadable: bigint;
  /** As in a `Reading`. */
  unpaired?: bigint;
  caveats: Caveat[];
}

/** The status with `more` caveats, and with that which follows from its numbers. */
export function withCaveats(status: NotifierStatus, more: readonly Caveat[]): NotifierStatus {
  const caveats = [...status.caveats, ...more];
  const isStated = caveats.some(({ code }) => code === "unreadable");
  if (status.unreadable !== 0n && !isStated) caveats.push(unreadableCaveat(status.unreadable));
  if (status.unpaired) caveats.push(unpairedCaveat(status.unpaired));
  return { ...status, caveats };
}

export interface Batch<Record = Value[]> {
  /** The oldest queued records, each with a value for every capture. */
  records: Record[];
  /** The hits lost over the notifier's whole life. */
  lost: bigint;
}

/** A back end's notifiers, under the same terms as its `Counters`. The service admits one watcher to each. */
export interface Notifiers {
  add(notifier: Notifier, errorCounter: Counter, query: Query): Promise<Attached>;
  /** Applies `notifier.enabled`. */
  setEnabled(notifier: Notifier): Promise<void>;
  status(notifier: Notifier): Promise<NotifierStatus>;
  /** Fails with IN_USE if the notifier lives on out of this process's reach, where it seems lost. */
  checkGone?(notifier: Notifier): void;
  /** The processes that the pids of its scope cover now, where the back end knows. */
  members?(notifier: Notifier): Promise<number[]>;
  remove(notifier: Notifier): Promise<void>;
  /**
   * From now on the hits of process `watcherPid` are ignored. That is its number in `pidNamespace`, the link text of
   * its /proc/self/ns/pid, which need not be the holder's. Older releases send no namespace.
   */
  beginWatch(notifier: Notifier, watcherPid: number, pidNamespace?: string): Promise<void>;
  /** Up to `limit` records, which stay queued. With none queued it waits up to `waitMs` for one. */
  peek(notifier: Notifier, limit: number, waitMs: number): Promise<Batch>;
  /** Counts the oldest `count` records as delivered and frees their room. */
  acknowledge(notifier: Notifier, count: number): Promise<void>;
  endWatch(notifier: Notifier): Promise<void>;
  /** After an interrupted change: removes every notifier that `notifiers` lacks, and applies `enabled`. */
  reconcile(notifiers: Notifier[]): Promise<void>;
}
