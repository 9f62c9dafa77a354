/** The named counters and notifiers of a back end whose objects live in the holder. */
import { HitctlError } from "../common/errors.ts";
import { LiveCounter, type HitSource } from "./live-counter.ts";
import type { Counters, Counter, Attached, Rule, ReadRequest, Reading } from "./counter.ts";
import type { CellStore } from "./cell-store.ts";
import type { Query } from "../query/query.ts";
import { LiveNotifier, type OpenRecordSource } from "./live-notifier.ts";
import type { Notifiers, Notifier, NotifierStatus, Batch } from "./notifier.ts";
import { translatePid } from "../sys/proc.ts";

type Named = Pick<Counter | Notifier, "id" | "name">;

class HeldObjects<Live extends { close(): void | Promise<void> }> {
  protected readonly objects = new Map<string, { name: string; live: Live }>();

  constructor(private readonly noun: "counter" | "notifier") {}

  /** For `Backend.holding`. */
  labels(): string[] {
    return [...this.objects.values()].map(({ name }) => `${this.noun} ${name}`);
  }

  get({ id, name }: Named): Live {
    const held = this.objects.get(id);
    if (held) return held.live;
    throw new HitctlError("OBJECT_LOST", `${this.noun} ${name} was lost with the holder that kept it`, {
      hint: `run hitctl ${this.noun} ${this.noun === "counter" ? "destroy" : "remove"} ${name}, then make it again`,
    });
  }

  protected async release(id: string): Promise<void> {
    const held = this.objects.get(id);
    this.objects.delete(id);
    await held?.live.close();
  }

  /** Releases the objects that `wanted` lacks, and calls `update` for the others. */
  protected async keepOnly<T extends Named>(wanted: readonly T[], update: (object: T) => Promise<void>): Promise<void> {
    for (const id of this.objects.keys()) {
      const object = wanted.find((one) => one.id === id);
      await (object ? update(object) : this.release(id));
    }
  }
}

export class HeldCounters extends HeldObjects<LiveCounter> implements Counters {
  constructor(private readonly openSource: (counter: Counter, cells: CellStore) => HitSource) {
    super("counter");
  }

  async create(counter: Counter, queries: Query[]): Promise<Attached> {
    const live = new LiveCounter(counter, (cells) => this.openSource(counter, cells));
    const attached: Attached[] = [];
    try {
      for (const query of queries) attached.push(await live.attach(query));
    } catch (error) {
      await live.close();
      throw error;
    }
    this.objects.set(counter.id, { name: counter.name, live });
    const counts = attached.flatMap(({ events }) => events ?? []);
    const events = counts.length < queries.length ? undefined : counts.reduce((sum, count) => sum + count, 0);
    return { events, notices: attached.flatMap(({ notices }) => notices) };
  }

  async attach(counter: Counter, _rule: Rule, query: Query): Promise<Attached> {
    return this.get(counter).attach(query);
  }

  async detach(counter: Counter): Promise<void> {
    await this.get(counter).keepRules(counter.rules);
  }

  async setEnabled(counter: Counter): Promise<void> {
    await this.get(counter).setEnabled(counter.enabled);
  }

  async outdatedRules(counter: Counter): Promise<string[]> {
    const { source } = this.get(counter);
    return counter.rules.map(({ token }) => token).filter((token) => source.isOutdated?.(token));
  }

  async read(counter: Counter, request: ReadRequest): Promise<Reading> {
    return this.get(counter).read(request);
  }

  async beginReset(counter: Counter, request: ReadRequest): Promise<Reading> {
    return this.get(counter).beginReset(request);
  }

  async commitReset(counter: Counter): Promise<void> {
    this.get(counter).commitReset();
  }

  async add(counter: Counter, index: number[], amount: bigint): Promise<void> {
    this.get(counter).add(index, amount);
  }

  destroy({ id }: Counter): Promise<void> {
    return this.release(id);
  }

  reconcile(counters: Counter[]): Promise<void> {
    return this.keepOnly(counters, (counter) => this.detach(counter).then(() => this.setEnabled(counter)));
  }
}

export class HeldNotifiers extends HeldObjects<LiveNotifier> implements Notifiers {
  constructor(
    private readonly counters: HeldCounters,
    private readonly openSource: OpenRecordSource,
  ) {
    super("notifier");
  }

  async add(notifier: Notifier, errorCounter: Counter, query: Query): Promise<Attached> {
    const live = await LiveNotifier.open(notifier, query, this.counters.get(errorCounter), this.openSource);
    this.objects.set(notifier.id, { name: notifier.name, live });
    return live.source.attached;
  }

  async setEnabled(notifier: Notifier): Promise<void> {
    await this.get(notifier).source.setEnabled(notifier.enabled);
  }

  async status(notifier: Notifier): Promise<NotifierStatus> {
    return this.get(notifier).status();
  }

  remove({ id }: Notifier): Promise<void> {
    return this.release(id);
  }

  async beginWatch(notifier: Notifier, watcherPid: number, pidNamespace?: string): Promise<void> {
    this.get(notifier).source.ignoreProcess?.(pidNamespace ? translatePid(watcherPid, pidNamespace) : watcherPid);
  }

  async peek(notifier: Notifier, limit: number, waitMs: number): Promise<Batch> {
    // If the notifier was removed during the wait, asking again fails with OBJECT_LOST.
    return (await this.get(notifier).peek(limit, waitMs)) ?? this.peek(notifier, limit, 0);
  }

  async acknowledge(notifier: Notifier, count: number): Promise<void> {
    this.get(notifier).acknowledge(count);
  }

  async endWatch({ id }: Notifier): Promise<void> {
    this.objects.get(id)?.live.source.ignoreProcess?.(undefined);
  }

  reconcile(notifiers: Notifier[]): Promise<void> {
    return this.keepOnly(notifiers, (notifier) => this.setEnabled(notifier));
  }
}
