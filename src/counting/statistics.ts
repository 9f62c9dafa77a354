/**
 * What `--stats` keeps of a row's values, and the statistics that follow from it.
 *
 * Values fall in numbered buckets. From -31 to 32 a bucket holds just the value that is its number. Beyond those, 16
 * buckets of equal width lie between one power of two and the next, so the middle of one is within 3.2% of all that it
 * holds. A bucket includes its upper bound, as in Prometheus, and every power of two is such a bound.
 */

export interface Distribution {
  count: bigint;
  /** Never wraps. */
  sum: bigint;
  /** Null with no values. */
  min: bigint | null;
  max: bigint | null;
  /** How many values each bucket holds, for those that hold any. They fall short of `count` if a table was full. */
  buckets: Map<number, bigint>;
}

export const statisticNames = ["sum", "min", "max", "mean", "p50", "p90", "p99"] as const;
export type StatisticName = (typeof statisticNames)[number];

/** Null is not known: there were no values, or for a percentile, some are in no bucket. */
export interface Statistics extends Pick<Distribution, "sum" | "min" | "max"> {
  mean: number | null;
  p50: bigint | null;
  p90: bigint | null;
  p99: bigint | null;
}

/** There are 2 to this power of buckets from one power of two to the next. */
export const PRECISION_BITS = 4;
const STEPS = 1 << PRECISION_BITS;

/** Numbers the magnitudes from 0 up, by their leading bits and how many bits follow those. */
function stepOf(magnitude: bigint): number {
  const shift = Math.max(0, magnitude.toString(2).length - 1 - PRECISION_BITS);
  return shift * STEPS + Number(magnitude >> BigInt(shift));
}

/** The least magnitude of a step. */
function startOf(step: number): bigint {
  const shift = Math.max(0, (step >> PRECISION_BITS) - 1);
  return BigInt(step - shift * STEPS) << BigInt(shift);
}

export const bucketOf = (value: bigint): number => (value > 0n ? 1 + stepOf(value - 1n) : 0 - stepOf(-value));

/** The largest value of a bucket. */
export const upperBound = (bucket: number): bigint => (bucket > 0 ? startOf(bucket) : -startOf(-bucket));

/** The smallest value of a bucket. */
export const lowerBound = (bucket: number): bigint => upperBound(bucket - 1) + 1n;

export const emptyDistribution = (): Distribution => ({ count: 0n, sum: 0n, min: null, max: null, buckets: new Map() });

export function addToBucket({ buckets }: Distribution, bucket: number, count: bigint): void {
  buckets.set(bucket, (buckets.get(bucket) ?? 0n) + count);
}

/** Makes the minimum and the maximum take in a value. */
export function widen(distribution: Distribution, value: bigint | null): void {
  if (value === null) return;
  if (distribution.min === null || value < distribution.min) distribution.min = value;
  if (distribution.max === null || value > distribution.max) distribution.max = value;
}

export function addValue(distribution: Distribution, value: bigint, times = 1n): void {
  distribution.count += times;
  distribution.sum += value * times;
  widen(distribution, value);
  addToBucket(distribution, bucketOf(value), times);
}

/** Adds the values of `other` to `distribution`, and returns that. */
export function mergeDistribution(distribution: Distribution, other: Distribution): Distribution {
  distribution.count += other.count;
  distribution.sum += other.sum;
  widen(distribution, other.min);
  widen(distribution, other.max);
  for (const [bucket, count] of other.buckets) addToBucket(distribution, bucket, count);
  return distribution;
}

/** A new distribution with the values of all the rows. */
export function distributionOf(rows: Iterable<{ stats?: Distribution }>): Distribution {
  const all = emptyDistribution();
  for (const { stats } of rows) if (stats) mergeDistribution(all, stats);
  return all;
}

/** How many values are in no bucket. */
export function unbucketed({ count, buckets }: Distribution): bigint {
  for (const held of buckets.values()) count -= held;
  return count;
}

/** How many values are at most `bound`. That is exact if `bound` ends a bucket, as 0 and each ±2^N do. */
export function countUpTo({ buckets }: Distribution, bound: bigint): bigint {
  const last = bucketOf(bound + 1n) - 1;
  let count = 0n;
  for (const [bucket, held] of buckets) if (bucket <= last) count += held;
  return count;
}

/** For each percentage, the least value that so many of the values do not exceed: the nearest rank. */
export function percentiles(distribution: Distribution, percentages: readonly number[]): (bigint | null)[] {
  const { count, min, max, buckets } = distribution;
  if (min === null || max === null || unbucketed(distribution) > 0n) return percentages.map(() => null);
  const ascending = [...buckets].sort(([a], [b]) => a - b);
  return percentages.map((percentage) => {
    const rank = (count * BigInt(Math.round(percentage * 1000)) + 99_999n) / 100_000n;
    if (rank <= 1n) return min;
    if (rank >= count) return max;
    let seen = 0n;
    const [bucket = bucketOf(max)] = ascending.find(([, held]) => (seen += held) >= rank) ?? [];
    const within = (value: bigint): bigint => (value < min ? min : value > max ? max : value);
    return (within(lowerBound(bucket)) + within(upperBound(bucket))) / 2n;
  });
}

export function statisticsOf(distribution: Distribution): Statistics {
  const { count, sum, min, max } = distribution;
  const [p50 = null, p90 = null, p99 = null] = percentiles(distribution, [50, 90, 99]);
  // Dividing the whole part first keeps the mean of equal values equal to them, however large their sum.
  const mean = count === 0n ? null : Number(sum / count) + Number(sum % count) / Number(count);
  return { sum, min, max, mean, p50, p90, p99 };
}
