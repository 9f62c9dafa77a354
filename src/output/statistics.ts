/** The statistics of `--stats`, in JSON and in tables. */
import type { Row } from "../counting/counter.ts";
import { statisticNames, statisticsOf, type Statistics, type StatisticName } from "../counting/statistics.ts";
import type { Unit } from "../counting/units.ts";
import type { Real, Signed } from "./json-members.ts";
import type { Column, Datum } from "./report.ts";
import { unitText } from "./units.ts";

/** Of the values of `--stats`. A row with no hit has a sum of 0, and null for the rest. */
export interface StatisticsJson {
  sum: Signed;
  min: Signed | null;
  max: Signed | null;
  mean: Real | null;
  /** Within 5% of the true percentile. Also null if the table of buckets was full, which a caveat then says. */
  p50: Signed | null;
  p90: Signed | null;
  p99: Signed | null;
}

/** A table asks for each row's statistics many times. */
const known = new WeakMap<object, Statistics>();

/** Undefined where there is none to show. */
export function statisticIn({ stats }: Pick<Row, "stats">, name: StatisticName): bigint | number | undefined {
  if (!stats) return undefined;
  if (!known.has(stats)) known.set(stats, statisticsOf(stats));
  return known.get(stats)?.[name] ?? undefined;
}

/** For people: with its unit, or else a mean to two decimals. */
export function statisticShown(row: Pick<Row, "stats">, name: StatisticName, unit: Unit | undefined): Datum {
  const value = statisticIn(row, name);
  if (value !== undefined && unit) return unitText(value, unit);
  return typeof value === "number" ? Number(value.toFixed(2)) : value;
}

/** Where there is room for only some, the first are shown. */
export const statisticsByUse: readonly StatisticName[] = ["p99", "p50", "max", "sum", "mean", "min", "p90"];

export const statisticColumns = (unit: Unit | undefined): Column<Row>[] =>
  statisticNames.map((name) => ({
    title: name,
    kind: "count",
    priority: -statisticsByUse.indexOf(name),
    value: (row) => statisticIn(row, name),
    shown: (row) => statisticShown(row, name, unit),
  }));
