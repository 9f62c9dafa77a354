/** From a hit to its cell. */
import { HitctlError } from "../common/errors.ts";
import type { ProbeKind } from "../query/probe.ts";
import { blankHit, evaluateInteger, evaluateValue, type Hit } from "../query/expression/evaluate.ts";
import { possibleCpuCount } from "../sys/kernel/cpus.ts";
import type { Place, Dimension, Shape, Key } from "./counter.ts";
import type { EventField, EventInfo } from "../query/event.ts";
import type { Query } from "../query/query.ts";
import { type EventPlan, planEvent } from "../query/plan.ts";
import type { QueryColumn } from "../query/columns.ts";
import { isInteger, type Term, subterms } from "../query/expression/typed.ts";
import { contextNamed } from "../query/expression/names.ts";
import { parseExpression } from "../query/expression/parse.ts";
import { namesIn } from "../query/expression/syntax.ts";

/** Where hits go and what each adds. With no place their index is out of range, and they are dropped. */
export interface Route {
  place: Place | undefined;
  /** Under `--stats`, the hit's value. */
  amount: bigint;
}

function clamp(value: bigint, { size, underflow, overflow }: Dimension): number | undefined {
  if (value < 0n) return underflow;
  return value >= size ? overflow : Number(value);
}

/** Undefined if the sum, the statistics or an index need a value that cannot be read. The filter is the caller's business. */
function routeOf<Field extends EventField>(
  shape: Shape,
  { columns }: Query,
  { values, sum, stats }: EventPlan<Field>,
  hit: Hit<Field>,
): Route | undefined {
  const measured = stats ?? sum;
  const amount = measured ? evaluateInteger(measured, hit) : 1n;
  if (amount === null) return undefined;
  if (shape.kind === "keyed") {
    const key: Key = {};
    values.forEach((term, i) => (key[(columns[i] as QueryColumn).name] = evaluateValue(term, hit)));
    return { place: { key }, amount };
  }
  const numbers = values.filter(isInteger).map((term) => evaluateInteger(term, hit));
  if (numbers.includes(null)) return undefined;
  const index = shape.dimensions.map((dimension, i) => clamp(numbers[i] as bigint, dimension));
  return { place: index.every((at) => at !== undefined) ? { index } : undefined, amount };
}

/** All that a per-CPU total tells of its hits. */
export const hitOnCpu = (cpu: number): Hit<EventField> => ({ ...blankHit, context: () => BigInt(cpu) });

/** The operations that read nothing of a hit themselves. Any that is not listed is taken to need the hit. */
const pureOperations: ReadonlySet<string> = new Set([
  ...["constant", "text", "errno", "log2", "bit-and", "arithmetic"],
  ...["compare", "match", "not", "and", "or"],
]);

/** Whether the term reads more of a hit than its event and its CPU. */
export const needsHit = (term: Term): boolean =>
  subterms(term).some((part) => (part.op === "context" ? part.name !== "cpu" : !pureOperations.has(part.op)));

/** What can give each hit's value, for the kinds of probe that the bpf back end lacks. */
const statsHints: Partial<Record<ProbeKind, string>> = {
  ust: "use --backend bpf with a usdt: or uprobe: probe on the same code, or list the values with hitctl trace --capture",
  perf: "use --backend bpf with a tracepoint: probe, or sample each hit with hitctl tprof monitor -e EVENT,=1",
};

function statsRefusal(source: string, kind: ProbeKind | undefined): HitctlError {
  const message = `--stats ${source} needs the value of each hit, and this back end is given only their number`;
  return new HitctlError("UNSUPPORTED", message, { hint: (kind && statsHints[kind]) ?? "use --backend bpf" });
}

/** Whether the term has one value for all of an event's hits, on whichever CPU. */
export const isFixed = (term: Term): boolean =>
  term.op === "text" || (!needsHit(term) && subterms(term).every(({ op }) => op !== "context"));

export type Router<Field extends EventField> = (hit: Hit<Field>) => Route | undefined;

/** Gives the routes of one event's hits. One that no hit can change, as under `--by event`, is worked out once. */
export function routerOf<Field extends EventField>(shape: Shape, query: Query, plan: EventPlan<Field>): Router<Field> {
  const route: Router<Field> = (hit) => routeOf(shape, query, plan, hit);
  if (![...plan.values, plan.sum, plan.stats].every((term) => !term || isFixed(term))) return route;
  const fixed = route(blankHit);
  return () => fixed;
}

/**
 * For a tracer that gives only a total for each event and CPU: the route of one event's hits on each possible CPU. The
 * filter is left to the tracer. `refusal` words the error for a key, index or sum that needs more of a hit.
 */
export function routesOfTotals(
  shape: Shape,
  query: Query,
  event: EventInfo,
  refusal: (source: string) => Error,
): Route[] {
  const plan = planEvent({ ...query, filter: undefined }, event);
  const tooRich = query.columns.find((_, i) => needsHit(plan.values[i] as Term))?.expression;
  const refused = tooRich ?? (plan.sum && needsHit(plan.sum) ? query.sum : undefined);
  if (refused) throw refusal(refused.source);
  if (query.stats && plan.stats && needsHit(plan.stats)) throw statsRefusal(query.stats.source, query.probes[0]?.kind);
  const route = routerOf(shape, query, plan);
  return Array.from({ length: possibleCpuCount() }, (_, cpu) => route(hitOnCpu(cpu)) as Route);
}

/** Refuses a key or statistics that no event's totals can give, so that a counter with no rule yet is refused too. */
export function checkKeyOfTotals(shape: Shape, refusal: (source: string) => Error, kind?: ProbeKind): void {
  if (shape.kind !== "keyed") return;
  const isKnown = (name: string): boolean => name === "event" || contextNamed(name) === "cpu";
  const isRich = (source: string): boolean => !namesIn(parseExpression(source).root).every(isKnown);
  const refused = shape.by.find(isRich);
  if (refused) throw refusal(refused);
  if (shape.stats !== undefined && isRich(shape.stats)) throw statsRefusal(shape.stats, kind);
}

/** The key that all of an event's hits have, if it is known before any of them: as under `--by event`. */
export function knownKey(query: Query, event: EventInfo): Place | undefined {
  if (query.role !== "key") return undefined;
  const plan = planEvent({ ...query, filter: undefined, sum: undefined, stats: undefined, since: undefined }, event);
  if (!plan.values.every(isFixed)) return undefined;
  const values = plan.values.map((term, i) => [query.columns[i]?.name, evaluateValue(term, hitOnCpu(0))]);
  return { key: Object.fromEntries(values) };
}
