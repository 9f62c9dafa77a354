/** One counter or notifier inside one program. */
import { HitctlError } from "../../../common/errors.ts";
import type { Application, KeyHandler } from "./application.ts";
import { catalogOfProcess } from "./catalog.ts";
import { Lane, type Enabler } from "./lane.ts";
import { planFor, type Circumstances, type Entry } from "./plan.ts";
import { SCRATCH_SLOT, type UserSlots } from "./slots.ts";
import { Standby } from "./standby.ts";
import type { Catalog, Tracepoint } from "./tracepoint.ts";
import type { Subscription, Watcher } from "./watcher.ts";

export interface Site {
  application: Application;
  /** Set once it counts through a pipe, which it can close. */
  usedNotifiers: boolean;
  /** As it is now. */
  survey(subscription: Subscription): Promise<Omit<Circumstances, "takesCounterEvents">>;
  /** Runs `task` after those before it. */
  enqueue(task: () => Promise<void>): Promise<void>;
}

/** What one subscription has put into the program. */
interface Part {
  enablers: Map<Lane, number[]>;
  onKey?: KeyHandler;
  standby?: Standby;
}

const countingNames = (catalog: Catalog): Set<string> =>
  new Set([...catalog].flatMap(([name, { takesCounterEvents }]) => (takesCounterEvents ? [name] : [])));

const ignoresCounterEvents = (name: string): string =>
  `the provider of ust:${name} was not built with LTTng-UST 2.16, and may ignore counter events`;

export class Installation {
  private readonly parts = new Map<Subscription, Part>();
  private readonly lanes = new Map<string, Lane>();
  /** For coalescing: the lane that sends a tracepoint to a cell, and the tracepoints that get counter events. */
  private readonly laneOfHit = new Map<string, Lane>();
  private firstCountingNames: Set<string> | undefined;
  private readonly standbys: Standby[] = [];
  /** What the latest look at a process found of its late libraries. */
  private late: { pid: number; catalog: Catalog; asked: Set<string> } | undefined;

  constructor(
    private readonly site: Site,
    private readonly watcher: Watcher,
  ) {}

  get isEmpty(): boolean {
    return this.parts.size === 0;
  }

  private get slots(): UserSlots {
    return this.watcher.memory.of(this.site.application.peer.uid);
  }

  /** Brings the program in line with the watcher's subscriptions. */
  async sync(): Promise<void> {
    for (const [subscription, part] of this.parts) {
      if (!this.watcher.subscriptions.includes(subscription)) await this.remove(subscription, part);
    }
    for (const subscription of this.watcher.subscriptions) {
      if (this.parts.has(subscription) || !subscription.covers(this.site.application.peer)) continue;
      await this.install(subscription);
    }
  }

  /** The program has gone. */
  abandon(): void {
    for (const slot of this.standbys.splice(0).flatMap(({ borrowed }) => borrowed)) this.slots.giveBack(slot);
  }

  private async install(subscription: Subscription): Promise<void> {
    const { application } = this.site;
    const { route } = subscription;
    const part: Part = { enablers: new Map() };
    this.parts.set(subscription, part);
    const survey = await this.site.survey(subscription);
    if (route.mode === "counter-events" && !survey.hasCounterEvents) {
      this.watcher.missed(application.peer, "its tracer is older than LTTng-UST 2.16, and has no counter events");
      return;
    }
    const current = countingNames(survey.catalog);
    const counting = route.coalescingGroup === undefined ? current : (this.firstCountingNames ??= current);
    const takesCounterEvents = (name: string): boolean => counting.has(name);
    const plan = planFor(subscription, this.watcher, { ...survey, takesCounterEvents });

    if (plan.standby.length > 0) {
      part.standby = new Standby(application, this.slots, plan.standby, plan.vetted);
      this.standbys.push(part.standby);
      await part.standby.arm();
    }
    part.onKey = (name, senderPid) => {
      if (!subscription.matches(name)) return undefined;
      const isCounted = plan.vetted.has(name) || this.admitLate(subscription, name, senderPid, survey.sharesIds);
      return isCounted ? this.slotFor(subscription, name) : SCRATCH_SLOT;
    };
    const notifiers = plan.notifiers.map((entry) => ({
      ...entry,
      slot: this.slotFor(subscription, entry.subject.name),
      records: route.records?.format(entry.subject, survey.sharesIds),
    }));
    if (notifiers.length > 0) this.site.usedNotifiers = this.watcher.usedNotifiers = true;
    await this.addWitnesses(subscription, part, "judged", plan.judged, -1n);
    await this.addCounting(subscription, part, "notifiers", notifiers);
    await this.addCounting(subscription, part, "counter-events", plan.counterEvents);
    await this.addWitnesses(subscription, part, "unchecked", plan.unchecked, 1n);
  }

  private slotFor(subscription: Subscription, name: string | undefined): number {
    const { id, sink } = subscription.route.target(name);
    return this.slots.shared(subscription.slotOwner, id, sink);
  }

  private async lane(key: string, open: () => Promise<Lane>): Promise<Lane> {
    const lane = this.lanes.get(key) ?? (await open());
    this.lanes.set(key, lane);
    return lane;
  }

  private async add(part: Part, lane: Lane, enablers: readonly Enabler[]): Promise<void> {
    if (part.onKey) lane.keyHandlers.add(part.onKey);
    part.enablers.set(lane, await lane.add(enablers));
  }

  private async addCounting(
    { id, route }: Subscription,
    part: Part,
    kind: Lane["kind"],
    entries: readonly (Entry & Enabler)[],
  ): Promise<void> {
    const { application } = this.site;
    const open = (): Promise<Lane> =>
      kind === "counter-events"
        ? Lane.forCounterEvents(application, this.slots)
        : Lane.forNotifiers(application, this.slots, route.records?.pipe(application.peer.uid, application.protocol));
    const byLane = new Map<Lane, Enabler[]>();
    for (const entry of entries) {
      const { name } = entry.subject;
      const coalesces = route.coalescingGroup !== undefined && name !== undefined;
      const hit = coalesces ? `${kind} ${name} ${route.target(name).id}` : undefined;
      const shared = hit === undefined ? undefined : this.laneOfHit.get(hit);
      const lane = shared ?? (await this.lane(`${kind} ${route.coalescingGroup ?? id}`, open));
      if (hit !== undefined) this.laneOfHit.set(hit, lane);
      byLane.set(lane, byLane.get(lane) ?? []);
      byLane.get(lane)?.push(entry);
    }
    for (const [lane, enablers] of byLane) await this.add(part, lane, enablers);
  }

  private async addWitnesses(
    { id }: Subscription,
    part: Part,
    role: string,
    entries: Entry[],
    sign: bigint,
  ): Promise<void> {
    if (entries.length === 0) return;
    const slot = this.slots.shared(id, `witness ${role}`, (hits) => {
      this.watcher.unjudged += sign * hits;
      this.watcher.hadUncheckedHits = true;
    });
    const lane = await this.lane(`${role} ${id}`, () => Lane.forNotifiers(this.site.application, this.slots));
    await this.add(
      part,
      lane,
      entries.map((entry) => ({ ...entry, slot })),
    );
  }

  private async remove(subscription: Subscription, part: Part): Promise<void> {
    this.parts.delete(subscription);
    for (const [lane, handles] of [...part.enablers].reverse()) {
      await lane.disable(handles);
      if (part.onKey) lane.keyHandlers.delete(part.onKey);
      if ([...this.parts.values()].some(({ enablers }) => enablers.has(lane))) continue;
      for (const lanes of [this.lanes, this.laneOfHit]) {
        for (const [key, known] of lanes) if (known === lane) lanes.delete(key);
      }
      await lane.release();
    }
    await part.standby?.release();
  }

  /** A provider asks for all its keys in a row, so one look serves until a name is new to it or comes again. */
  private lateTracepoint(name: string, pid: number): Tracepoint | undefined {
    if (this.late?.pid !== pid || !this.late.catalog.get(name)?.hasProvider || this.late.asked.has(name)) {
      this.late = { pid, catalog: catalogOfProcess(pid).catalog, asked: new Set() };
    }
    this.late.asked.add(name);
    return this.late.catalog.get(name);
  }

  /** Whether the counter event of a tracepoint that was not planned for is to count. The program waits meanwhile. */
  private admitLate(subscription: Subscription, name: string, senderPid: number, sharesIds: boolean): boolean {
    const { watcher } = this;
    const { peer } = this.site.application;
    const { standby } = this.parts.get(subscription) ?? {};
    const tracepoint = this.lateTracepoint(name, senderPid);
    watcher.seen.add(name);
    this.checkLateFilter(subscription, name, tracepoint, sharesIds);

    const isCovered = standby?.covers(name) === true;
    if (tracepoint?.takesCounterEvents && !(isCovered && standby.isAdopted)) {
      if (isCovered && standby.leaveOut(name)) {
        void this.site.enqueue(async () => (this.parts.has(subscription) ? standby.arm() : undefined));
      }
      return true;
    }
    if (subscription.route.mode === "counter-events") {
      watcher.missed(peer, ignoresCounterEvents(name.replace(/:.*/, ":*")));
      return true;
    }
    if (!tracepoint?.takesCounterEvents) watcher.learnt.add(name);
    if (isCovered && standby.adopt(senderPid, subscription.slotOwner, subscription.route.target(undefined).sink))
      return false;
    watcher.missed(peer, `${ignoresCounterEvents(name.replace(/:.*/, ":*"))}; --ust-mode notifiers counts it`);
    return false;
  }

  private checkLateFilter(
    { filter }: Subscription,
    name: string,
    found: Tracepoint | undefined,
    sharesIds: boolean,
  ): void {
    if (!filter) return;
    const { peer } = this.site.application;
    if (!found?.fields) {
      this.watcher.missed(peer, `the filter cannot be checked against the fields of ust:${name}`);
      return;
    }
    try {
      filter.compile({ name, fields: found.fields }, sharesIds);
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      this.watcher.misfit(error);
      this.watcher.missed(peer, error.message);
    }
  }
}
