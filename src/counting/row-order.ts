/** Sorting rows. Comparing a million of them through their keys is slow, so each column first becomes numbers. */
import type { Row, Shape } from "./counter.ts";
import { statisticsOf, type StatisticName } from "./statistics.ts";
import { flattened, type Value } from "../query/value.ts";

export type RowOrder = "key" | "value" | StatisticName;

type Column = (row: Row) => Value | number | undefined;

/** Numbers, then strings, then null. */
function ranksOf(values: ReturnType<Column>[]): Map<ReturnType<Column>, number> {
  const distinct = [...new Set(values)];
  const integers = distinct.filter((value) => typeof value === "bigint").sort((a, b) => (a < b ? -1 : 1));
  const strings = distinct.filter((value) => typeof value === "string").sort();
  const ranks = new Map<ReturnType<Column>, number>();
  for (const group of [integers, strings, [null, undefined]]) for (const value of group) ranks.set(value, ranks.size);
  return ranks;
}

/** A number for each row that sorts as its value in `column` does. */
function sortKeys(rows: readonly Row[], column: Column): Float64Array {
  const values = rows.map((row) => flattened(column(row)));
  const keys = new Float64Array(values.length);
  const areSmall = values.every(
    (value, i) => value !== null && typeof value !== "string" && Number.isSafeInteger((keys[i] = Number(value))),
  );
  if (areSmall) return keys;
  const ranks = ranksOf(values);
  values.forEach((value, i) => (keys[i] = ranks.get(value) ?? 0));
  return keys;
}

interface Layout {
  shape: Shape;
  columns: readonly { name: string }[];
  perCpu: boolean;
}

/** For sorting with the largest first, and last the rows that have none. A mean is kept to six decimals. */
export function statisticRank({ stats }: Pick<Row, "stats">, name: StatisticName): bigint | null {
  const value = stats ? statisticsOf(stats)[name] : null;
  return value === null ? null : -(typeof value === "number" ? BigInt(Math.round(value * 1e6)) : value);
}

/** By key or index, then by CPU. With "value" or a statistic the largest comes first, and that order settles ties. */
export function sortRows<Wide extends Row>(rows: readonly Wide[], layout: Layout, order: RowOrder): Wide[] {
  const columns = layout.columns.map(({ name }, i): Column =>
    layout.shape.kind === "keyed" ? ({ key }) => key?.[name] : ({ index }) => index?.[i],
  );
  if (order === "value") columns.unshift(({ value }) => -value);
  else if (order !== "key") columns.unshift((row) => statisticRank(row, order));
  if (layout.perCpu) columns.push(({ cpu }) => cpu);
  const width = columns.length;
  const keys = new Float64Array(rows.length * width);
  columns.forEach((column, at) => sortKeys(rows, column).forEach((key, row) => (keys[row * width + at] = key)));
  const compare = (a: number, b: number): number => {
    for (let at = 0; at < width; at++) {
      const difference = (keys[a * width + at] ?? 0) - (keys[b * width + at] ?? 0);
      if (difference !== 0) return difference < 0 ? -1 : 1;
    }
    return 0;
  };
  return rows
    .map((_, row) => row)
    .sort(compare)
    .map((row) => rows[row] as Wide);
}

export const ascending = <T extends bigint | string>(a: T, b: T): number => (a < b ? -1 : a > b ? 1 : 0);
