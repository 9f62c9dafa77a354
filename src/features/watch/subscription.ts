import { openSync, readFileSync, writeSync } from "node:fs";
import type { BackendName } from "../../counting/backend.ts";
import type { Caveat } from "../../counting/caveats.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import type { Value } from "../../query/value.ts";
import type { Feed } from "./feed.ts";
import type { Batch, Notifier, Notifiers, NotifierStatus } from "../../counting/notifier.ts";
import { Descriptor } from "../../sys/descriptor.ts";
import { tryLock, waitForLock, whileLocked } from "../../sys/waiting/file-lock.ts";
import { lockPath, objectLock } from "../../objects/state/locks.ts";
import { doubtsAmong, isRemembered, putDoubts, withEarlierDoubts } from "../../objects/doubts.ts";
import { presentStatus } from "../../objects/notifiers.ts";
import { notifierRecords, type NotifierRecord, type Stored } from "../../objects/state/records.ts";
import { usingState } from "../../objects/state/directory.ts";
import { notifierObjects } from "../../objects/kinds.ts";

/** The one watcher's hold on a notifier. Its lock file also keeps how many losses watchers have reported. */
export class Subscription implements Feed<Value[]> {
  readonly notifier: Notifier;
  readonly backend: BackendName;
  budget = Infinity;
  private readonly path: string;
  private reported = 0n;
  private doubts: Caveat[] = [];
  /** The lock file, open for writing; undefined on a read-only disk. */
  private memo: Descriptor | undefined;

  private constructor(
    { backend, object }: Stored<Notifier>,
    readonly part: Notifiers,
  ) {
    this.notifier = object;
    this.backend = backend;
    this.path = lockPath(objectLock(object.id));
  }

  /** Needs the state lock held. `cleanup` gets the watcher's lock. */
  static async open(name: string, cleanup: Cleanup): Promise<Subscription> {
    const stored = notifierRecords.get(name);
    const subscription = new Subscription(stored, await notifierObjects.storeOf(stored));
    const lock = usingState(() => tryLock(subscription.path));
    if (!lock) {
      throw new HitctlError("IN_USE", `notifier '${name}' has a watcher already`, {
        hint: "each record goes to one watcher: stop the other, or add a second notifier",
      });
    }
    cleanup.own(lock);
    subscription.reported = BigInt(/^\d+/.exec(readFileSync(subscription.path, "latin1"))?.[0] ?? 0);
    const fd = unlessErrno(["EROFS"], () => openSync(subscription.path, "r+"));
    if (fd !== undefined) subscription.memo = cleanup.own(new Descriptor(fd));
    return subscription;
  }

  peek(limit: number, waitMs: number): Promise<Batch> {
    return this.part.peek(this.notifier, limit, waitMs);
  }

  valuesOf(record: Value[]): Value[] {
    return record;
  }

  acknowledge(count: number): Promise<void> {
    return this.part.acknowledge(this.notifier, count);
  }

  get isRemoved(): boolean {
    return this.record() === undefined;
  }

  /** The notifier's record as it is now; undefined if it has been removed. */
  private record(): Stored<NotifierRecord> | undefined {
    const stored = notifierRecords.find(this.notifier.name);
    return stored?.object.id === this.notifier.id ? stored : undefined;
  }

  /** With the doubts that this watch or any other read has seen. Only the last status waits for the state lock. */
  async status({ isLast = false } = {}): Promise<NotifierStatus> {
    const status = await presentStatus(this.part, { backend: this.backend, object: this.notifier });
    const stored = this.record();
    const caveats = withEarlierDoubts(withEarlierDoubts(status.caveats, this.doubts), stored?.object.doubts);
    this.doubts = doubtsAmong(caveats);
    if (stored && !isRemembered(stored.object, caveats)) await this.rememberDoubts(isLast);
    return { ...status, caveats };
  }

  private async rememberDoubts(waits: boolean): Promise<void> {
    const path = lockPath("state");
    const lock = waits ? await waitForLock(path).catch(() => undefined) : usingState(() => tryLock(path));
    if (!lock) return;
    await whileLocked(lock, () => {
      const stored = this.record();
      if (stored) putDoubts(notifierRecords, stored, withEarlierDoubts(this.doubts, stored.object.doubts));
    });
  }

  /** Returns how many of `lost` no watcher has reported yet, and counts those as reported. */
  takeLosses(lost: bigint): bigint {
    const news = lost > this.reported ? lost - this.reported : 0n;
    this.reported += news;
    return news;
  }

  /** Saves the reported count in the lock file. If that fails, the next watcher reports the same losses again. */
  rememberLosses(): void {
    const { memo, reported } = this;
    if (memo && reported > 0n) unlessErrno(["ENOSPC", "EROFS", "EDQUOT"], () => writeSync(memo.fd, `${reported}\n`, 0));
  }
}
