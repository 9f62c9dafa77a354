/** The orders that rows can have. */
import type { Row } from "./counter.ts";
import { statisticsOf, type StatisticName } from "./statistics.ts";

/** By key or index, then by CPU. With "value" or a statistic the largest comes first, and that order settles ties. */
export type RowOrder = "key" | "value" | StatisticName;

/** For sorting with the largest first, and last the rows that have none. A mean is kept to six decimals. */
export function statisticRank({ stats }: Pick<Row, "stats">, name: StatisticName): bigint | null {
  const value = stats ? statisticsOf(stats)[name] : null;
  return value === null ? null : -(typeof value === "number" ? BigInt(Math.round(value * 1e6)) : value);
}

export const ascending = <T extends bigint | string>(a: T, b: T): number => (a < b ? -1 : a > b ? 1 : 0);

export const byRank = (a: bigint | null = null, b: bigint | null = null): number =>
  a === null || b === null ? Number(a === null) - Number(b === null) : ascending(a, b);
