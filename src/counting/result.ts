import type { BackendName } from "./backend.ts";
import { isExact, unpairedCaveat, unreadableCaveat, type Caveat } from "./caveats.ts";
import { statsOf, type Reading, type Row, type Rule, type Shape } from "./counter.ts";
import { sortRows, type RowOrder } from "./row-order.ts";
import { TruncatedStacks } from "./stacks.ts";
import { emptyDistribution, unbucketed } from "./statistics.ts";
import { unitOf, type Unit } from "./units.ts";
import { HitctlError } from "../common/errors.ts";
import { plural } from "../common/text.ts";
import type { QueryColumn } from "../query/columns.ts";
import { TEMPLATE_COLUMN } from "../query/query.ts";
import { stackKindOf } from "../query/stack.ts";
import { flattened } from "../query/value.ts";

/** What `run`, `counter read` and `counter aggregate` answer. */
export interface CountResult extends Reading {
  backend: BackendName;
  exact: boolean;
  /** The sum of the selected rows, before any limit. */
  total: bigint;
  /** How many rows there were before any limit. */
  selected: number;
  shape: Shape;
  perCpu: boolean;
  /** One for each part of the rows' keys or indexes. */
  columns: ResultColumn[];
  /** Of the statistics, or else of the sum, where it is known. */
  unit?: Unit;
  /** What was counted, and what each hit added if all the rules agree on that. */
  probes: string[];
  sum?: string;
}

export type ResultColumn = Pick<QueryColumn, "name" | "logarithmic"> & {
  type: NonNullable<QueryColumn["type"]>;
  /** Of the values that a logarithm is taken of, where it is known. */
  unit?: Unit;
};

export interface Arrangement {
  /** By default keys go by value, most first; indexes, histograms and per-CPU rows go by key. */
  sort?: RowOrder;
  limit?: number;
}

interface Origin extends Pick<CountResult, "backend" | "shape" | "perCpu"> {
  /** One list for a keyed counter: its key's columns. For an indexed counter, a list for each rule's index. */
  columns: readonly (readonly QueryColumn[])[];
  /** What was counted, from which the units follow. */
  rules?: readonly Pick<Rule, "probes" | "since" | "sum">[];
}

/** Refuses an order that the rows of this shape cannot have. */
export function checkOrder(sort: RowOrder | undefined, shape: Shape): void {
  if (sort === undefined || sort === "key" || sort === "value" || statsOf(shape) !== undefined) return;
  throw new HitctlError("USAGE", `--sort ${sort} needs statistics, and there are none`, {
    hint: "count with --stats EXPRESSION, or sort by key or value",
  });
}

const sumOf = ({ rules = [] }: Origin): string | undefined =>
  new Set(rules.map(({ sum }) => sum)).size === 1 ? rules[0]?.sum : undefined;

function resultColumns({ shape, columns, rules = [] }: Origin, rows: readonly Row[]): ResultColumn[] {
  const unitAt = (i: number): Pick<ResultColumn, "unit"> => {
    const [first, ...others] = columns.map((list) => list[i]);
    if (!first?.logarithmic || others.some((other) => other?.name !== first.name)) return {};
    const unit = unitOf(first.expression.source, rules, true);
    return unit ? { unit } : {};
  };
  if (shape.kind === "indexed") {
    return shape.dimensions.map((_, i, { length }) => ({
      name: length === 1 ? "index" : `index${i}`,
      type: "integer",
      logarithmic: columns.length > 0 && columns.every((index) => index[i]?.logarithmic),
      ...unitAt(i),
    }));
  }
  const [keyColumns = []] = columns;
  // The counts of a rule with a key template outlast the rule, so only the rows tell whether that column is in use.
  const template = { name: TEMPLATE_COLUMN, type: "string", logarithmic: false } as const;
  const inUse = (shape.by.join() === "event" ? [...keyColumns, template] : []).filter(({ name }) =>
    rows.some(({ key }) => key?.[name] !== undefined),
  );
  return (inUse.length > 0 ? inUse : keyColumns).map(({ name, type, logarithmic }, i) => ({
    name,
    type: type ?? (rows.some(({ key }) => typeof flattened(key?.[name]) === "string") ? "string" : "integer"),
    logarithmic,
    ...unitAt(i),
  }));
}

function bucketCaveats(rows: readonly Row[]): Caveat[] {
  const short = rows.map(({ stats }) => (stats ? unbucketed(stats) : 0n)).filter((hits) => hits > 0n);
  if (short.length === 0) return [];
  const hits = plural(
    short.reduce((sum, one) => sum + one),
    "value",
  );
  const message = `${hits} found the table of buckets full, so the percentiles of ${plural(short.length, "row")} are not known; a larger --max-keys makes room`;
  return [{ code: "dropped", message }];
}

function nullKeyCaveats({ rows, caveats }: Reading, { rules = [] }: Origin): Caveat[] {
  const hasNull = ({ key }: Row): boolean => {
    for (const name in key) if (key[name] === null) return true;
    return false;
  };
  const unknown = rows.filter((row) => row.value !== 0n && hasNull(row));
  // That note says the same of the names of events, and why.
  if (unknown.length === 0 || caveats.some(({ code }) => code === "names_unknown")) return [];
  const amount = unknown.reduce((sum, { value }) => sum + value, 0n);
  const subject = rules.some(({ sum }) => sum !== undefined) ? `hits that add ${amount}` : plural(amount, "hit");
  return [{ code: "values_unknown", message: `a key could not be read for ${subject}, and is null` }];
}

function stackCaveats({ rows }: Reading, { shape, rules = [] }: Origin): Caveat[] {
  const names = shape.kind === "keyed" ? shape.by.filter(stackKindOf) : [];
  if (names.length === 0) return [];
  const truncated = new TruncatedStacks();
  for (const { key, value } of rows)
    truncated.add(
      names.map((name) => key?.[name] ?? null),
      value,
    );
  return truncated.caveats(rules.some(({ sum }) => sum !== undefined));
}

function impliedCaveats(reading: Reading, origin: Origin): Caveat[] {
  const { rows, dropped, unreadable, unpaired } = reading;
  const { shape } = origin;
  const caveats: Caveat[] = [];
  if (dropped !== 0n) {
    const cause = shape.kind === "keyed" ? `found no room (--max-keys is ${shape.maxKeys})` : "had no index in range";
    caveats.push({ code: "dropped", message: `${plural(dropped, "hit")} ${cause}` });
  }
  if (unreadable !== 0n) caveats.push(unreadableCaveat(unreadable));
  if (unpaired) caveats.push(unpairedCaveat(unpaired));
  for (const code of ["overflow", "underflow"] as const) {
    const flagged = rows.reduce((count, row) => count + Number(row[code]), 0);
    if (flagged > 0) caveats.push({ code, message: `${plural(flagged, "value")} ${code}ed and wrapped` });
  }
  if (statsOf(shape) !== undefined) caveats.push(...bucketCaveats(rows));
  return [...caveats, ...nullKeyCaveats(reading, origin), ...stackCaveats(reading, origin)];
}

/** Totals and sorts a reading, and adds the caveats that follow from its numbers and flags. */
export function countResult<Wide extends Row>(
  reading: Omit<Reading, "rows"> & { rows: Wide[] },
  origin: Origin,
  { sort, limit }: Arrangement = {},
): Omit<CountResult, "rows"> & { rows: Wide[] } {
  const { backend, shape, perCpu, rules = [] } = origin;
  if (statsOf(shape) !== undefined) for (const row of reading.rows) row.stats ??= emptyDistribution();
  const columns = resultColumns(origin, reading.rows);
  const stated = new Set(reading.caveats.map(({ code }) => code));
  const caveats = [...reading.caveats, ...impliedCaveats(reading, origin).filter(({ code }) => !stated.has(code))];
  const isRanking = shape.kind === "keyed" && !perCpu && !columns.some(({ logarithmic }) => logarithmic);
  const rows =
    limit === 0 ? [] : sortRows(reading.rows, { shape, columns, perCpu }, sort ?? (isRanking ? "value" : "key"));
  return {
    ...reading,
    backend,
    exact: isExact(caveats),
    caveats,
    total: reading.rows.reduce((sum, { value }) => sum + value, 0n),
    selected: reading.rows.length,
    rows: limit === undefined ? rows : rows.slice(0, limit),
    shape,
    perCpu,
    columns,
    unit: unitOf(statsOf(shape) ?? sumOf(origin), rules),
    probes: rules.flatMap(({ probes }) => probes),
    sum: sumOf(origin),
  };
}
