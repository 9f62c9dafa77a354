import type { Attached, Counter } from "../../../../counting/counter.ts";
import type { Batch, Notifier, Notifiers, NotifierStatus } from "../../../../counting/notifier.ts";
import { translatePid } from "../../../../sys/child/namespaces.ts";
import { objectLost, type LttngCounters } from "../counters/counters.ts";
import type { Events } from "../events/events.ts";
import { LiveNotifier } from "./live-notifier.ts";
import { planNotifier } from "./notifier-plan.ts";

export class LttngNotifiers implements Notifiers {
  private readonly notifiers = new Map<string, { name: string; live: LiveNotifier; endFeed(): void }>();

  constructor(
    private readonly events: () => Events,
    private readonly counters: LttngCounters,
  ) {}

  names(): string[] {
    return [...this.notifiers.values()].map(({ name }) => name);
  }

  private live({ id, name }: Notifier): LiveNotifier {
    const held = this.notifiers.get(id);
    if (!held) throw objectLost("notifier", name);
    return held.live;
  }

  async add(notifier: Notifier, errorCounter: Counter): Promise<Attached> {
    const errors = this.counters.live(errorCounter);
    const plan = planNotifier(this.events(), notifier);
    const live = new LiveNotifier(this.events().tracer, notifier, plan);
    const endFeed = errors.feed(notifier.errorIndex, () => live.lostPerCpu());
    this.notifiers.set(notifier.id, { name: notifier.name, live, endFeed });
    return { events: plan.events, notices: plan.notices };
  }

  async setEnabled(notifier: Notifier): Promise<void> {
    this.live(notifier).setEnabled(notifier.enabled);
  }

  async status(notifier: Notifier): Promise<NotifierStatus> {
    return this.live(notifier).status();
  }

  async remove({ id }: Pick<Notifier, "id">): Promise<void> {
    const held = this.notifiers.get(id);
    this.notifiers.delete(id);
    held?.endFeed();
    held?.live.close();
  }

  async beginWatch(notifier: Notifier, watcherPid: number, pidNamespace?: string): Promise<void> {
    this.live(notifier).ignoreProcess(pidNamespace ? translatePid(watcherPid, pidNamespace) : watcherPid);
  }

  async peek(notifier: Notifier, limit: number, waitMs: number): Promise<Batch> {
    const batch = await this.live(notifier).peek(limit, waitMs);
    if (!batch) throw objectLost("notifier", notifier.name);
    return batch;
  }

  async acknowledge(notifier: Notifier, count: number): Promise<void> {
    this.live(notifier).acknowledge(count);
  }

  async endWatch({ id }: Notifier): Promise<void> {
    this.notifiers.get(id)?.live.ignoreProcess(undefined);
  }

  async reconcile(notifiers: Notifier[]): Promise<void> {
    for (const id of [...this.notifiers.keys()]) {
      const notifier = notifiers.find((other) => other.id === id);
      await (notifier ? this.setEnabled(notifier) : this.remove({ id }));
    }
  }
}
