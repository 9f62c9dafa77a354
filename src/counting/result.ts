import type { BackendName } from "./backend.ts";
import { isExact } from "./caveats.ts";
import { statsOf, type Reading, type Row, type Rows, type RowSink, type Rule, type Shape } from "./counter.ts";
import type { RowOrder } from "./row-order.ts";
import { RowTable } from "./row-table.ts";
import { RowTally } from "./row-tally.ts";
import { emptyDistribution } from "./statistics.ts";
import { unitOf, type Unit } from "./units.ts";
import { HitctlError } from "../common/errors.ts";
import type { QueryColumn } from "../query/columns.ts";
import { TEMPLATE_COLUMN } from "../query/query.ts";

/** What `run`, `counter read` and `counter aggregate` answer. */
export interface CountResult extends Omit<Reading, "rows"> {
  rows: Rows;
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
  /** Each that a rule has, once. */
  conditions: Record<"filter" | "since" | "match", string[]>;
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
  rules?: readonly Pick<Rule, "probes" | "filter" | "since" | "match" | "sum">[];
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

function resultColumns({ shape, columns, rules = [] }: Origin, { parts }: RowTally): ResultColumn[] {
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
    parts.some((part) => part.name === name),
  );
  return (inUse.length > 0 ? inUse : keyColumns).map(({ name, type, logarithmic }, i) => ({
    name,
    type: type ?? (parts.some((part) => part.name === name && part.hasText) ? "string" : "integer"),
    logarithmic,
    ...unitAt(i),
  }));
}

/** Under a limit, at least so many rows are taken between one sort and the next. */
const MIN_CANDIDATES = 4000;

/** Takes the rows of a reading one by one, and makes its result. Under a limit it keeps only those that lead. */
export class ResultBuilder implements RowSink {
  private table: RowTable;
  private readonly tally: RowTally;
  private readonly hasStats: boolean;
  private readonly order: RowOrder;
  private readonly limit: number;
  /** In the order by value, a row with less than this is beyond the limit. */
  private least: bigint | undefined;

  constructor(
    private readonly origin: Origin,
    { sort, limit = Infinity }: Arrangement = {},
  ) {
    const { shape, perCpu, columns } = origin;
    const isRanking = shape.kind === "keyed" && !perCpu && !columns[0]?.some(({ logarithmic }) => logarithmic);
    this.table = new RowTable(shape);
    this.tally = new RowTally(shape);
    this.hasStats = statsOf(shape) !== undefined;
    this.order = sort ?? (isRanking ? "value" : "key");
    this.limit = limit;
  }

  push(row: Row): void {
    const { limit, least } = this;
    if (this.hasStats) row.stats ??= emptyDistribution();
    this.tally.add(row);
    if (limit === 0 || (least !== undefined && row.value < least)) return;
    this.table.push(row);
    if (this.table.length >= limit + Math.max(limit, MIN_CANDIDATES)) this.keepLeaders();
  }

  private leaders(): Rows {
    const names = resultColumns(this.origin, this.tally).map(({ name }) => name);
    return this.table.sorted(names, this.order, this.limit);
  }

  private keepLeaders(): void {
    const leaders = this.leaders();
    this.table = new RowTable(this.origin.shape);
    for (const row of leaders) {
      this.table.push(row);
      if (this.order === "value") this.least = row.value;
    }
  }

  /** Takes the rows that `reading` has too, and adds the caveats that follow from the numbers and flags. */
  finish(reading: Reading): CountResult {
    const { origin, tally } = this;
    const { backend, shape, perCpu, rules = [] } = origin;
    for (const row of reading.rows) this.push(row);
    const stated = new Set(reading.caveats.map(({ code }) => code));
    const isSum = rules.some(({ sum }) => sum !== undefined);
    const distinct = (name: keyof CountResult["conditions"]): string[] => [
      ...new Set(rules.flatMap((rule) => rule[name] ?? [])),
    ];
    const caveats = [...reading.caveats, ...tally.caveats(reading, isSum).filter(({ code }) => !stated.has(code))];
    return {
      ...reading,
      backend,
      exact: isExact(caveats),
      caveats,
      total: tally.total,
      selected: tally.rows,
      rows: this.leaders(),
      shape,
      perCpu,
      columns: resultColumns(origin, tally),
      unit: unitOf(statsOf(shape) ?? sumOf(origin), rules),
      probes: rules.flatMap(({ probes }) => probes),
      sum: sumOf(origin),
      conditions: { filter: distinct("filter"), since: distinct("since"), match: distinct("match") },
    };
  }
}

/** The result of a reading that has all its rows. */
export const countResult = (reading: Reading, origin: Origin, arrangement?: Arrangement): CountResult =>
  new ResultBuilder(origin, arrangement).finish(reading);
