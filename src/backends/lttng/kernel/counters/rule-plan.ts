/** Turns a counter's rule into taps, refusing whatever the tracer would accept and then get wrong. */
import type { Caveat } from "../../../../counting/caveats.ts";
import { expandKeyTemplate } from "../../../../counting/cells.ts";
import type { Counter, Key, Rule, Shape } from "../../../../counting/counter.ts";
import { evaluateInteger, type Hit } from "../../../../query/expression/evaluate.ts";
import { parseExpression } from "../../../../query/expression/parse.ts";
import type { EventField } from "../../../../query/event.ts";
import type { Events } from "../events/events.ts";
import { unsupported } from "../tracer/refusal.ts";
import { returnSkipRules } from "./return-skips.ts";
import { escapesFrom, scopeTerms, trackedFor, type TracerScope } from "../events/scope.ts";
import { eventOf, integerTerm, selectHits, coverageCaveats } from "../events/selection.ts";
import type { CounterRule } from "./cell-totals.ts";
import { takesBytecode } from "../tracer/target.ts";
import type { TracerEvent } from "../events/tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";

export type Place = { key: Key } | { index: number[] };

/** A row's cell is named by its place, as JSON. These count what belongs in no row. */
export const sideCells = { dropped: "dropped", unreadable: "unreadable", escaped: "escaped" } as const;

export const cellAt = (place: Place): string => JSON.stringify(place);
export const placeOf = (cell: string): Place | undefined =>
  cell.startsWith("{") ? (JSON.parse(cell) as Place) : undefined;

/** A process that starts while counting is disabled is missed later all the same. */
export const escapeRule = (tracer: Tracer, pid: number): CounterRule => ({
  ...escapesFrom(tracer, pid),
  cell: sideCells.escaped,
  always: true,
});

export function checkCounter({ shape, globalSumStep }: Pick<Counter, "shape" | "globalSumStep">): void {
  if (globalSumStep !== 0) throw unsupported("LTTng's counters have no global value, and ignore a global sum step");
  if (shape.kind === "keyed") {
    const other = shape.by.find((key) => key !== "event");
    if (other === undefined) return;
    const advice = other === "cpu" ? "see each CPU's count with counter read" : "attach a filtered rule for each value";
    throw unsupported(`LTTng's counters are keyed by event alone, not by ${other}`, advice);
  }
  if (shape.dimensions.length > 1) throw unsupported("LTTng's counters have one dimension");
  if (shape.dimensions.some(({ underflow, overflow }) => underflow !== undefined || overflow !== undefined)) {
    throw unsupported("LTTng's counters have no underflow or overflow index");
  }
}

function needsHit(): never {
  throw unsupported("LTTng cannot take an index from a hit's values", "attach a filtered rule for each index");
}

const noHit: Hit<EventField> = {
  integerField: needsHit,
  stringField: needsHit,
  context: needsHit,
  comm: needsHit,
  stringAt: needsHit,
};

function cellFor(shape: Shape, rule: Rule, event: TracerEvent): string {
  if (shape.kind === "keyed") {
    const { keyTemplate } = rule;
    const { info } = event;
    return cellAt({
      key: keyTemplate === undefined ? { event: info.name } : { name: expandKeyTemplate(keyTemplate, info) },
    });
  }
  const index = evaluateInteger(integerTerm(parseExpression(rule.index?.[0] ?? "0"), event), noHit) ?? -1n;
  const inRange = index >= 0n && index < (shape.dimensions[0]?.size ?? 0);
  return inRange ? cellAt({ index: [Number(index)] }) : sideCells.dropped;
}

export interface RulePlan {
  taps: CounterRule[];
  matched: TracerEvent[];
  /** How many events the probes matched. */
  events: number;
  notices: string[];
  caveats: () => Caveat[];
  /** Cells that count several calls together, with the cells that those would have on another back end. */
  mixedCells: { cell: string; proper: string[] }[];
}

export function planRule(events: Events, shape: Shape, rule: Rule & { scope: TracerScope }): RulePlan {
  const { tracer } = events;
  const { scope } = rule;
  if (rule.sum !== undefined) throw unsupported("LTTng's counters add 1 for each hit, and cannot sum a value");
  const resolved = events.resolve(rule.probes, rule.directory);
  const trackers = new Map(
    resolved.events.map((event) => [event, trackedFor(event, scope, tracer.dialect.counterEvents)]),
  );
  const taps: CounterRule[] = [];
  const mixedCells: RulePlan["mixedCells"] = [];
  for (const selected of selectHits(tracer, resolved.events, rule.filter, scopeTerms(scope))) {
    const tracked = trackers.get(selected.events[0]);
    const cell = cellFor(shape, rule, eventOf(selected));
    const proper = selected.events.map((event) => cellFor(shape, rule, event));
    if (proper.some((other) => other !== cell)) mixedCells.push({ cell, proper });
    if (selected.accepted) taps.push({ ...selected.accepted, cell, tracked });
    if (selected.unreadable) taps.push({ ...selected.unreadable, cell: sideCells.unreadable, tracked });
  }
  taps.push(...returnSkipRules(tracer, taps));
  const goesById = scope.timeNamespace === undefined || resolved.events.some(({ target }) => !takesBytecode(target));
  if (scope.pid !== undefined && goesById) taps.push(escapeRule(tracer, scope.pid));
  return {
    taps,
    matched: resolved.events,
    events: new Set(resolved.events.map(({ info }) => info.name)).size,
    notices: resolved.notices,
    caveats: coverageCaveats(tracer, resolved),
    mixedCells,
  };
}
