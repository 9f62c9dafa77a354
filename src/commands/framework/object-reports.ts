/** How counters and notifiers are described. */
import { hasGone, isExact, type Caveat } from "../../counting/caveats.ts";
import { statsOf } from "../../counting/counter.ts";
import type { Counter, Dimension, Rule, Shape, EventRule, Attached } from "../../counting/counter.ts";
import type { Listed, ListedCounter, ListedNotifier } from "../../objects/listing.ts";
import { plural } from "../../common/text.ts";
import { propertyTable, table, type Column, type Report, type Table } from "../../output/report.ts";
import type { Token, Exactness } from "../../output/json-members.ts";
import type { NotifierStatus, Notifier } from "../../counting/notifier.ts";
import type { BackendName } from "../../counting/backend.ts";
import { caveatsAbout } from "../../output/print.ts";
import type { Scope } from "../../query/scope.ts";

interface EventRuleJson extends Pick<EventRule, "probes" | "filter" | "since" | "match"> {
  token: Token;
  /** Empty for the whole system. */
  scope: Scope;
}

export interface RuleJson extends EventRuleJson, Pick<Rule, "index" | "sum"> {
  key_template?: string;
  ust_mode?: Rule["ustMode"];
}

type Intact<T> = Exclude<Listed<T>, { state: "damaged" }>;
type ObjectJson = { name: string; state: Intact<unknown>["state"]; backend: BackendName; enabled: boolean };
type DamagedJson = { name: string; state: "damaged" };
type ShapeJson = {
  kind: Shape["kind"];
  by?: string[];
  stats?: string;
  lines?: boolean;
  max_keys?: number;
  dimensions?: Dimension[];
};
type CountingJson = { bitness: Counter["bitness"]; global_sum_step: number; coalesce_hits: boolean; rules: RuleJson[] };
export type CounterJson = ObjectJson & ShapeJson & CountingJson;
/** Only a counter that can be read has these. `caveats` are those about its rules' targets. */
type HealthJson = { target_gone?: boolean; caveats?: Caveat[] };
type ListedCounterJson = (CounterJson & HealthJson) | DamagedJson;
export type CounterListJson = { counters: ListedCounterJson[] };
export type CounterShowJson = ListedCounterJson | CounterListJson;
type QueueJson = {
  captures: string[];
  lines?: boolean;
  buffer_size?: number;
  error_counter: string;
  error_counter_index: number;
};
export type NotifierJson = ObjectJson & EventRuleJson & QueueJson;
export type NotifierListJson = { notifiers: ((NotifierJson & Partial<Exactness & NotifierStatus>) | DamagedJson)[] };
export type MatchedJson = Pick<Attached, "events">;

const assignments = (values: object): string[] =>
  Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : [`${name}=${String(value)}`]));

const dimensionText = ({ size, ...spare }: Dimension): string => [size, ...assignments(spare)].join(",");

const shapeText = (shape: Shape): string =>
  shape.kind === "keyed" ? `by:${shape.by.join(",")}` : `size:${shape.dimensions.map(dimensionText).join("x")}`;

const scopeText = (scope: Scope): string => assignments(scope).join(",") || "system";

export const matchedText = (events: number | undefined): string =>
  events === undefined ? "" : `, matching ${plural(events, "event")}`;

function eventRuleJson({ token, probes, filter, since, match, scope }: EventRule): EventRuleJson {
  return { token, probes, filter, since, match, scope };
}

export function ruleJson(rule: Rule): RuleJson {
  const { index, keyTemplate, sum, ustMode } = rule;
  return { ...eventRuleJson(rule), index, key_template: keyTemplate, sum, ust_mode: ustMode };
}

export function counterJson({ name, state, backend, object: counter }: Intact<Counter>): CounterJson {
  const { shape } = counter;
  return {
    name,
    state,
    backend,
    enabled: counter.enabled,
    kind: shape.kind,
    ...(shape.kind === "keyed"
      ? { by: shape.by, stats: shape.stats, lines: shape.lines, max_keys: shape.maxKeys }
      : { dimensions: shape.dimensions }),
    bitness: counter.bitness,
    global_sum_step: counter.globalSumStep,
    coalesce_hits: counter.coalesceHits,
    rules: counter.rules.map(ruleJson),
  };
}

const listedCounterJson = ({ targetCaveats: caveats, ...listed }: ListedCounter): ListedCounterJson =>
  listed.object
    ? { ...counterJson(listed), target_gone: caveats && hasGone(caveats), caveats }
    : { name: listed.name, state: listed.state };

const caveatsOfTargets = (counters: ListedCounter[]): Caveat[] =>
  counters.flatMap(({ name, targetCaveats = [] }) => caveatsAbout(name, targetCaveats));

/** A table has such a column only while that has something to say. */
const columnIfUsed = <Row>(rows: readonly Row[], column: Column<NoInfer<Row>>): Column<Row>[] =>
  rows.some((row) => column.value(row) !== undefined) ? [column] : [];

function healthColumns(counters: ListedCounter[]): Column<ListedCounter>[] {
  const value = ({ targetCaveats = [] }: ListedCounter): string | undefined =>
    targetCaveats.find(({ code }) => code.startsWith("target_"))?.code;
  return columnIfUsed(counters, { title: "health", kind: "name", value });
}

const identityColumns: Column<Listed<unknown>>[] = [
  { title: "name", kind: "name", value: ({ name }) => name },
  { title: "backend", value: ({ backend }) => backend },
  { title: "state", value: ({ state }) => state },
];

export const counterListReport = (counters: ListedCounter[]): Report<CounterListJson> => ({
  json: () => ({ counters: counters.map(listedCounterJson) }),
  tables: () => [
    table(counters, [
      ...identityColumns,
      { title: "shape", value: ({ object }) => object && shapeText(object.shape) },
      ...columnIfUsed(counters, { title: "stats", value: ({ object }) => object && statsOf(object.shape) }),
      { title: "rules", kind: "number", value: ({ object }) => object?.rules.length },
      {
        title: "probes",
        value: ({ object }) => [...new Set(object?.rules.flatMap(({ probes }) => probes))].join(",") || undefined,
      },
      ...columnIfUsed(counters, {
        title: "since",
        value: ({ object }) => [...new Set(object?.rules.flatMap(({ since }) => since ?? []))].join(",") || undefined,
      }),
      ...healthColumns(counters),
    ]),
  ],
  caveats: caveatsOfTargets(counters),
  notes: counters.length > 0 ? [] : ["there are no counters"],
});

function counterTables(listed: Listed<Counter>): Table[] {
  if (!listed.object) return [propertyTable({ name: listed.name, state: listed.state })];
  const { shape, rules } = listed.object;
  const { name, backend, state, stats, max_keys, bitness, global_sum_step, coalesce_hits } = counterJson(listed);
  const shaped = {
    shape: shapeText(shape),
    ...(stats !== undefined && { stats }),
    ...(shape.kind === "keyed" && { max_keys }),
  };
  const properties = propertyTable({ name, backend, state, ...shaped, bitness, global_sum_step, coalesce_hits });
  const columns: Column<Rule>[] = [
    { title: "token", kind: "number", value: ({ token }) => token },
    { title: "probes", value: ({ probes }) => probes.join(",") },
    { title: "since", value: ({ since }) => since },
    { title: "match", value: ({ match }) => match?.join(",") },
    { title: "scope", value: ({ scope }) => scopeText(scope) },
    { title: "index", value: ({ index }) => index?.join(",") },
    { title: "key_template", value: ({ keyTemplate }) => keyTemplate },
    { title: "sum", value: ({ sum }) => sum },
    { title: "filter", kind: "prose", value: ({ filter }) => filter },
  ];
  const used = columns.flatMap((column) => columnIfUsed(rules, column));
  return rules.length > 0 ? [properties, table(rules, used)] : [properties];
}

/** With `single`, the document is the one counter's own. */
export const counterShowReport = (counters: ListedCounter[], single: boolean): Report<CounterShowJson> => ({
  json: () => (single && counters[0] ? listedCounterJson(counters[0]) : { counters: counters.map(listedCounterJson) }),
  tables: () => counters.flatMap(counterTables),
  caveats: caveatsOfTargets(counters),
});

export const notifierJson = ({ name, state, backend, object: notifier }: Intact<Notifier>): NotifierJson => ({
  name,
  state,
  backend,
  enabled: notifier.enabled,
  ...eventRuleJson(notifier),
  captures: notifier.captures,
  lines: notifier.lines,
  buffer_size: notifier.bufferSize,
  error_counter: notifier.errorCounter,
  error_counter_index: notifier.errorIndex,
});

function listedNotifierJson({ status, ...listed }: ListedNotifier): NotifierListJson["notifiers"][number] {
  if (!listed.object) return { name: listed.name, state: listed.state };
  return { ...notifierJson(listed), ...(status && { exact: isExact(status.caveats), ...status }) };
}

export const notifierListReport = (notifiers: ListedNotifier[]): Report<NotifierListJson> => ({
  json: () => ({ notifiers: notifiers.map(listedNotifierJson) }),
  tables: () => [
    table(notifiers, [
      ...identityColumns,
      { title: "token", kind: "number", value: ({ object }) => object?.token },
      { title: "delivered", kind: "count", value: ({ status }) => status?.delivered },
      { title: "queued", kind: "count", value: ({ status }) => status?.queued },
      { title: "lost", kind: "count", value: ({ status }) => status?.lost },
      { title: "error_counter", value: ({ object }) => object && `${object.errorCounter}[${object.errorIndex}]` },
      { title: "probes", value: ({ object }) => object?.probes.join(",") },
      ...columnIfUsed(notifiers, { title: "since", value: ({ object }) => object?.since }),
    ]),
  ],
  notes: notifiers.length > 0 ? [] : ["there are no notifiers"],
  caveats: notifiers.flatMap(({ name, status }) => caveatsAbout(name, status?.caveats ?? [])),
});
