/** `notifier watch`: peek, write, then acknowledge just what was written, so that no record is ever unaccounted for. */
import { announce } from "../../common/announce.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import type { Notifier, NotifierStatus } from "../../counting/notifier.ts";
import type { Value } from "../../query/value.ts";
import type { HitFormatter, WatchedNotifier, WatchFormat, WatchSummary } from "./report.ts";
import { namespaceOf } from "../../sys/proc.ts";
import { pause } from "../../sys/waiting/file-lock.ts";
import { NonBlockingWriter } from "../../sys/ipc/non-blocking-writer.ts";
import type { Names } from "../../objects/objects.ts";
import { Subscription } from "./subscription.ts";
import { notifierObjects } from "../../objects/kinds.ts";

/** About what an empty pipe takes in one write. */
const BATCH_RECORDS = 512;
/** The longest that a signal or the end of --duration goes unnoticed. */
const WAIT_MS = 100;
/** Several notifiers cannot be waited for at once, so they are polled. */
const POLL_MS = 10;
/** A notifier whose pins are removed just falls silent, so silent ones are checked this often. */
const CHECK_MS = 1000;
/** How long a stalled reader is given to take the end of the stream. */
const LAST_WORDS_MS = 1000;
const NEWLINE = 10;

export interface WatchLimits {
  drain?: boolean;
  count?: number;
  /** In milliseconds. */
  duration?: number;
}

export interface WatchOutcome {
  summary: WatchSummary;
  /** Whether the end of the stream reached stdout. */
  isComplete: boolean;
  /** What ended the watch early, if anything did. */
  failure?: unknown;
}

/** Gives the event loop a turn, in which signal handlers and timers run. */
const handleSignals = (): Promise<void> => new Promise((resolve) => setImmediate(resolve));

function countLines(bytes: Buffer): number {
  let lines = 0;
  for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) lines++;
  return lines;
}

class Watch {
  isStopping = false;
  private readonly writer = new NonBlockingWriter(1);
  private readonly formatters: Map<Subscription, HitFormatter>;
  private delivered = 0;
  private lost = 0n;
  /** The rest of a header or loss line that a stop cut off. It is written before the summary. */
  private owed = Buffer.alloc(0);
  private failure: unknown;
  private readonly checkedAt = new Map<Subscription, number>();

  constructor(
    private readonly subscriptions: Subscription[],
    private readonly format: WatchFormat,
    private readonly limits: WatchLimits,
  ) {
    this.formatters = new Map(subscriptions.map((each) => [each, format.hitFormatter(each.notifier)]));
  }

  private fail(failure: unknown): void {
    this.failure ??= failure;
    this.isStopping = true;
  }

  /** Writes from `at` until the end, a stall or a failure, and returns how far it came. */
  private write(bytes: Buffer, at: number): number {
    try {
      const deadline = Date.now() + WAIT_MS;
      while (at < bytes.length && Date.now() < deadline) at += this.writer.writeSome(bytes, at, WAIT_MS);
    } catch (error) {
      this.fail(explainFailure(error, "write to stdout"));
    }
    return at;
  }

  private async writeNote(text: string): Promise<void> {
    const bytes = Buffer.from(text);
    let at = 0;
    while (!this.isStopping && (at = this.write(bytes, at)) < bytes.length) await handleSignals();
    this.owed = Buffer.concat([this.owed, bytes.subarray(at)]);
  }

  private lossLine(subscription: Subscription, lost: bigint): string {
    const news = subscription.takeLosses(lost);
    this.lost += news;
    return news > 0n ? this.format.lost(subscription.notifier, news) : "";
  }

  private async acknowledge(subscription: Subscription, count: number): Promise<void> {
    this.delivered += count;
    subscription.budget -= count;
    if (count > 0) await subscription.part.acknowledge(subscription.notifier, count);
  }

  private async deliver(subscription: Subscription, records: Value[][]): Promise<void> {
    const bytes = (this.formatters.get(subscription) as HitFormatter)(records);
    let at = 0;
    while (at < bytes.length && !this.isStopping) {
      const from = at;
      at = this.write(bytes, from);
      const isWhole = from === 0 && at === bytes.length;
      await this.acknowledge(subscription, isWhole ? records.length : countLines(bytes.subarray(from, at)));
      if (at < bytes.length) await handleSignals();
    }
    if (at === 0 || bytes[at - 1] === NEWLINE || this.failure) return;
    // The stop came in the middle of a line that is longer than a pipe takes at once.
    const rest = bytes.subarray(at, bytes.indexOf(NEWLINE, at) + 1);
    if (this.writer.writeLast(rest, LAST_WORDS_MS) === rest.length) await this.acknowledge(subscription, 1);
  }

  private get remaining(): number {
    return (this.limits.count ?? Infinity) - this.delivered;
  }

  private async checkAlive(subscription: Subscription): Promise<void> {
    if (performance.now() - (this.checkedAt.get(subscription) ?? -Infinity) < CHECK_MS) return;
    await subscription.status();
    this.checkedAt.set(subscription, performance.now());
  }

  /** One batch of one notifier. Returns whether there were records. */
  private async serve(subscription: Subscription, waitMs: number): Promise<boolean> {
    const limit = Math.min(BATCH_RECORDS, subscription.budget, this.remaining);
    if (limit <= 0 || this.isStopping) return false;
    try {
      const { records, lost } = await subscription.part.peek(subscription.notifier, limit, waitMs);
      await this.deliver(subscription, records);
      const line = this.lossLine(subscription, lost);
      if (line) await this.writeNote(line);
      if (line && this.owed.length === 0) subscription.rememberLosses();
      if (records.length > 0) return true;
      if (this.limits.drain) subscription.budget = 0;
      await this.checkAlive(subscription);
      if (!subscription.isRemoved) return false;
    } catch (error) {
      if (!subscription.isRemoved) throw error;
    }
    announce(`notifier ${subscription.notifier.name} was removed`);
    subscription.budget = 0;
    return false;
  }

  private async stream(): Promise<void> {
    await this.writeNote(this.format.header);
    for (;;) {
      const active = this.subscriptions.filter(({ budget }) => budget > 0);
      if (this.isStopping || this.remaining <= 0 || active.length === 0) return;
      const waitMs = active.length === 1 && !this.limits.drain ? WAIT_MS : 0;
      let isIdle = true;
      for (const subscription of active) if (await this.serve(subscription, waitMs)) isIdle = false;
      await (isIdle && active.length > 1 ? pause(POLL_MS) : handleSignals());
    }
  }

  private writeEnd(text: string): boolean {
    const bytes = Buffer.concat([this.owed, Buffer.from(text)]);
    try {
      return bytes.length === 0 || this.writer.writeLast(bytes, LAST_WORDS_MS) === bytes.length;
    } catch (error) {
      this.fail(explainFailure(error, "write to stdout"));
      return false;
    }
  }

  /** Undefined if the notifier has been removed. Any other reason for having no status is a failure. */
  private async lastStatus(subscription: Subscription): Promise<NotifierStatus | undefined> {
    try {
      return await subscription.status({ isLast: true });
    } catch (error) {
      if (subscription.isRemoved) return undefined;
      throw error;
    }
  }

  async run(): Promise<WatchOutcome> {
    await this.stream().catch((error: unknown) => this.fail(error));
    let lossLines = "";
    const notifiers: WatchedNotifier[] = [];
    for (const subscription of this.subscriptions) {
      const status = await this.lastStatus(subscription).catch((error: unknown) => void this.fail(error));
      if (status) lossLines += this.lossLine(subscription, status.lost);
      notifiers.push({ name: subscription.notifier.name, backend: subscription.backend, status });
    }
    const summary = { delivered: BigInt(this.delivered), lost: this.lost, notifiers };
    const isComplete = this.writeEnd(lossLines + this.format.summary(summary));
    if (isComplete) for (const subscription of this.subscriptions) subscription.rememberLosses();
    return { summary, isComplete, failure: this.failure };
  }
}

function subscribe(names: Names, cleanup: Cleanup): Promise<Subscription[]> {
  return notifierObjects.locked(names, async () => {
    const subscriptions: Subscription[] = [];
    for (const name of notifierObjects.resolve(names)) subscriptions.push(await Subscription.open(name, cleanup));
    if (subscriptions.length > 0) return subscriptions;
    throw new HitctlError("NO_SUCH_NOTIFIER", "there are no notifiers", { hint: "make one with hitctl notifier add" });
  });
}

/** Streams to stdout. Only a failure before the stream begins is thrown; a later one is in the outcome. */
export function watchNotifiers(
  names: Names,
  formatFor: (notifiers: Notifier[]) => WatchFormat,
  limits: WatchLimits,
): Promise<WatchOutcome> {
  return withCleanup(async (cleanup) => {
    const subscriptions = await subscribe(names, cleanup);
    const watch = new Watch(subscriptions, formatFor(subscriptions.map(({ notifier }) => notifier)), limits);
    const stop = (): void => void (watch.isStopping = true);
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, stop);
    if (limits.duration !== undefined) setTimeout(stop, limits.duration);
    try {
      for (const subscription of subscriptions) {
        await subscription.part.beginWatch(subscription.notifier, process.pid, namespaceOf("self", "pid"));
        // What comes later stays queued, so that a flood cannot keep a drain going.
        if (limits.drain) subscription.budget = Number((await subscription.status()).queued);
      }
      return await watch.run();
    } finally {
      await Promise.allSettled(subscriptions.map(({ part, notifier }) => part.endWatch(notifier)));
    }
  });
}
