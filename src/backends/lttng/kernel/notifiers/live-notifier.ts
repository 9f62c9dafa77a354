import { Cleanup } from "../../../../common/cleanup.ts";
import type { Batch, Notifier, NotifierStatus } from "../../../../counting/notifier.ts";
import { added, noHits, sumOf, type PerCpu } from "../tracer/kernel-counter.ts";
import { loadModules, modules } from "../tracer/modules.ts";
import { KERNEL_BUFFER_BYTES } from "../tracer/notification-stream.ts";
import { GROUP_SLOTS, inGroups } from "../tracer/notifier-group.ts";
import type { NotifierPlan } from "./notifier-plan.ts";
import { returnSkips, skippedCaveats } from "../counters/return-skips.ts";
import { sideCells } from "../counters/rule-plan.ts";
import { notFollowedCaveats } from "../events/scope.ts";
import { NotifierRuleGroup, type SentRecord } from "./rule-group.ts";
import { CellTotals } from "../counters/cell-totals.ts";
import type { Tracer } from "../tracer/tracer.ts";

const DEFAULT_QUEUE_BYTES = 1024 * 1024;
const RECHECK_MS = 100;

/**
 * One of hitctl's notifiers, with groups and so buffers of its own. The tracer cannot count or show records without
 * handing them over, so those that have been read wait in a queue here until they are delivered.
 */
export class LiveNotifier {
  private readonly cleanup = new Cleanup();
  private readonly groups: NotifierRuleGroup[];
  private readonly side: CellTotals;
  private readonly capacity: number;
  private readonly captureCount: number;
  /** A buffer larger than the kernel's is kept by reading records as they come. */
  private readonly readsAhead: boolean;
  private readonly queue: SentRecord[] = [];
  private queuedBytes = 0;
  private delivered = 0n;
  private overflowed = 0n;
  private enabled = false;
  private closed = false;
  private watcherPid: bigint | undefined;
  private polls: { close(): void }[] | undefined;
  private wake: (() => void) | undefined;

  constructor(
    private readonly tracer: Tracer,
    notifier: Notifier,
    private readonly plan: NotifierPlan,
  ) {
    this.capacity = notifier.bufferSize ?? DEFAULT_QUEUE_BYTES;
    this.readsAhead = (notifier.bufferSize ?? 0) > KERNEL_BUFFER_BYTES;
    this.captureCount = notifier.captures.length;
    loadModules([modules.counters, modules.notifiers]);
    try {
      const batches = inGroups(plan.rules, GROUP_SLOTS);
      this.groups = batches.map((rules) => this.cleanup.own(new NotifierRuleGroup(tracer, rules)));
      this.side = this.cleanup.own(new CellTotals(tracer, false));
      this.side.attach(notifier.id, plan.sideRules);
      this.setEnabled(notifier.enabled);
      this.updatePoll();
    } catch (error) {
      this.cleanup.close();
      throw error;
    }
  }

  setEnabled(enabled: boolean): void {
    if (enabled === this.enabled) return;
    this.enabled = enabled;
    this.side.setEnabled(enabled);
    for (const group of this.groups) group.setEnabled(enabled);
    if (!enabled) this.tracer.quiesce();
  }

  /** Records that found no room in the queue have no CPU of their own, and count on the first. */
  lostPerCpu(): PerCpu {
    return this.groups.flatMap((group) => group.losses()).reduce(added, noHits().with(0, this.overflowed));
  }

  private pull(): void {
    for (const { values, size } of this.groups.flatMap((group) => group.take())) {
      const [pid] = values.splice(this.captureCount);
      if (pid !== undefined && pid === this.watcherPid) continue;
      if (this.queuedBytes + size > this.capacity) {
        this.overflowed++;
      } else {
        this.queue.push({ values, size });
        this.queuedBytes += size;
      }
    }
    if (this.queue.length > 0) this.wake?.();
    this.updatePoll();
  }

  private get canReadAhead(): boolean {
    return this.readsAhead && this.queuedBytes + KERNEL_BUFFER_BYTES <= this.capacity;
  }

  /** Polls only while someone waits or there is room to read ahead into, so a holder at rest never wakes. */
  private updatePoll(): void {
    if (!this.closed && (this.canReadAhead || this.wake)) {
      this.polls ??= this.groups.map(({ stream }) => stream.watch(() => this.pull()));
    } else {
      for (const poll of this.polls ?? []) poll.close();
      this.polls = undefined;
    }
  }

  status(): NotifierStatus {
    this.pull();
    const side = this.side.totals();
    const escaped = sumOf(side.get(sideCells.escaped));
    return {
      delivered: this.delivered,
      queued: BigInt(this.queue.length),
      lost: sumOf(this.lostPerCpu()),
      unreadable: sumOf(side.get(sideCells.unreadable)),
      caveats: [...this.plan.caveats(), ...skippedCaveats(returnSkips(side)), ...notFollowedCaveats(escaped)],
    };
  }

  /** Records from before this call are judged as they were. */
  ignoreProcess(pid: number | undefined): void {
    this.pull();
    this.watcherPid = pid === undefined ? undefined : BigInt(pid);
  }

  private sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => wake(), ms);
      const wake = (): void => {
        clearTimeout(timer);
        if (this.wake === wake) this.wake = undefined;
        resolve();
      };
      this.wake = wake;
      this.updatePoll();
    });
  }

  /** Undefined if the notifier is removed meanwhile. */
  async peek(limit: number, waitMs: number): Promise<Batch | undefined> {
    const deadline = performance.now() + waitMs;
    for (;;) {
      if (this.closed) return undefined;
      if (this.queue.length === 0) this.pull();
      const remaining = deadline - performance.now();
      if (this.queue.length > 0 || remaining <= 0) break;
      await this.sleep(Math.min(remaining, RECHECK_MS));
    }
    return { records: this.queue.slice(0, limit).map(({ values }) => values), lost: sumOf(this.lostPerCpu()) };
  }

  acknowledge(count: number): void {
    const done = this.queue.splice(0, count);
    for (const { size } of done) this.queuedBytes -= size;
    this.delivered += BigInt(done.length);
    if (this.canReadAhead) this.pull();
  }

  close(): void {
    if (this.tracer.crashGuard) this.setEnabled(false);
    this.closed = true;
    this.wake?.();
    this.updatePoll();
    this.cleanup.close();
  }
}
