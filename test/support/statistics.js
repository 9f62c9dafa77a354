import { expect } from "vitest";

const magnitude = (value) => (value < 0n ? -value : value);

/** Checks statistics, whose integers are bigints, against all the values that they are of. */
export function expectStatistics(stats, values) {
  const sorted = values.toSorted((a, b) => (a < b ? -1 : 1));
  const sum = sorted.reduce((total, value) => total + value, 0n);
  expect(stats).toMatchObject({ sum, min: sorted[0], max: sorted.at(-1) });
  const mean = Number(sum) / sorted.length;
  expect(Math.abs(stats.mean - mean)).toBeLessThanOrEqual(Math.abs(mean) * 1e-12);
  for (const percentage of [50, 90, 99]) {
    const [given, truth] = [stats[`p${percentage}`], sorted[Math.ceil((percentage * sorted.length) / 100) - 1]];
    const isNear = magnitude(given - truth) * 20n <= magnitude(truth) && given >= stats.min && given <= stats.max;
    expect(isNear, `p${percentage} is ${given}, and truly ${truth}`).toBe(true);
  }
}

/** A row's `stats` from JSON, with each integer as the bigint that it is exactly. */
export function exactStats({ stats }) {
  const integers = ["sum", "min", "max", "p50", "p90", "p99"].map((name) => [
    name,
    BigInt(stats[`${name}_text`] ?? stats[name]),
  ]);
  return { mean: stats.mean, ...Object.fromEntries(integers) };
}
