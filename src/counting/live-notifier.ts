/** A notifier that lives in this process: its queue is here, and a back end's `RecordSource` fills it. */
import type { Attached } from "./counter.ts";
import type { NotifierStatus, Notifier, Batch } from "./notifier.ts";
import type { Query } from "../query/query.ts";
import { RecordQueue } from "./record-queue.ts";
import type { LossFeed, LiveCounter } from "./live-counter.ts";

/** What a tracer supplies for one notifier. It offers records to the `RecordQueue` that it was made with. */
export interface RecordSource {
  readonly attached: Attached;
  /** Takes every record that the tracer holds, whether or not there is room for it. */
  drain(): void;
  /** Tells the queue of the hits that the tracer has lost since the last call. */
  collectLosses(): void;
  /** The queue has more room, or a watcher has begun or ceased to wait: decide again whether to poll the tracer. */
  queueChanged(): void;
  setEnabled(enabled: boolean): void | Promise<void>;
  status(): Pick<NotifierStatus, "unreadable" | "caveats">;
  /** From now on drops the records of that process, or of none. */
  ignoreProcess?(pid: number | undefined): void;
  /** Collects the last losses too. */
  close(): void | Promise<void>;
}

export type OpenRecordSource = (
  notifier: Notifier,
  query: Query,
  queue: RecordQueue,
) => RecordSource | Promise<RecordSource>;

/** A tracer may fail to wake its reader, so a waiting watcher looks again this often. */
const RECHECK_MS = 100;

export class LiveNotifier {
  private isClosed = false;

  private constructor(
    readonly source: RecordSource,
    private readonly queue: RecordQueue,
    private readonly feed: LossFeed,
  ) {}

  static async open(
    notifier: Notifier,
    query: Query,
    errors: LiveCounter,
    open: OpenRecordSource,
  ): Promise<LiveNotifier> {
    let source: RecordSource | undefined;
    const feed = errors.feedLosses(notifier.errorIndex, () => source?.collectLosses());
    const queue = new RecordQueue(feed.add, notifier.bufferSize);
    try {
      source = await open(notifier, query, queue);
      return new LiveNotifier(source, queue, feed);
    } catch (error) {
      feed.close();
      throw error;
    }
  }

  status(): NotifierStatus {
    const { source, queue } = this;
    source.drain();
    source.collectLosses();
    return { delivered: queue.delivered, queued: BigInt(queue.length), lost: queue.lost, ...source.status() };
  }

  /** Undefined if the notifier is removed meanwhile. */
  async peek(limit: number, waitMs: number): Promise<Batch | undefined> {
    const { source, queue } = this;
    const deadline = performance.now() + waitMs;
    for (;;) {
      if (queue.length === 0) source.drain();
      const remaining = deadline - performance.now();
      if (queue.length > 0 || remaining <= 0) break;
      const woken = queue.wait(Math.min(remaining, RECHECK_MS));
      source.queueChanged();
      await woken;
      if (this.isClosed) return undefined;
    }
    source.queueChanged();
    source.collectLosses();
    return { records: queue.peek(limit), lost: queue.lost };
  }

  acknowledge(count: number): void {
    this.queue.acknowledge(count);
    this.source.queueChanged();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.queue.wake();
    try {
      await this.source.close();
    } finally {
      this.feed.close();
    }
  }
}
