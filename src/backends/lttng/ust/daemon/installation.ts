/** One counter or notifier inside one program. */
import { HitctlError } from "../../../../common/errors.ts";
import type { AppConnection, KeyHandler } from "../protocol/app-connection.ts";
import { catalogOfProcess } from "../tracepoints/catalog.ts";
import { EnablerGroup, type Enabler } from "./enabler-group.ts";
import { planFor, type AppCapabilities, type PlannedEnabler } from "./enabler-plan.ts";
import { SCRATCH_SLOT, type UserSlots } from "../objects/slots.ts";
import { FallbackNotifiers } from "./fallback-notifiers.ts";
import type { Catalog, Tracepoint } from "../tracepoints/tracepoint.ts";
import type { UstObject } from "../objects/ust-object.ts";
import { ActiveRule } from "../objects/active-rule.ts";

export interface InstallationHost {
  connection: AppConnection;
  /** Set once the application counts through a notifier's pipe, which it could close. */
  usedNotifiers: boolean;
  /** Finds the tracepoints that the application has at this moment, and what its tracer can do. */
  inspect(rule: ActiveRule): Promise<Omit<AppCapabilities, "takesCounterEvents">>;
  /** Runs `task` once the application's earlier tasks have ended. */
  enqueue(task: () => Promise<void>): Promise<void>;
}

/** What one rule has installed in the application. */
interface InstalledRule {
  enablers: Map<EnablerGroup, number[]>;
  onKey?: KeyHandler;
  fallback?: FallbackNotifiers;
}

const countingNames = (catalog: Catalog): Set<string> =>
  new Set([...catalog].flatMap(([name, { takesCounterEvents }]) => (takesCounterEvents ? [name] : [])));

const ignoresCounterEvents = (name: string): string =>
  `the provider of ust:${name} was not built with LTTng-UST 2.16, and may ignore counter events`;

export class Installation {
  private readonly parts = new Map<ActiveRule, InstalledRule>();
  private readonly groups = new Map<string, EnablerGroup>();
  /** For coalescing: the group that already sends a tracepoint to a cell, and the names that get counter events. */
  private readonly groupOfHit = new Map<string, EnablerGroup>();
  private firstCountingNames: Set<string> | undefined;
  private readonly fallbacks: FallbackNotifiers[] = [];
  /** The tracepoints that process `pid` had when it last asked for a key, and the names that it has asked for since. */
  private late: { pid: number; catalog: Catalog; asked: Set<string> } | undefined;

  constructor(
    private readonly host: InstallationHost,
    private readonly object: UstObject,
  ) {}

  get isEmpty(): boolean {
    return this.parts.size === 0;
  }

  private get slots(): UserSlots {
    return this.object.slotsOf(this.host.connection.peer.uid);
  }

  /** Removes the rules that the object no longer has from the application, and installs the new ones. */
  async sync(): Promise<void> {
    for (const [rule, part] of this.parts) {
      if (!this.object.rules.includes(rule)) await this.remove(rule, part);
    }
    for (const rule of this.object.rules) {
      if (this.parts.has(rule) || !rule.covers(this.host.connection.peer)) continue;
      await this.install(rule);
    }
  }

  /** Frees the slots that the application borrowed, once it has gone. */
  abandon(): void {
    for (const slot of this.fallbacks.splice(0).flatMap(({ borrowed }) => borrowed)) this.slots.giveBack(slot);
  }

  private async install(rule: ActiveRule): Promise<void> {
    const { connection } = this.host;
    const { delivery } = rule;
    const part: InstalledRule = { enablers: new Map() };
    this.parts.set(rule, part);
    const inspected = await this.host.inspect(rule);
    if (rule.query.ustMode === "counter-events" && !inspected.hasCounterEvents) {
      this.object.missed(connection.peer, "its tracer is older than LTTng-UST 2.16, and has no counter events");
      return;
    }
    const current = countingNames(inspected.catalog);
    const counting = delivery.coalescingGroup === undefined ? current : (this.firstCountingNames ??= current);
    const takesCounterEvents = (name: string): boolean => counting.has(name);
    const plan = planFor(rule, this.object, { ...inspected, takesCounterEvents });

    if (plan.fallback.length > 0) {
      part.fallback = new FallbackNotifiers(connection, this.slots, plan.fallback, plan.countable);
      this.fallbacks.push(part.fallback);
      await part.fallback.arm();
    }
    part.onKey = (name, senderPid) => {
      if (!rule.matches(name)) return undefined;
      const isCounted = plan.countable.has(name) || this.admitLate(rule, name, senderPid, inspected.sharesIds);
      return isCounted ? this.slotFor(rule, name) : SCRATCH_SLOT;
    };
    const notifiers = plan.notifiers.map((entry) => ({
      ...entry,
      slot: this.slotFor(rule, entry.known.name),
      records: delivery.records?.format(entry.known, inspected.sharesIds),
    }));
    if (notifiers.length > 0) this.host.usedNotifiers = this.object.usedNotifiers = true;
    await this.addShadowNotifiers(rule, part, "evaluated", plan.evaluated, -1n);
    await this.addCounting(rule, part, "notifiers", notifiers);
    await this.addCounting(rule, part, "counter-events", plan.counterEvents);
    await this.addShadowNotifiers(rule, part, "unchecked", plan.unchecked, 1n);
  }

  private slotFor(rule: ActiveRule, name: string | undefined): number {
    const { id, onHits } = rule.delivery.destination(name);
    return this.slots.shared(rule.slotOwner, id, onHits);
  }

  private async group(key: string, open: () => Promise<EnablerGroup>): Promise<EnablerGroup> {
    const group = this.groups.get(key) ?? (await open());
    this.groups.set(key, group);
    return group;
  }

  private async add(part: InstalledRule, group: EnablerGroup, enablers: readonly Enabler[]): Promise<void> {
    if (part.onKey) group.keyHandlers.add(part.onKey);
    part.enablers.set(group, await group.add(enablers));
  }

  private async addCounting(
    { id, delivery }: ActiveRule,
    part: InstalledRule,
    kind: EnablerGroup["kind"],
    entries: readonly (PlannedEnabler & Enabler)[],
  ): Promise<void> {
    const { connection } = this.host;
    const open = (): Promise<EnablerGroup> =>
      kind === "counter-events"
        ? EnablerGroup.forCounterEvents(connection, this.slots)
        : EnablerGroup.forNotifiers(
            connection,
            this.slots,
            delivery.records?.pipe(connection.peer.uid, connection.protocol),
          );
    const byGroup = new Map<EnablerGroup, Enabler[]>();
    for (const entry of entries) {
      const { name } = entry.known;
      const coalesces = delivery.coalescingGroup !== undefined && name !== undefined;
      const hit = coalesces ? `${kind} ${name} ${delivery.destination(name).id}` : undefined;
      const shared = hit === undefined ? undefined : this.groupOfHit.get(hit);
      const group = shared ?? (await this.group(`${kind} ${delivery.coalescingGroup ?? id}`, open));
      if (hit !== undefined) this.groupOfHit.set(hit, group);
      byGroup.set(group, byGroup.get(group) ?? []);
      byGroup.get(group)?.push(entry);
    }
    for (const [group, enablers] of byGroup) await this.add(part, group, enablers);
  }

  private async addShadowNotifiers(
    { id }: ActiveRule,
    part: InstalledRule,
    role: string,
    entries: PlannedEnabler[],
    sign: bigint,
  ): Promise<void> {
    if (entries.length === 0) return;
    const slot = this.slots.shared(id, `shadow ${role}`, (hits) => {
      this.object.unevaluated += sign * hits;
      this.object.hadUncheckedHits = true;
    });
    const group = await this.group(`${role} ${id}`, () => EnablerGroup.forNotifiers(this.host.connection, this.slots));
    await this.add(
      part,
      group,
      entries.map((entry) => ({ ...entry, slot })),
    );
  }

  private async remove(rule: ActiveRule, part: InstalledRule): Promise<void> {
    this.parts.delete(rule);
    for (const [group, handles] of [...part.enablers].reverse()) {
      await group.disable(handles);
      if (part.onKey) group.keyHandlers.delete(part.onKey);
      if ([...this.parts.values()].some(({ enablers }) => enablers.has(group))) continue;
      for (const groups of [this.groups, this.groupOfHit]) {
        for (const [key, known] of groups) if (known === group) groups.delete(key);
      }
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

  /**
   * Decides whether a tracepoint that loaded late counts through its counter event. The application waits meanwhile.
   */
  private admitLate(rule: ActiveRule, name: string, senderPid: number, sharesIds: boolean): boolean {
    const { object } = this;
    const { peer } = this.host.connection;
    const { fallback } = this.parts.get(rule) ?? {};
    const tracepoint = this.lateTracepoint(name, senderPid);
    object.seen.add(name);
    this.checkLateFilter(rule, name, tracepoint, sharesIds);

    const isCovered = fallback?.covers(name) === true;
    if (tracepoint?.takesCounterEvents && !(isCovered && fallback.isAdopted)) {
      if (isCovered && fallback.leaveOut(name)) {
        void this.host.enqueue(async () => (this.parts.has(rule) ? fallback.arm() : undefined));
      }
      return true;
    }
    if (rule.query.ustMode === "counter-events") {
      object.missed(peer, ignoresCounterEvents(name.replace(/:.*/, ":*")));
      return true;
    }
    if (!tracepoint?.takesCounterEvents) object.learnt.add(name);
    if (isCovered && fallback.adopt(senderPid, rule.slotOwner, rule.delivery.destination(undefined).onHits))
      return false;
    object.missed(peer, `${ignoresCounterEvents(name.replace(/:.*/, ":*"))}; --ust-mode notifiers counts it`);
    return false;
  }

  private checkLateFilter(
    { filter }: ActiveRule,
    name: string,
    found: Tracepoint | undefined,
    sharesIds: boolean,
  ): void {
    if (!filter) return;
    const { peer } = this.host.connection;
    if (!found?.fields) {
      this.object.missed(peer, `the filter cannot be checked against the fields of ust:${name}`);
      return;
    }
    try {
      filter.compile({ name, fields: found.fields }, sharesIds);
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      this.object.typeMismatch(error);
      this.object.missed(peer, error.message);
    }
  }
}
