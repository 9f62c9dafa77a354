/** A stream of records: peek, write, then acknowledge just what was written, so that no record is ever unaccounted for. */
import { announce } from "../../common/announce.ts";
import { explainFailure } from "../../common/failure.ts";
import { plural } from "../../common/text.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { TruncatedStacks } from "../../counting/stacks.ts";
import { stackKindOf } from "../../query/stack.ts";
import type { NotifierStatus } from "../../counting/notifier.ts";
import { NonBlockingWriter } from "../../sys/ipc/non-blocking-writer.ts";
import { pause } from "../../sys/waiting/file-lock.ts";
import type { Feed } from "./feed.ts";
import type { HitFormatter, WatchedNotifier, WatchFormat, WatchSummary } from "./report.ts";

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

export interface WatchSettings {
  fd: number;
  drain?: boolean;
  count?: number;
  batchRecords?: number;
}

export interface WatchOutcome {
  summary: WatchSummary;
  /** Whether the end of the stream was written. */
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

export class Watch<Record> {
  isStopping = false;
  private readonly writer: NonBlockingWriter;
  /** For an error. */
  private readonly writing: string;
  private readonly formatters: Map<Feed<Record>, HitFormatter<Record>>;
  private delivered = 0;
  private lost = 0n;
  /** The rest of a header or loss line that a stop cut off. It is written before the summary. */
  private owed = Buffer.alloc(0);
  private failure: unknown;
  /** How many of the delivered records have a capture that could not be read. */
  private readonly withNull = new Map<Feed<Record>, number>();
  /** For the feeds that capture a stack. */
  private readonly truncated = new Map<Feed<Record>, TruncatedStacks>();
  private readonly checkedAt = new Map<Feed<Record>, number>();

  constructor(
    private readonly feeds: Feed<Record>[],
    private readonly format: WatchFormat<Record>,
    private readonly settings: WatchSettings,
  ) {
    this.writer = new NonBlockingWriter(settings.fd);
    this.writing = `write to ${["stdout", "stderr"][settings.fd - 1] ?? "the output file"}`;
    this.formatters = new Map(feeds.map((each) => [each, format.hitFormatter(each.notifier)]));
    for (const feed of feeds)
      if (feed.notifier.captures.some(stackKindOf)) this.truncated.set(feed, new TruncatedStacks());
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
      this.fail(explainFailure(error, this.writing));
    }
    return at;
  }

  private async writeNote(text: string): Promise<void> {
    const bytes = Buffer.from(text);
    let at = 0;
    while (!this.isStopping && (at = this.write(bytes, at)) < bytes.length) await handleSignals();
    this.owed = Buffer.concat([this.owed, bytes.subarray(at)]);
  }

  private lossLine(feed: Feed<Record>, lost: bigint): string {
    const news = feed.takeLosses(lost);
    this.lost += news;
    return news > 0n ? this.format.lost(feed.notifier, news) : "";
  }

  /** Takes the first `count` of `records` away, as they have been written. */
  private async acknowledge(feed: Feed<Record>, records: Record[], count: number): Promise<void> {
    let withNull = this.withNull.get(feed) ?? 0;
    const truncated = this.truncated.get(feed);
    for (const record of records.splice(0, count)) {
      if (feed.valuesOf(record).includes(null)) withNull++;
      truncated?.add(feed.valuesOf(record), 1n);
    }
    this.withNull.set(feed, withNull);
    this.delivered += count;
    feed.budget -= count;
    if (count > 0) await feed.acknowledge(count);
  }

  private async deliver(feed: Feed<Record>, records: Record[]): Promise<void> {
    const bytes = (this.formatters.get(feed) as HitFormatter<Record>)(records);
    // A format may have no lines for hits.
    if (bytes.length === 0) return this.acknowledge(feed, records, records.length);
    let at = 0;
    while (at < bytes.length && !this.isStopping) {
      const from = at;
      at = this.write(bytes, from);
      const isWhole = from === 0 && at === bytes.length;
      await this.acknowledge(feed, records, isWhole ? records.length : countLines(bytes.subarray(from, at)));
      if (at < bytes.length) await handleSignals();
    }
    if (at === 0 || bytes[at - 1] === NEWLINE || this.failure) return;
    // The stop came in the middle of a line that is longer than a pipe takes at once.
    const rest = bytes.subarray(at, bytes.indexOf(NEWLINE, at) + 1);
    if (this.writer.writeLast(rest, LAST_WORDS_MS) === rest.length) await this.acknowledge(feed, records, 1);
  }

  private get remaining(): number {
    return (this.settings.count ?? Infinity) - this.delivered;
  }

  private async checkAlive(feed: Feed<Record>): Promise<void> {
    if (performance.now() - (this.checkedAt.get(feed) ?? -Infinity) < CHECK_MS) return;
    await feed.status();
    this.checkedAt.set(feed, performance.now());
  }

  /** One batch of one notifier. Returns whether there were records. */
  private async serve(feed: Feed<Record>, waitMs: number): Promise<boolean> {
    const limit = Math.min(this.settings.batchRecords ?? BATCH_RECORDS, feed.budget, this.remaining);
    if (limit <= 0 || this.isStopping) return false;
    try {
      const { records, lost } = await feed.peek(limit, waitMs);
      await this.deliver(feed, [...records]);
      const line = this.lossLine(feed, lost);
      if (line) await this.writeNote(line);
      if (line && this.owed.length === 0) feed.rememberLosses();
      if (records.length > 0) return true;
      if (this.settings.drain) feed.budget = 0;
      await this.checkAlive(feed);
      if (!feed.isRemoved) return false;
    } catch (error) {
      if (!feed.isRemoved) throw error;
    }
    announce(`notifier ${feed.notifier.name} was removed`);
    feed.budget = 0;
    return false;
  }

  private async serveAll(): Promise<void> {
    await this.writeNote(this.format.header);
    for (;;) {
      const active = this.feeds.filter(({ budget }) => budget > 0);
      if (this.isStopping || this.remaining <= 0 || active.length === 0) return;
      const waitMs = active.length === 1 && !this.settings.drain ? WAIT_MS : 0;
      let isIdle = true;
      for (const feed of active) if (await this.serve(feed, waitMs)) isIdle = false;
      await (isIdle && active.length > 1 ? pause(POLL_MS) : handleSignals());
    }
  }

  private writeEnd(text: string): boolean {
    const bytes = Buffer.concat([this.owed, Buffer.from(text)]);
    try {
      return bytes.length === 0 || this.writer.writeLast(bytes, LAST_WORDS_MS) === bytes.length;
    } catch (error) {
      this.fail(explainFailure(error, this.writing));
      return false;
    }
  }

  /** Undefined if the notifier has been removed. Any other reason for having no status is a failure. */
  private async lastStatus(feed: Feed<Record>): Promise<NotifierStatus | undefined> {
    try {
      const status = await feed.status({ isLast: true });
      // A removal begins with the record, so a status that was read since may be that of half a notifier.
      if (feed.isRemoved) return undefined;
      const withNull = this.withNull.get(feed) ?? 0;
      const message = `a capture could not be read for ${plural(withNull, "hit")}, and is null`;
      const unknown: Caveat[] = withNull > 0 ? [{ code: "values_unknown", message }] : [];
      return { ...status, caveats: [...status.caveats, ...unknown, ...(this.truncated.get(feed)?.caveats() ?? [])] };
    } catch (error) {
      if (feed.isRemoved) return undefined;
      throw error;
    }
  }

  /** Writes records until there are no more to take, or `isStopping` is set. A failure is kept for `finish`. */
  stream(): Promise<void> {
    return this.serveAll().catch((error: unknown) => this.fail(error));
  }

  /** Writes the last losses and the summary. */
  async finish(): Promise<WatchOutcome> {
    let lossLines = "";
    const notifiers: WatchedNotifier[] = [];
    for (const feed of this.feeds) {
      const status = await this.lastStatus(feed).catch((error: unknown) => void this.fail(error));
      if (status) lossLines += this.lossLine(feed, status.lost);
      notifiers.push({ name: feed.notifier.name, backend: feed.backend, status });
    }
    const summary = { delivered: BigInt(this.delivered), lost: this.lost, notifiers };
    const isComplete = this.writeEnd(lossLines + this.format.summary(summary));
    if (isComplete) for (const feed of this.feeds) feed.rememberLosses();
    return { summary, isComplete, failure: this.failure };
  }
}
