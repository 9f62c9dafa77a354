/** Turns a rule into the events to open, and the cell that each event's hits on each CPU go to. */
import type { Shape } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import type { EventInfo } from "../../query/event.ts";
import { checkInteger } from "../../query/expression/check.ts";
import { evaluateInteger } from "../../query/expression/evaluate.ts";
import { globMatcher, hasWildcard } from "../../query/glob.ts";
import { noSuchProbe, type Probe } from "../../query/probe.ts";
import { missingEvent } from "./access.ts";
import { availableEvents, availablePmuEvents, isAvailable } from "./events.ts";
import { type Route, routesOfTotals, needsHit, hitOnCpu } from "../../counting/routes.ts";
import type { Query } from "../../query/query.ts";
import { eventNamed } from "../../counting/pmu-events.ts";
import { knownEvents, type PerfEvent } from "../../abi/perf-event-names.ts";

/** One for each possible CPU; undefined where the filter rejects the hits. */
export type Routes = (Route | undefined)[];

export const eventInfo = ({ name }: PerfEvent): EventInfo => ({
  name: `perf:${name}`,
  provider: "perf",
  shortName: name,
  fields: [],
  args: [],
});

/** Unless it is `forList`, a glob that matches generic events leaves out the PMUs' own, which far outnumber the counters. */
export function matchingEvents(probe: Probe, { forList = false } = {}): PerfEvent[] {
  if (probe.kind !== "perf") return [];
  if (!hasWildcard(probe.name)) {
    const exact = eventNamed(probe.name);
    return exact && isAvailable(exact) ? [exact] : [];
  }
  const matches = globMatcher(probe.name);
  const generic = knownEvents().filter((event) => matches(event.name) && isAvailable(event));
  if (generic.length > 0 && !forList) return generic;
  const own = availablePmuEvents((pmus) =>
    (probe.name.includes("/") ? pmus.fullNames() : pmus.names()).filter(matches),
  );
  return [...generic, ...own];
}

/** Each event once. Those in `named` were asked for by name, and not through a glob. */
export function eventsOf(probes: Probe[]): { events: PerfEvent[]; named: Set<string> } {
  const events = new Map<string, PerfEvent>();
  const named = new Set<string>();
  for (const probe of probes) {
    const matched = matchingEvents(probe);
    if (matched.length === 0) {
      const known = hasWildcard(probe.name) ? undefined : eventNamed(probe.name);
      const names = [...availableEvents(), ...availablePmuEvents()].map(({ name }) => name);
      throw known ? missingEvent(known) : noSuchProbe(probe, names);
    }
    for (const event of matched) {
      events.set(event.name, event);
      if (!hasWildcard(probe.name)) named.add(event.name);
    }
  }
  return { events: [...events.values()], named };
}

const refusal = (source: string): HitctlError =>
  new HitctlError("UNSUPPORTED", `perf: events are counted by event and cpu only, not by '${source}'`, {
    hint: "hitctl tprof monitor -e EVENT,=1 samples every hit with its process and address",
  });

/** The kernel gives totals by event and CPU, so the filter too can ask nothing else about a hit. */
export function routesOf(shape: Shape, query: Query, perfEvent: PerfEvent): Routes {
  const event = eventInfo(perfEvent);
  const routes = routesOfTotals(shape, query, event, refusal);
  if (!query.filter) return routes;
  const filter = checkInteger(query.filter, event);
  if (needsHit(filter)) throw refusal(query.filter.source);
  return routes.map((route, cpu) => (evaluateInteger(filter, hitOnCpu(cpu)) === 0n ? undefined : route));
}
