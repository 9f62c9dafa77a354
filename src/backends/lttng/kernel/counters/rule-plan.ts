/** Turns a query into the tracer's rules, refusing whatever the tracer would accept and then get wrong. */
import { unsupported } from "../tracer/refusal.ts";
import type { CounterRule } from "./cell-totals.ts";
import { type Route, routesOfTotals, knownKey } from "../../../../counting/routes.ts";
import type { Attached, Place, Shape } from "../../../../counting/counter.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Events } from "../events/events.ts";
import { type TracerQuery, type Tracked, trackedFor, tracerScope, scopeTerms } from "../events/scope.ts";
import type { TracerEvent } from "../events/tracer-event.ts";
import { selectHits, eventOf, checked } from "../events/selection.ts";
import { takesBytecode } from "../tracer/target.ts";
import { sideRules } from "./side-counts.ts";
import { treeCheckRules } from "./tree-check.ts";
import { placeId } from "../../../../counting/cells.ts";

/** Where the hits of one of the tracer's rules go on each CPU. */
export interface Routing {
  routes: Route[];
  /** Where the rule counts several calls under one name: the routes that each would have on another back end. */
  proper: Route[][];
}

export type RoutedRule = CounterRule & Routing;

export interface RulePlan extends Attached {
  routed: RoutedRule[];
  side: CounterRule[];
  knownKeys: Place[];
  caveats: () => Caveat[];
}

export const needsValue = (source: string): Error =>
  unsupported(
    `LTTng counts hits by event and CPU alone, and cannot take ${source} from a hit`,
    "attach a filtered rule for each value",
  );

/** Equal for routes that send the same amounts to the same cells. */
export const routesId = (routes: readonly Route[]): string =>
  (new Set(routes).size > 1 ? routes : routes.slice(0, 1))
    .map(({ place, amount }) => `${place && `[${placeId(place)}]`}+${amount}`)
    .join();

export function planRule(events: Events, shape: Shape, query: TracerQuery): RulePlan {
  const { tracer } = events;
  const scope = tracerScope(query.scope);
  const resolved = events.resolve(query);
  const tracked = (event: TracerEvent): Tracked => trackedFor(event, scope, tracer.dialect.counterEvents);
  const routesOf = (event: TracerEvent): Route[] =>
    checked(event, () => routesOfTotals(shape, query, event.info, needsValue));
  const selections = selectHits(tracer, resolved.events, query.filter, scopeTerms(scope));
  const routed = selections.flatMap((selected): RoutedRule[] => {
    const event = eventOf(selected);
    const routes = routesOf(event);
    const cell = routesId(routes);
    const proper = selected.events.map(routesOf).filter((other) => routesId(other) !== cell);
    return selected.accepted ? [{ ...selected.accepted, cell, routes, proper, tracked: tracked(event) }] : [];
  });
  const { pids, timeNamespace } = scope;
  const pid = pids?.[0];
  const goesById = timeNamespace === undefined || resolved.events.some(({ target }) => !takesBytecode(target));
  const side = sideRules(tracer, selections, tracked, goesById ? pids : undefined);
  if (pid && timeNamespace) side.push(...treeCheckRules(events, { pid, timeNamespace }, resolved.events, query.filter));
  return {
    routed,
    side,
    knownKeys: selections.flatMap((one) => knownKey(query, eventOf(one).info) ?? []),
    events: resolved.count,
    notices: resolved.notices,
    caveats: resolved.caveats,
  };
}
