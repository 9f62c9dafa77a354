import type { Caveat } from "../../counting/caveats.ts";
import { Cleanup } from "../../common/cleanup.ts";
import type { Counter, Reading, ReadRequest, Rule } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import { ensureUsable, howToAllow, kernelDenied, mayWatchKernel } from "./access.ts";
import type { Target } from "./attach.ts";
import { Cells, type Arithmetic, type Snapshot } from "./cells.ts";
import { isKernelOnly, type PerfEvent } from "./events.ts";
import { Feed } from "./feed.ts";
import { eventsOf, parsePerfProbes, routesOf } from "./routes.ts";
import { isInherited, SetuidWatch } from "./setuid.ts";

type Settings = Arithmetic & Pick<Counter, "coalesceHits" | "enabled">;

const scopeId = (target: Target): string => JSON.stringify(target);

/** One counter: its rules' events in the kernel, and its cells here. */
export class Tally {
  readonly cells: Cells;
  private feeds: Feed[] = [];
  /** By `scopeId`. */
  private readonly watches = new Map<string, SetuidWatch>();
  private enabled: boolean;
  /** By token: events that a rule's globs match, but that this user cannot count. */
  private readonly leftOut = new Map<string, Caveat[]>();
  /** Of detached rules, whose hits are still in the cells. */
  private pastCaveats: Caveat[] = [];
  private pendingReset: { snapshot: Snapshot; explained: Caveat[] } | undefined;

  constructor(private readonly settings: Settings) {
    this.cells = new Cells(settings);
    this.enabled = settings.enabled;
  }

  /** Returns how many events the rule counts. If it fails, nothing has changed. */
  attach(rule: Rule, target: Target): number {
    const probes = parsePerfProbes(rule);
    ensureUsable();
    const withKernel = mayWatchKernel();
    const { events, named } = eventsOf(probes);
    const hidden = withKernel ? [] : events.filter(isKernelOnly);
    const refused = hidden.find(({ name }) => named.has(name) || hidden.length === events.length);
    if (refused) throw kernelDenied(`perf:${refused.name}`);

    const routed = events
      .filter((event) => !hidden.includes(event))
      .map((event) => ({ event, routes: routesOf(this.settings.shape, rule, event) }));
    const opened = new Cleanup();
    try {
      const needsWatch = isInherited(target) && !this.watches.has(scopeId(target));
      const watch = needsWatch ? opened.own(new SetuidWatch(target)) : undefined;
      const planned = routed.map(({ event, routes }) => ({
        feed: this.sharedFeed(event, target) ?? opened.own(new Feed(event, target, withKernel)),
        routes,
      }));
      this.collect();
      opened.move();
      if (watch) this.watches.set(scopeId(target), watch);
      for (const { feed, routes } of planned) {
        feed.rules.set(rule.token, routes);
        if (this.feeds.includes(feed)) continue;
        this.feeds.push(feed);
        if (this.enabled && target.kind !== "command") feed.setEnabled(true);
      }
    } finally {
      opened.close();
    }
    const names = hidden.map(({ name }) => `perf:${name}`).join(", ");
    const message = `${names} happen in kernel mode alone, and are left out; to include them, ${howToAllow(1)}`;
    this.leftOut.set(rule.token, hidden.length > 0 ? [{ code: "user_only", message }] : []);
    return routed.length;
  }

  /** Detaches every rule but those with these tokens. */
  keepRules(tokens: string[]): void {
    this.collect();
    for (const [token, caveats] of this.leftOut) {
      if (tokens.includes(token)) continue;
      this.pastCaveats.push(...caveats);
      this.leftOut.delete(token);
      for (const feed of this.feeds) feed.rules.delete(token);
    }
    for (const feed of this.feeds.filter(({ rules }) => rules.size === 0)) {
      this.pastCaveats.push(...feed.caveats());
      feed.close();
    }
    this.feeds = this.feeds.filter(({ rules }) => rules.size > 0);
    for (const [id, watch] of this.watches) {
      if (this.feeds.some(({ target }) => scopeId(target) === id)) continue;
      this.pastCaveats.push(...watch.caveats());
      watch.close();
      this.watches.delete(id);
    }
  }

  setEnabled(enabled: boolean): void {
    if (enabled !== this.enabled) for (const feed of this.feeds) feed.setEnabled(enabled);
    this.enabled = enabled;
  }

  read(request: ReadRequest): Reading {
    this.collect();
    const routes = this.feeds.flatMap(({ rules }) => [...rules.values()].flat());
    const rows = this.cells.rows(
      request,
      routes.flatMap((route) => route?.place ?? []),
    );
    const present = [...this.feeds, ...this.watches.values()].flatMap((source) => source.caveats());
    const all = [...this.pastCaveats, ...[...this.leftOut.values()].flat(), ...present];
    const caveats = [...new Map(all.map((caveat) => [caveat.message, caveat])).values()];
    return { rows, dropped: this.cells.dropped, unreadable: 0n, caveats };
  }

  beginReset(request: ReadRequest): Reading {
    const reading = this.read(request);
    const whole = request.index === undefined && request.keyGlob === undefined;
    this.pendingReset = { snapshot: this.cells.snapshot(request), explained: whole ? [...this.pastCaveats] : [] };
    return reading;
  }

  commitReset(): void {
    if (!this.pendingReset) return;
    const { snapshot, explained } = this.pendingReset;
    this.cells.subtract(snapshot);
    this.pastCaveats = this.pastCaveats.filter((caveat) => !explained.includes(caveat));
    this.pendingReset = undefined;
  }

  close(): void {
    for (const feed of this.feeds.splice(0)) feed.close();
    for (const watch of this.watches.values()) watch.close();
    this.watches.clear();
  }

  private collect(): void {
    for (const feed of this.feeds) feed.collect(this.cells);
  }

  /** Totals do not show which hits two scopes have in common, so coalescing rules must read the same totals. */
  private sharedFeed(event: PerfEvent, target: Target): Feed | undefined {
    const feed = this.settings.coalesceHits ? this.feeds.find((other) => other.event.name === event.name) : undefined;
    if (!feed || scopeId(feed.target) === scopeId(target)) return feed;
    throw new HitctlError("UNSUPPORTED", `--coalesce-hits cannot join two scopes of perf:${event.name}`, {
      hint: "give both rules the same scope, or use a counter without --coalesce-hits",
    });
  }
}
