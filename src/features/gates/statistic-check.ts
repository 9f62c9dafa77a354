/** Judging a limit on a statistic, of the hits of all the rows that its glob matches. */
import type { Row } from "../../counting/counter.ts";
import {
  bucketOf,
  distributionOf,
  lowerBound,
  percentiles,
  statisticsOf,
  upperBound,
  type Distribution,
} from "../../counting/statistics.ts";
import { rowMatcher, type JudgedRun, type Matches } from "./key-globs.ts";
import type { CheckResult, Limit } from "./limits.ts";

export type StatisticLimit = Limit & { statistic: string };

/** What is known of a statistic. */
interface Estimate {
  /** Null with no hits, and for a percentile whose buckets were dropped. */
  value: bigint | number | null;
  /** Of a percentile: the least and the most that it may be. */
  range?: [low: bigint, high: bigint];
}

export interface StatisticCheck extends StatisticLimit, Estimate {
  /** How many rows matched, and how many hits they have, in the run that came off worst. */
  matched: number;
  hits: bigint;
  /** The hits of rows with an unreadable or cut key, which might have matched. */
  undecided: bigint;
  result: CheckResult;
  /** Why the check is undecided. With `range` and another result, --allow-inexact has let `value` decide. */
  doubt?: "no_hits" | "range" | "keys" | "inexact";
}

function percentileOf(distribution: Distribution, percentage: number): Estimate {
  const { count, min, max } = distribution;
  const [value = null] = percentiles(distribution, [percentage]);
  if (min === null || max === null) return { value };
  if (value === null) return { value, range: [min, max] };
  // The first rank and the last are the minimum and the maximum, which are exact.
  const rank = Math.ceil((Number(count) * Math.round(percentage * 1000)) / 100_000);
  if (rank <= 1 || rank >= count) return { value, range: [value, value] };
  const [low, high] = [lowerBound(bucketOf(value)), upperBound(bucketOf(value))];
  return { value, range: [low < min ? min : low, high > max ? max : high] };
}

function estimate(statistic: string, distribution: Distribution): Estimate {
  if (statistic.startsWith("p")) return percentileOf(distribution, Number(statistic.slice(1)));
  return { value: statisticsOf(distribution)[statistic as "sum" | "min" | "max" | "mean"] };
}

const isBeyond = ({ kind }: Limit, value: bigint | number, bound: bigint | number): boolean =>
  kind === "max" ? value > bound : value < bound;

/** The result for just these rows. With `mayGuess`, a percentile's estimate stands for its range. */
function resultOf(limit: StatisticLimit, rows: readonly Row[], mayGuess = false): CheckResult {
  const distribution = distributionOf(rows);
  const { value, range } = estimate(limit.statistic, distribution);
  const { count, sum } = distribution;
  // The mean is rounded, and its sum is not.
  if (limit.statistic === "mean" && count > 0n) return isBeyond(limit, sum, limit.bound * count) ? "fail" : "pass";
  const extremes = value !== null && (mayGuess || !range) ? [value] : (range ?? []);
  const beyond = extremes.filter((extreme) => isBeyond(limit, extreme, limit.bound)).length;
  if (extremes.length > 0 && beyond === 0) return "pass";
  return extremes.length > 0 && beyond === extremes.length ? "fail" : "undecided";
}

/** Whether `result` stands, whichever of the doubtful rows belong. The worst case is all those that tell against it. */
function standsWith(limit: StatisticLimit, { matching, doubtful }: Matches, result: CheckResult): boolean {
  const ownLimit = limit.statistic === "sum" ? { ...limit, bound: 0n } : limit;
  const against = doubtful.filter((row) => resultOf(ownLimit, [row]) !== result);
  return against.length === 0 || resultOf(limit, [...matching, ...against]) === result;
}

/** More hits cannot bring back an extreme that is out of bounds, nor a sum of values that are never negative. */
const isBeyondRepair = ({ kind, statistic }: StatisticLimit, { min }: Distribution): boolean =>
  statistic === kind || (statistic === "sum" && kind === "max" && min !== null && min >= 0n);

interface Strictness {
  allowInexact: boolean;
  /** Hits may be missing from the result. */
  isInDoubt: boolean;
}

function checkRun(limit: StatisticLimit, matches: Matches, { allowInexact, isInDoubt }: Strictness): StatisticCheck {
  const { matching, doubtful } = matches;
  const distribution = distributionOf(matching);
  const hits = distribution.count;
  const undecided = distributionOf(doubtful).count;
  const found = { ...limit, ...estimate(limit.statistic, distribution), matched: matching.length, hits, undecided };
  const result = resultOf(limit, matching);
  if (result === "undecided")
    return { ...found, result: resultOf(limit, matching, allowInexact), doubt: hits === 0n ? "no_hits" : "range" };
  const isSettled = result === "fail" && isBeyondRepair(limit, distributionOf([...matching, ...doubtful]));
  if (allowInexact || isSettled) return { ...found, result };
  if (isInDoubt) return { ...found, result: "undecided", doubt: "inexact" };
  return standsWith(limit, matches, result) ? { ...found, result } : { ...found, result: "undecided", doubt: "keys" };
}

const severities: CheckResult[] = ["pass", "undecided", "fail"];

/** The limit must hold in every one of `runs`, so the check is that of the worst. */
export function checkStatistic(
  limit: StatisticLimit,
  runs: readonly JudgedRun[],
  strictness: Strictness,
): StatisticCheck {
  const isWorse = (one: StatisticCheck, other: StatisticCheck): boolean =>
    one.result === other.result
      ? one.value !== null && other.value !== null && isBeyond(limit, one.value, other.value)
      : severities.indexOf(one.result) > severities.indexOf(other.result);
  return runs
    .map(rowMatcher(limit))
    .map((matches) => checkRun(limit, matches, strictness))
    .reduce((worst, check) => (isWorse(check, worst) ? check : worst));
}
