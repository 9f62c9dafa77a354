import type { BackendName } from "../../counting/backend.ts";
import type { Batch, Notifier, NotifierStatus } from "../../counting/notifier.ts";
import type { Value } from "../../query/value.ts";

/** What the lines of a stream say of their source. */
export type StreamSource = Pick<Notifier, "name" | "token" | "probes" | "since"> & { captures: readonly string[] };

/** One source of records for a `Watch`. */
export interface Feed<Record> {
  readonly notifier: StreamSource;
  readonly backend: BackendName;
  /** How many more records this watch may take. */
  budget: number;
  readonly isRemoved: boolean;
  peek(limit: number, waitMs: number): Promise<Batch<Record>>;
  acknowledge(count: number): Promise<void>;
  valuesOf(record: Record): readonly Value[];
  status(options?: { isLast?: boolean }): Promise<NotifierStatus>;
  /** Returns how many of `lost` have not been reported yet, and counts those as reported. */
  takeLosses(lost: bigint): bigint;
  /** The losses that were taken have been written. */
  rememberLosses(): void;
}
