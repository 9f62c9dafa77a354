/** Sends hits to named cells, through as many maps as it takes. Its totals only ever grow. */
import { Cleanup } from "../../../../common/cleanup.ts";
import type { CounterMap } from "./counter-map.ts";
import { CounterEventMap } from "./counter-event-map.ts";
import { FullBufferMap } from "./full-buffer-map.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import { addTo, type PerCpu, sumOf } from "../tracer/kernel-counter.ts";
import { countingModules, loadModules } from "../tracer/modules.ts";
import { GROUP_SLOTS, inGroups } from "../tracer/notifier-group.ts";
import { unsupported } from "../tracer/refusal.ts";
import type { Tracked } from "../events/scope.ts";
import type { TracerRule } from "../events/selection.ts";
import { isUnlisted, takesBytecode, targetIdentity, wildcardFor } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";

export interface CounterRule extends TracerRule {
  cell: string;
  tracked?: Tracked;
  /** The rule counts even while the others are disabled. */
  always?: boolean;
}

export type Totals = ReadonlyMap<string, PerCpu>;

/** The hits in a cell, on all CPUs together. */
export type HitsIn = (cell: string) => bigint;

export const hitsIn =
  (totals: Totals, since?: Totals): HitsIn =>
  (cell) =>
    sumOf(totals.get(cell)) - sumOf(since?.get(cell));

interface Slot {
  map: CounterMap;
  number: number;
  rule: CounterRule;
  /** Each owner's connections. A probe on code has one, which its owners share. */
  owners: Map<string, Handle[]>;
}

/** Rules can share a map if this is equal. */
const mapKey = ({ tracked, always }: CounterRule): string => `${tracked?.pids} ${tracked?.uid} ${always}`;
const slotKey = ({ target, cell }: CounterRule): string => `${targetIdentity(target)}\n${cell}`;

export class CellTotals {
  private readonly maps = new Map<CounterMap, Slot[]>();
  private readonly cleanups = new WeakMap<CounterMap, Cleanup>();
  private readonly retired = new Map<string, PerCpu>();

  /** With `coalesce`, rules that send one target to one cell share a slot, and so count a hit once. */
  constructor(
    private readonly tracer: Tracer,
    private enabled: boolean,
    private readonly coalesce = false,
  ) {}

  /** A failure leaves everything as it was. */
  attach(owner: string, rules: readonly CounterRule[]): void {
    const shared = new Map(this.liveSlots().map(({ rule }) => [slotKey(rule), rule]));
    const fresh: CounterRule[] = [];
    const joining: CounterRule[] = [];
    for (const rule of rules) {
      const first = this.coalesce ? shared.get(slotKey(rule)) : undefined;
      if (first && mapKey(first) !== mapKey(rule)) {
        throw unsupported(`LTTng cannot coalesce hits of ${rule.target.name} across these different scopes`);
      }
      shared.set(slotKey(rule), first ?? rule);
      (first ? joining : fresh).push(rule);
    }
    const undo = new Cleanup();
    try {
      const maps = this.batches(fresh).map((batch) => this.fill(undo, owner, batch));
      for (const [map, slots] of maps) this.maps.set(map, slots);
      undo.move();
      undo.defer(() => this.detach(owner));
      const slots = new Map(this.liveSlots().map((slot) => [slotKey(slot.rule), slot]));
      for (const rule of joining) this.join(slots.get(slotKey(rule)) as Slot, owner, rule);
      this.switchMaps();
    } catch (error) {
      undo.close();
      throw error;
    }
  }

  private liveSlots(): Slot[] {
    return [...this.maps.values()].flat().filter(({ owners }) => owners.size > 0);
  }

  private switchMaps(): void {
    for (const [map, [slot]] of this.maps) map.setEnabled(this.enabled || slot?.rule.always === true);
  }

  private batches(rules: readonly CounterRule[]): CounterRule[][] {
    const limit = this.tracer.dialect.counterEvents ? Infinity : GROUP_SLOTS;
    const withKey = (key: string): CounterRule[] => rules.filter((rule) => mapKey(rule) === key);
    return [...new Set(rules.map(mapKey))].flatMap((key) => inGroups(withKey(key), limit));
  }

  private fill(undo: Cleanup, owner: string, rules: readonly CounterRule[]): [CounterMap, Slot[]] {
    const [{ tracer }, cleanup] = [this, undo.own(new Cleanup())];
    loadModules(countingModules(tracer.dialect));
    const map: CounterMap = tracer.dialect.counterEvents
      ? new CounterEventMap(tracer, rules.length, rules[0]?.tracked ?? {}, cleanup)
      : new FullBufferMap(tracer, rules.length, cleanup);
    this.cleanups.set(map, cleanup);
    const slots = rules.map((rule, number): Slot => {
      const { target, filter } = rule;
      if (isUnlisted(target)) map.connect(number, ...wildcardFor(target));
      return { map, number, rule, owners: new Map([[owner, [map.connect(number, target, { filter })]]]) };
    });
    map.prepare();
    return [map, slots];
  }

  private join({ map, number, owners, rule: { target } }: Slot, owner: string, { filter }: CounterRule): void {
    const [shared] = takesBytecode(target) ? [] : [...owners.values()].flat();
    owners.set(owner, [...(owners.get(owner) ?? []), shared ?? map.connect(number, target, { filter })]);
  }

  /** What the owner's rules counted stays in the totals. */
  detach(owner: string): void {
    const unused: CounterMap[] = [];
    for (const [map, slots] of this.maps) {
      const owned = slots.filter(({ owners }) => owners.has(owner));
      const isShared = slots.some(({ owners }) => owners.size > (owners.has(owner) ? 1 : 0));
      for (const { owners } of owned) {
        const connections = new Set(owners.get(owner));
        owners.delete(owner);
        for (const other of [...owners.values()].flat()) connections.delete(other);
        if (isShared) for (const connection of connections) map.disconnect(connection);
      }
      if (!isShared) unused.push(map);
    }
    for (const map of unused) map.setEnabled(false);
    if (unused.length > 0) this.tracer.quiesce();
    for (const map of unused) {
      for (const { rule, number } of this.maps.get(map) ?? []) addTo(this.retired, rule.cell, map.read(number));
      this.maps.delete(map);
      this.cleanups.get(map)?.close();
    }
  }

  setEnabled(enabled: boolean): void {
    if (enabled === this.enabled) return;
    this.enabled = enabled;
    this.switchMaps();
    if (!enabled && this.maps.size > 0) this.tracer.quiesce();
  }

  /** Every cell that a rule has ever been sent to. */
  read(): Totals {
    const totals = new Map(this.retired);
    for (const [map, slots] of this.maps) {
      for (const { rule, number } of slots) addTo(totals, rule.cell, map.read(number));
    }
    return totals;
  }

  close(): void {
    // One wait for hits under way then serves every group.
    if (this.tracer.crashGuard) this.setEnabled(false);
    for (const map of this.maps.keys()) this.cleanups.get(map)?.close();
    this.maps.clear();
  }
}
