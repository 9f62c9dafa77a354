/** How fast a counter's values change, from one reading to the next. */
import { identityOf, recentStats } from "../../counting/cells.ts";
import type { Counter, ReadRequest, Row } from "../../counting/counter.ts";
import { statisticRank } from "../../counting/row-order.ts";
import type { Distribution, StatisticName } from "../../counting/statistics.ts";
import type { CountResult } from "../../counting/result.ts";
import type { Signed, Real } from "../../output/json-members.ts";

/** Both are null where there is no earlier reading to go by. */
export interface Change {
  delta: Signed | null;
  /** For each second; null when unknown. */
  rate: Real | null;
}

/** Its `stats` are of the hits since the reading before, or in the first sample of all so far. */
export interface RateRow extends Row, Change {
  /** Of all the hits that `value` counts. */
  totalStats?: Distribution;
  /** The same for the same cell in every sample. */
  identity: string;
}

export interface RateSample extends CountResult, Change {
  rows: RateRow[];
  time: Date;
  /** Since the reading before. */
  seconds: number | null;
  /** Something cleared the counter since the reading before, so hits in between may be in neither. */
  reset: boolean;
}

/** What the rates depend on of a counter, which need not be a named one. */
export interface MeteredReading {
  counter: Pick<Counter, "id" | "rules" | "globalSumStep" | "enabled">;
  result: CountResult;
}

/** A watcher may be this late, as when it is paused, and still get the statistics of its interval. */
const WINDOW_GRACE_MS = 60_000;

/** What one watcher passes with each of its readings. */
export const newWindow = (interval: number): ReadRequest["window"] => ({
  id: `${process.pid}-${Math.random().toString(36).slice(2)}`,
  keptMs: 2 * interval + WINDOW_GRACE_MS,
});

export class RateMeter {
  private last: { id: string; at: number; total: bigint; values: Map<string, bigint> } | undefined;

  /** `result` must have every selected row. */
  sample({ counter, result }: MeteredReading, at = performance.now()): RateSample {
    const identified = Array.from(result.rows, (row) => ({ ...row, identity: identityOf(row) }));
    const values = new Map(identified.map(({ identity, value }) => [identity, value]));
    // A sum can fall by itself, and so can a CPU's value that moves into the global one.
    const canFall = counter.rules.some(({ sum }) => sum !== undefined) || (result.perCpu && counter.globalSumStep > 0);
    const wasCleared = ([identity, before]: [string, bigint]): boolean => {
      // A row that is left out is 0.
      const now = values.get(identity) ?? 0n;
      return canFall ? now === 0n && before !== 0n : now < before;
    };
    const { last } = this;
    const reset = last !== undefined && (last.id !== counter.id || [...last.values].some(wasCleared));
    const seconds = last ? (at - last.at) / 1000 : null;
    const changeTo = (value: bigint, before = 0n): Change =>
      seconds === null || reset
        ? { delta: null, rate: null }
        : { delta: value - before, rate: Number((Number(value - before) / seconds).toFixed(3)) };
    this.last = { id: counter.id, at, total: result.total, values };
    const rows = identified.map((row) => Object.assign(row, changeTo(row.value, last?.values.get(row.identity))));
    const statsIn = recentStats(result);
    for (const row of rows as RateRow[]) {
      if (!row.stats) continue;
      row.totalStats = row.stats;
      if (last?.id === counter.id) row.stats = statsIn?.(row.identity);
    }
    return { ...result, ...changeTo(result.total, last?.total), rows, time: new Date(), seconds, reset };
  }
}

/** Fastest first, whichever way it moves; then largest first. */
export const byRate = (a: Pick<RateRow, "rate" | "value">, b: Pick<RateRow, "rate" | "value">): number =>
  Math.abs(b.rate ?? 0) - Math.abs(a.rate ?? 0) || Number(b.value - a.value);

/** Sorts in place, with the largest first, and last the rows that have none. */
export function sortByStatistic<Wide extends Row>(rows: Wide[], name: StatisticName, sign = 1): Wide[] {
  const ranks = new Map(rows.map((row) => [row, statisticRank(row, name)]));
  return rows.sort((a, b) => {
    const [x = null, y = null] = [ranks.get(a), ranks.get(b)];
    return x === null || y === null ? Number(x === null) - Number(y === null) : sign * Number(x - y);
  });
}
