import type { Caveat } from "../../counting/caveats.ts";
import { Cleanup, closingAfter } from "../../common/cleanup.ts";
import type { Attached, Place, Shape } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import { ensureUsable, howToAllow, kernelDenied, mayWatchKernel } from "./access.ts";
import { countingPlace, type PerfScope } from "./scope.ts";
import { isKernelOnly } from "./events.ts";
import { CountedEvent } from "./counted-event.ts";
import { eventInfo, eventsOf, routesOf, type Routes } from "./routes.ts";
import { isInherited, SetuidWatch } from "./setuid.ts";
import type { HitSource, CounterSettings } from "../../counting/live-counter.ts";
import type { CellStore } from "../../counting/cell-store.ts";
import type { Query } from "../../query/query.ts";
import type { PerfEvent } from "../../abi/perf-event-names.ts";
import { knownKey } from "../../counting/routes.ts";

const scopeId = (target: PerfScope): string => JSON.stringify(target);

/** The events to open and their routes, and those that are `hidden` from this user. Throws what cannot be counted. */
export function planCount(
  shape: Shape,
  query: Query,
): { withKernel: boolean; hidden: PerfEvent[]; routed: { event: PerfEvent; routes: Routes }[] } {
  ensureUsable();
  const withKernel = mayWatchKernel();
  const { events, named } = eventsOf(query.probes);
  const hidden = withKernel ? [] : events.filter(isKernelOnly);
  const refused = hidden.find(({ name }) => named.has(name) || hidden.length === events.length);
  if (refused) throw kernelDenied(`perf:${refused.name}`);

  const routed = events
    .filter((event) => !hidden.includes(event))
    .map((event) => ({ event, routes: routesOf(shape, query, event) }));
  return { withKernel, hidden, routed };
}

/** One counter's events in the kernel. */
export class PerfHitSource implements HitSource {
  private events: CountedEvent[] = [];
  /** By `scopeId`. */
  private readonly watches = new Map<string, SetuidWatch>();
  private enabled: boolean;
  /** By token. `leftOut` is about events that the rule's globs match, but that this user cannot count. */
  private readonly rules = new Map<string, { knownKeys: Place[]; leftOut: Caveat[] }>();

  constructor(
    private readonly settings: CounterSettings,
    private readonly cells: CellStore,
  ) {
    this.enabled = settings.enabled;
  }

  attach(query: Query, target = countingPlace(query.scope)): Attached {
    const { withKernel, hidden, routed } = planCount(this.settings.shape, query);
    closingAfter(new Cleanup(), (opened) => {
      const needsWatch = isInherited(target) && !this.watches.has(scopeId(target));
      const watch = needsWatch ? opened.own(new SetuidWatch(target)) : undefined;
      const planned = routed.map(({ event, routes }) => ({
        counted: this.sharedEvent(event, target) ?? opened.own(new CountedEvent(event, target, withKernel)),
        routes,
      }));
      this.collect();
      opened.move();
      if (watch) this.watches.set(scopeId(target), watch);
      for (const { counted, routes } of planned) {
        counted.rules.set(query.token, routes);
        if (this.events.includes(counted)) continue;
        this.events.push(counted);
        if (this.enabled && target.kind !== "command") counted.setEnabled(true);
      }
    });
    const names = hidden.map(({ name }) => `perf:${name}`).join(", ");
    const message = `${names} happen in kernel mode alone, and are left out; to include them, ${howToAllow(1)}`;
    const knownKeys = routed.flatMap(
      ({ event, routes }) => knownKey(query, eventInfo(event)) ?? routes.flatMap((route) => route?.place ?? []),
    );
    this.rules.set(query.token, { knownKeys, leftOut: hidden.length > 0 ? [{ code: "user_only", message }] : [] });
    return { events: routed.length, notices: [] };
  }

  detach(token: string): Caveat[] {
    this.collect();
    const caveats = [...(this.rules.get(token)?.leftOut ?? [])];
    this.rules.delete(token);
    for (const event of this.events) event.rules.delete(token);
    const unused: (CountedEvent | SetuidWatch)[] = this.events.filter(({ rules }) => rules.size === 0);
    this.events = this.events.filter(({ rules }) => rules.size > 0);
    for (const [id, watch] of this.watches) {
      if (this.events.some(({ target }) => scopeId(target) === id)) continue;
      unused.push(watch);
      this.watches.delete(id);
    }
    for (const one of unused) {
      caveats.push(...one.caveats());
      one.close();
    }
    return caveats;
  }

  setEnabled(enabled: boolean): void {
    for (const event of this.events) event.setEnabled(enabled);
    this.enabled = enabled;
  }

  knownKeys(): Place[] {
    return [...this.rules.values()].flatMap(({ knownKeys }) => knownKeys);
  }

  caveats(): Caveat[] {
    const present = [...this.events, ...this.watches.values()].flatMap((one) => one.caveats());
    return [...[...this.rules.values()].flatMap(({ leftOut }) => leftOut), ...present];
  }

  close(): void {
    for (const event of this.events.splice(0)) event.close();
    for (const watch of this.watches.values()) watch.close();
    this.watches.clear();
  }

  collect(): void {
    for (const event of this.events) event.collect(this.cells);
  }

  /** Totals do not show which hits two scopes have in common, so coalescing rules must read the same totals. */
  private sharedEvent(event: PerfEvent, target: PerfScope): CountedEvent | undefined {
    if (!this.settings.coalesceHits) return undefined;
    const shared = this.events.find((other) => other.event.name === event.name);
    if (!shared || scopeId(shared.target) === scopeId(target)) return shared;
    throw new HitctlError("UNSUPPORTED", `--coalesce-hits cannot join two scopes of perf:${event.name}`, {
      hint: "give both rules the same scope, or use a counter without --coalesce-hits",
    });
  }
}
