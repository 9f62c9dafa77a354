/** One counter or notifier inside one application. */
import type { ActiveRule } from "../objects/active-rule.ts";
import { SCRATCH_SLOT, type UserSlots } from "../objects/slots.ts";
import type { UstObject } from "../objects/ust-object.ts";
import type { AppConnection } from "../protocol/app-connection.ts";
import { catalogOfProcess } from "../tracepoints/catalog.ts";
import { type Catalog, type Tracepoint, eventInfo } from "../tracepoints/tracepoint.ts";
import { EnablerGroup, type Enabler, type EnablerKind, type KeyHandler } from "./enabler-group.ts";
import { type AppCapabilities, type PlannedEnabler, planEnablers } from "./enabler-plan.ts";
import { FallbackNotifiers } from "./fallback-notifiers.ts";

/** What one rule has installed in the application. */
interface InstalledRule {
  rule: ActiveRule;
  enablers: Map<EnablerGroup, number[]>;
  onKey?: KeyHandler;
  fallback?: FallbackNotifiers;
}

export class Installation {
  private readonly parts = new Map<ActiveRule, InstalledRule>();
  /** The groups that a rule may join: by its coalescing group, or by a tracepoint and the cell that it counts in. */
  private readonly groups = new Map<string, EnablerGroup>();
  /** Coalescing rules must all give counter events to the same tracepoints, so the first rule decides which. */
  private firstCountable: ReadonlySet<string> | undefined;
  private readonly fallbacks: FallbackNotifiers[] = [];
  /** The tracepoints that process `pid` had when it last asked for a key, and the names that it has asked for since. */
  private late: { pid: number; catalog: Catalog; asked: Set<string> } | undefined;

  constructor(
    private readonly connection: AppConnection,
    private readonly object: UstObject,
    private readonly hasCounterEvents: boolean,
  ) {}

  private get slots(): UserSlots {
    return this.object.slotsOf(this.connection.peer.uid);
  }

  /** Removes the rules that the object no longer has, and installs the new ones. False if none is left. */
  async sync(): Promise<boolean> {
    for (const [rule, part] of this.parts) if (!this.object.rules.includes(rule)) await this.remove(part);
    for (const rule of this.object.rules) {
      if (!this.parts.has(rule) && rule.covers(this.connection.peer)) await this.install(rule);
    }
    if (this.parts.size === 0) this.abandon();
    return this.parts.size > 0;
  }

  /** Frees the slots that the application borrowed, once it has gone or has no rule left. */
  abandon(): void {
    for (const slot of this.fallbacks.splice(0).flatMap(({ borrowed }) => borrowed)) this.slots.giveBack(slot);
  }

  /** Finds the tracepoints that the application has at this moment, and how each can be counted. */
  private async inspect({ patterns, delivery }: ActiveRule): Promise<AppCapabilities> {
    const { connection, hasCounterEvents } = this;
    const withTracer = patterns.some(({ concernsTracer }) => concernsTracer);
    const { catalog, complete } = catalogOfProcess(connection.peer.pid, { withTracer });
    for (const name of complete ? [] : await connection.loadedTracepoints()) {
      if (!catalog.get(name)?.hasProvider) catalog.set(name, { hasProvider: true, takesCounterEvents: false });
    }
    const current = new Set([...catalog.keys()].filter((name) => catalog.get(name)?.takesCounterEvents));
    const countable = delivery.coalescingGroup === undefined ? current : (this.firstCountable ??= current);
    return { catalog, hasCounterEvents, countable, sharesIds: connection.peer.sharesIds() };
  }

  private async install(rule: ActiveRule): Promise<void> {
    const { connection, object } = this;
    const part: InstalledRule = { rule, enablers: new Map() };
    this.parts.set(rule, part);
    if (rule.query.ustMode === "counter-events" && !this.hasCounterEvents) {
      return object.missed(connection.peer, "its tracer is older than LTTng-UST 2.16, and has no counter events");
    }
    const app = await this.inspect(rule);
    const plan = planEnablers(rule, object, app);

    if (plan.fallback.length > 0) {
      part.fallback = new FallbackNotifiers(connection, this.slots, plan.fallback, plan.countable);
      this.fallbacks.push(part.fallback);
      await part.fallback.arm();
    }
    part.onKey = (name, senderPid) => {
      if (!rule.matches(name)) return undefined;
      const isCounted = plan.countable.has(name) || this.admitLate(rule, name, senderPid, app.sharesIds);
      return isCounted ? this.slotFor(rule, name) : SCRATCH_SLOT;
    };
    const notifiers = plan.notifiers.map((enabler) => ({
      ...enabler,
      slot: this.slotFor(rule, enabler.known.name),
      records: rule.delivery.records?.format(enabler.known, app.sharesIds),
    }));
    if (notifiers.length > 0) connection.usedNotifiers = object.usedNotifiers = true;
    // In this order, and the reverse for removal, a hit in between is never taken for an unreadable one.
    await this.addShadowNotifiers(part, plan.evaluated, -1n);
    await this.addCounting(part, "notifiers", notifiers);
    await this.addCounting(part, "counter-events", plan.counterEvents);
    await this.addShadowNotifiers(part, plan.unchecked, 1n);
  }

  private slotFor(rule: ActiveRule, name: string | undefined): number {
    const { id, onHits } = rule.delivery.destination(name);
    return this.slots.shared(rule.slotOwner, id, onHits);
  }

  private async addCounting(part: InstalledRule, kind: EnablerKind, enablers: PlannedEnabler[]): Promise<void> {
    const { connection, groups } = this;
    const { id, delivery } = part.rule;
    const own = `${kind} of ${delivery.coalescingGroup ?? id}`;
    const byGroup = new Map<EnablerGroup, Enabler[]>();
    for (const enabler of enablers) {
      const { name } = enabler.known;
      const coalesces = delivery.coalescingGroup !== undefined && name !== undefined;
      const key = coalesces ? `${kind} for ${name} to ${delivery.destination(name).id}` : own;
      let group = groups.get(key) ?? groups.get(own);
      if (!group) {
        const pipe = delivery.records?.pipe(connection.peer.uid, connection.protocol);
        groups.set(own, (group = await EnablerGroup.open(connection, this.slots, kind, pipe)));
      }
      groups.set(key, group);
      byGroup.set(group, byGroup.get(group) ?? []);
      byGroup.get(group)?.push(enabler);
    }
    for (const [group, members] of byGroup) {
      if (part.onKey) group.keyHandlers.add(part.onKey);
      part.enablers.set(group, await group.add(members));
    }
  }

  /** Each hit of these notifiers adds `sign` to the object's count of unevaluated hits. */
  private async addShadowNotifiers(part: InstalledRule, enablers: Enabler[], sign: bigint): Promise<void> {
    if (enablers.length === 0) return;
    const slot = this.slots.shared(part.rule.id, `shadow ${sign}`, (hits) => {
      this.object.unevaluated += sign * hits;
      this.object.hadUncheckedHits = true;
    });
    const group = await EnablerGroup.open(this.connection, this.slots, "notifiers");
    part.enablers.set(group, await group.add(enablers.map((enabler) => ({ ...enabler, slot }))));
  }

  private async remove(part: InstalledRule): Promise<void> {
    this.parts.delete(part.rule);
    for (const [group, handles] of [...part.enablers].reverse()) {
      await group.disable(handles);
      if (part.onKey) group.keyHandlers.delete(part.onKey);
      if ([...this.parts.values()].some(({ enablers }) => enablers.has(group))) continue;
      for (const [key, known] of this.groups) if (known === group) this.groups.delete(key);
      await group.release();
    }
    await part.fallback?.release();
  }

  /** A provider asks for all its keys in a row, so the catalog is read again only for an unknown or repeated name. */
  private lateTracepoint(name: string, pid: number): Tracepoint | undefined {
    if (this.late?.pid !== pid || !this.late.catalog.get(name)?.hasProvider || this.late.asked.has(name)) {
      this.late = { pid, catalog: catalogOfProcess(pid).catalog, asked: new Set() };
    }
    this.late.asked.add(name);
    return this.late.catalog.get(name);
  }

  /** Decides whether a tracepoint that loaded late counts through its counter event, while the application waits. */
  private admitLate(rule: ActiveRule, name: string, senderPid: number, sharesIds: boolean): boolean {
    const { object, connection } = this;
    const { fallback } = this.parts.get(rule) ?? {};
    const { fields, takesCounterEvents } = this.lateTracepoint(name, senderPid) ?? {};
    const miss = (reason: string): void => object.missed(connection.peer, reason);
    object.seen.set(name, eventInfo(name, fields));
    if (fields) object.unlessMismatch(() => rule.filterFor({ name, fields }, sharesIds), miss);
    else if (rule.query.filter) miss(`the filter cannot be checked against the fields of ust:${name}`);

    const isCovered = fallback?.covers(name) === true;
    if (takesCounterEvents && !(isCovered && fallback.isAdopted)) {
      if (isCovered && fallback.leaveOut(name)) {
        void connection.enqueue(async () => (this.parts.has(rule) ? fallback.arm() : undefined));
      }
      return true;
    }
    const provider = name.replace(/:.*/, ":*");
    const doubt = `the provider of ust:${provider} was not built with LTTng-UST 2.16, and may ignore counter events`;
    if (rule.query.ustMode === "counter-events") {
      miss(doubt);
      return true;
    }
    if (!takesCounterEvents) object.learnt.add(name);
    const { onHits } = rule.delivery.destination(undefined);
    if (!isCovered || !fallback.adopt(senderPid, rule.slotOwner, onHits))
      miss(`${doubt}; --ust-mode notifiers counts it`);
    return false;
  }
}
