/** The values of `--stats` as Prometheus histograms. */
import { statsOf } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { countUpTo, unbucketed, type Distribution } from "../../counting/statistics.ts";
import { heading, rowLabeller } from "./exposition.ts";

/**
 * The powers of two up to 2^40 and the points halfway between them. Each ends one of hitctl's own buckets, so its count
 * is exact. They never depend on the values, or `rate()` and `sum by (le)` would mix different sets.
 */
const positiveBounds = Array.from({ length: 40 }, (_, power) => [2n << BigInt(power), 3n << BigInt(power)])
  .flat()
  .slice(0, -1);

/** Every digit of the nanoseconds is kept. */
function secondsText(nanoseconds: bigint): string {
  if (nanoseconds < 0n) return `-${secondsText(-nanoseconds)}`;
  const digits = String(nanoseconds).padStart(10, "0");
  return `${digits.slice(0, -9)}.${digits.slice(-9)}`.replace(/\.?0+$/, "");
}

interface Family {
  help: string;
  bounds: bigint[];
  text: (value: bigint) => string;
}

const families = {
  duration_seconds: {
    help: "How long the hits took, for each key.",
    bounds: positiveBounds.filter((bound) => bound >= 128n),
    text: secondsText,
  },
  value: { help: "The hits' values of --stats, for each key.", bounds: [-1n, 0n, 1n, ...positiveBounds], text: String },
} satisfies Record<string, Family>;

function familyOf({ shape, unit }: CountResult): keyof typeof families | undefined {
  if (statsOf(shape) === undefined) return undefined;
  return unit === "nanoseconds" ? "duration_seconds" : "value";
}

/** A row that has values in no bucket gives no buckets, since quantiles of the rest would be wrong. */
function* rowLines(name: string, { bounds, text }: Family, labels: string, stats: Distribution): Iterable<string> {
  if (unbucketed(stats) === 0n) {
    for (const bound of bounds) yield `${name}_bucket{${labels},le="${text(bound)}"} ${countUpTo(stats, bound)}\n`;
    yield `${name}_bucket{${labels},le="+Inf"} ${stats.count}\n`;
  }
  yield `${name}_sum{${labels}} ${text(stats.sum)}\n${name}_count{${labels}} ${stats.count}\n`;
}

/** A histogram for each row of the results that have statistics. `common` has the labels of a whole result. */
export function* histograms(prefix: string, results: readonly (CountResult & { common: string })[]): Iterable<string> {
  for (const [suffix, family] of Object.entries(families)) {
    const members = results.filter((result) => familyOf(result) === suffix && result.rows.length > 0);
    if (members.length > 0) yield heading(prefix + suffix, family.help, "histogram");
    for (const result of members) {
      const labelsOf = rowLabeller(result, result.common);
      for (const row of result.rows) if (row.stats) yield* rowLines(prefix + suffix, family, labelsOf(row), row.stats);
    }
  }
}
