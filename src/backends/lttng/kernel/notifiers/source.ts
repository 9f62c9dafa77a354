import { watchReadable } from "../../../../sys/descriptor.ts";
import { Cleanup } from "../../../../common/cleanup.ts";
import type { RecordSource } from "../../../../counting/live-notifier.ts";
import type { Attached } from "../../../../counting/counter.ts";
import { NotifierRuleGroup, KERNEL_BUFFER_BYTES } from "./rule-group.ts";
import { CellTotals, hitsIn } from "../counters/cell-totals.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import { type PerCpu, noHits, added } from "../tracer/kernel-counter.ts";
import type { Events } from "../events/events.ts";
import type { Notifier, NotifierStatus } from "../../../../counting/notifier.ts";
import type { Query } from "../../../../query/query.ts";
import type { RecordQueue } from "../../../../counting/record-queue.ts";
import { unsupported } from "../tracer/refusal.ts";
import { planNotifier } from "./notifier-plan.ts";
import { loadModules, modules } from "../tracer/modules.ts";
import { inGroups, GROUP_SLOTS } from "../tracer/notifier-group.ts";
import { skippedCaveats, returnSkips, notFollowedCaveats } from "../counters/side-counts.ts";

/** The holder keeps the records that it has read in memory. */
const MAX_QUEUE_BYTES = 16 * 1024 * 1024;

/** Fills the queue of one of hitctl's notifiers, from groups and so buffers of its own. */
export class TracerRecordSource implements RecordSource {
  readonly attached: Attached;
  private readonly cleanup = new Cleanup();
  private readonly groups: NotifierRuleGroup[];
  private readonly side: CellTotals;
  private readonly coverage: () => Caveat[];
  private losses: PerCpu = noHits();
  private enabled = false;
  private watcherPid: bigint | undefined;
  private polls: { close(): void }[] | undefined;

  constructor(
    private readonly events: Events,
    private readonly notifier: Notifier,
    query: Query,
    private readonly queue: RecordQueue,
  ) {
    if (queue.capacity > MAX_QUEUE_BYTES)
      throw unsupported("a notifier on LTTng has a buffer of at most 16 MiB", "ask for less");
    const { rules, side, caveats, ...attached } = planNotifier(events, query);
    [this.attached, this.coverage] = [attached, caveats];
    loadModules([modules.counters, modules.notifiers]);
    try {
      this.groups = inGroups(rules, GROUP_SLOTS).map(
        (batch) => new NotifierRuleGroup(events.tracer, batch, this.cleanup),
      );
      this.side = this.cleanup.own(new CellTotals(events.tracer, false));
      this.side.attach(query.token, side);
      this.setEnabled(notifier.enabled);
      this.queueChanged();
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
    if (!enabled) this.events.tracer.quiesce();
  }

  collectLosses(): void {
    const before = this.losses;
    this.losses = this.groups.flatMap((group) => group.losses()).reduce(added, noHits());
    this.losses.forEach((count, cpu) => this.queue.lose(cpu, count - (before[cpu] ?? 0n)));
  }

  drain(): void {
    for (const { values, size } of this.groups.flatMap((group) => group.take())) {
      const [pid] = values.splice(this.notifier.captures.length);
      if (pid === undefined || pid !== this.watcherPid) this.queue.offer(size, () => values);
    }
    this.queueChanged();
  }

  /**
   * A --buffer-size over the kernel's is kept by reading records as they come. Otherwise this polls only while a watcher
   * waits, so a holder at rest never wakes.
   */
  queueChanged(): void {
    const { bufferSize = 0 } = this.notifier;
    const readsAhead = bufferSize > KERNEL_BUFFER_BYTES && this.queue.bytes + KERNEL_BUFFER_BYTES <= bufferSize;
    if (!readsAhead && !this.queue.isAwaited) return this.stopPolling();
    if (this.polls) return;
    this.polls = this.groups.map(({ stream }) => watchReadable(stream.fd, () => this.drain()));
    // The buffer may have filled meanwhile, and a full one does not poll as readable.
    if (readsAhead) this.drain();
  }

  private stopPolling(): void {
    for (const poll of this.polls ?? []) poll.close();
    this.polls = undefined;
  }

  status(): Pick<NotifierStatus, "unreadable" | "caveats"> {
    const hits = hitsIn(this.side.read());
    const caveats = [...this.coverage(), ...skippedCaveats(returnSkips(hits)), ...notFollowedCaveats(hits("escaped"))];
    return { unreadable: hits("unreadable"), caveats };
  }

  /** Records from before this call are still tested against the earlier watcher. */
  ignoreProcess(pid: number | undefined): void {
    this.drain();
    this.watcherPid = pid === undefined ? undefined : BigInt(pid);
  }

  close(): void {
    this.stopPolling();
    // One wait for hits under way then serves every group.
    if (this.events.tracer.crashGuard) this.setEnabled(false);
    this.collectLosses();
    this.cleanup.close();
  }
}
