import { isDeepStrictEqual } from "node:util";
import { Selector } from "../../../../counting/selection.ts";
import { unsupported } from "../tracer/refusal.ts";
import type { HitSource, CounterSettings } from "../../../../counting/live-counter.ts";
import { CellTotals, type Totals, hitsIn, type HitsIn } from "./cell-totals.ts";
import { type RulePlan, type RoutedRule, type Routing, needsValue, planRule, routesId } from "./rule-plan.ts";
import type { Events } from "../events/events.ts";
import type { CellStore } from "../../../../counting/cell-store.ts";
import type { TracerQuery } from "../events/scope.ts";
import type { Attached, Place, Selection } from "../../../../counting/counter.ts";
import { targetIdentity, UNLISTED } from "../tracer/target.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import { returnSkips, skippedCaveats, notFollowedCaveats } from "./side-counts.ts";
import type { Tracer } from "../tracer/tracer.ts";
import { checkKeyOfTotals, type Route } from "../../../../counting/routes.ts";

/** Fills one of hitctl's counters. The kernel's values are 64 bits wide and never cleared, so this adds their growth. */
export class TracerHitSource implements HitSource {
  private readonly totals: CellTotals;
  private readonly plans = new Map<string, RulePlan>();
  /** By cell, since rules that share one have the same routes. A detached rule's stay until the next reset. */
  private readonly routed = new Map<string, Routing>();
  private collected: Totals = new Map();
  private atReset: Totals = new Map();
  private skips = 0n;
  private skipsAtReset = 0n;

  constructor(
    private readonly events: Events,
    private readonly settings: CounterSettings,
    private readonly cells: CellStore,
  ) {
    checkKeyOfTotals(settings.shape, needsValue);
    this.totals = new CellTotals(events.tracer, settings.enabled, settings.coalesceHits);
  }

  attach(query: TracerQuery): Attached {
    const plan = planRule(this.events, this.settings.shape, query);
    if (this.settings.coalesceHits) this.checkCoalescing(plan.routed);
    this.totals.attach(query.token, [...plan.routed, ...plan.side]);
    this.plans.set(query.token, plan);
    this.noteRoutes(plan);
    return { events: plan.events, notices: plan.notices };
  }

  private noteRoutes({ routed }: RulePlan): void {
    for (const { cell, routes, proper } of routed) {
      const all = [...(this.routed.get(cell)?.proper ?? []), ...proper];
      this.routed.set(cell, { routes, proper: [...new Map(all.map((one) => [routesId(one), one])).values()] });
    }
  }

  /** Rules coalesce by sharing a slot, which cannot tell whose filter passed. So they must agree on all or nothing. */
  private checkCoalescing(added: readonly RoutedRule[]): void {
    for (const { target, cell, routes } of [...this.plans.values()].flatMap(({ routed }) => routed)) {
      const overlaps = (other: RoutedRule): boolean =>
        other.target.name === target.name &&
        targetIdentity(other.target) === targetIdentity(target) &&
        other.cell !== cell &&
        other.routes.some(({ place }, cpu) => place && isDeepStrictEqual(place, routes[cpu]?.place));
      if (added.some(overlaps))
        throw unsupported(`LTTng cannot coalesce hits of ${target.name} across different sums or indexes`);
    }
  }

  detach(token: string): Caveat[] {
    const caveats = this.plans.get(token)?.caveats() ?? [];
    this.totals.detach(token);
    this.plans.delete(token);
    this.collect();
    return caveats;
  }

  setEnabled(enabled: boolean): void {
    this.totals.setEnabled(enabled);
  }

  collect(): void {
    const [before, now] = [this.collected, this.totals.read()];
    this.collected = now;
    for (const [cell, { routes }] of this.routed) {
      for (const [cpu, { place, amount }] of routes.entries()) {
        this.cells.count(place, cpu, (now.get(cell)?.[cpu] ?? 0n) - (before.get(cell)?.[cpu] ?? 0n), amount);
      }
    }
    this.cells.unreadable += hitsIn(now, before)("unreadable");
    const skips = returnSkips(hitsIn(now));
    if (skips > this.skips) this.skips = skips;
  }

  isOutdated(token: string): boolean {
    return (
      this.plans
        .get(token)
        ?.caveats()
        .some(({ code }) => code === "file_changed") ?? false
    );
  }

  knownKeys(): Place[] {
    return [...this.plans.values()].flatMap(({ knownKeys }) => knownKeys);
  }

  /** The hits since the last reset, as of the last `collect`. */
  get hits(): HitsIn {
    return hitsIn(this.collected, this.atReset);
  }

  caveats(selection: Selection): Caveat[] {
    const mixed = [...this.routed].filter(([cell, { proper }]) => proper.length > 0 && this.hits(cell) > 0n);
    return [
      ...[...this.plans.values()].flatMap((plan) => plan.caveats()),
      ...skippedCaveats(this.skips - this.skipsAtReset),
      ...notFollowedCaveats(this.hits("escaped")),
      ...mixed.flatMap(([, rule]) => mixedCaveats(this.events.tracer, rule, new Selector(selection))),
    ];
  }

  prepareReset(): () => void {
    const [totals, skips] = [new Map(this.collected), this.skips];
    // A process that was not followed may still run, so that caveat lasts as long as its rule.
    if ([...this.plans.values()].some(({ side }) => side.some(({ cell }) => cell === "escaped"))) {
      totals.set("escaped", this.atReset.get("escaped") ?? []);
    }
    return () => {
      [this.atReset, this.skipsAtReset] = [totals, skips];
      this.routed.clear();
      for (const plan of this.plans.values()) this.noteRoutes(plan);
    };
  }

  close(): void {
    this.totals.close();
  }
}

/** The key 'unknown' is true of every call in it, so it misleads only a selection that parts them. */
function mixedCaveats({ name }: Tracer, { routes, proper }: Routing, selector: Selector): Caveat[] {
  const isFaithful = ({ place, amount }: Route, own: Route | undefined): boolean =>
    amount === own?.amount &&
    (isDeepStrictEqual(place, own.place) ||
      (isUnknown(place, own.place) && selector.has(place as Place) === selector.has(own.place as Place)));
  const calls = `calls that ${name} has no name for`;
  const caveats: Caveat[] = [
    { code: "names_unknown", message: `${calls} count as 'unknown'; one with its own -e counts apart` },
  ];
  if (!proper.every((own) => routes.every((route, cpu) => isFaithful(route, own[cpu])))) {
    const message = `${calls} share a cell, and not all belong in it or in this selection`;
    caveats.push({ code: "cells_merged", message });
  }
  return caveats;
}

/** Whether the key `place` differs from the key `own` only where it says 'unknown'. */
const isUnknown = (place: Place | undefined, own: Place | undefined): boolean =>
  !!place &&
  !!own &&
  "key" in place &&
  "key" in own &&
  Object.entries(place.key).every(([name, value]) => value === own.key[name] || String(value).includes(UNLISTED));
