import type { BackendName } from "../../counting/backend.ts";
import type { Notifier, NotifierStatus } from "../../counting/notifier.ts";
import type { Value } from "../../query/value.ts";

export interface WatchedNotifier {
  name: string;
  backend: BackendName;
  /** Over the notifier's whole life; undefined if it is gone. */
  status: NotifierStatus | undefined;
}

export interface WatchSummary {
  /** By this watch. */
  delivered: bigint;
  /** What no earlier watch has reported, so that successive summaries add up. */
  lost: bigint;
  notifiers: WatchedNotifier[];
}

/** The lines of some records. They are good until the next call. */
export type HitFormatter = (records: readonly Value[][]) => Buffer;

/** The text of a stream. Each record is exactly one line; what has no place in the stream is "". */
export interface WatchFormat {
  header: string;
  hitFormatter(notifier: Notifier): HitFormatter;
  lost(notifier: Notifier, count: bigint): string;
  summary(summary: WatchSummary): string;
}
