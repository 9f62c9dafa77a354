import fc from "fast-check";
import { expect, test } from "vitest";
import { addValue, emptyDistribution } from "../../src/counting/statistics.ts";
import { parseBound } from "../../src/features/gates/limits.ts";
import { statisticText } from "../../src/features/gates/report/statistics.ts";
import { checkStatistic } from "../../src/features/gates/statistic-check.ts";
import { histograms } from "../../src/features/metrics/histogram.ts";
import { samples } from "./support.js";

function row(k, values) {
  const stats = emptyDistribution();
  for (const value of values) addValue(stats, BigInt(value));
  return { key: { k }, value: stats.count, stats };
}

const runOf = (...rows) => ({ rows, caveats: [] });
const check = (kind, text, runs, strictness = {}) =>
  checkStatistic({ kind, glob: "a*", ...parseBound(text, "--max") }, runs, strictness);
const upTo = (count) => Array.from({ length: count }, (_, i) => i + 1);

test("bounds are read with their units", () => {
  const bounds = {
    "10k": { bound: 10_000n },
    "p99:10ms": { statistic: "p99", bound: 10_000_000n, unit: "nanoseconds" },
    "p99.9: 1.5 µs": { statistic: "p99.9", bound: 1500n, unit: "nanoseconds" },
    "mean:4KiB": { statistic: "mean", bound: 4096n, unit: "bytes" },
    "sum:2MB": { statistic: "sum", bound: 2_000_000n, unit: "bytes" },
    "max:010s": { statistic: "max", bound: 10_000_000_000n, unit: "nanoseconds" },
    "min:-5": { statistic: "min", bound: -5n },
    "max:0xff": { statistic: "max", bound: 255n },
  };
  for (const [text, bound] of Object.entries(bounds)) expect(parseBound(text, "n"), text).toEqual(bound);
  const wrong = ["p0:1", "p100:1", "avg:1", "p99:", "p99:1,5ms", "p99:0.5ns", "p99:5m", "sum:1KB"];
  for (const text of wrong) expect(() => parseBound(text, "n"), text).toThrow();
});

/** Whether a limit holds, worked out from the values themselves. Undefined if there is no such statistic. */
function holds(kind, statistic, bound, values) {
  const sorted = values.toSorted((a, b) => a - b);
  const sum = values.reduce((total, value) => total + value, 0);
  const rank = Math.ceil((values.length * Number(statistic.slice(1))) / 100);
  if (values.length === 0 && statistic !== "sum") return undefined;
  const value = { sum, min: sorted[0], max: sorted.at(-1), mean: sum / values.length }[statistic] ?? sorted[rank - 1];
  return kind === "max" ? value <= bound : value >= bound;
}

test("a pass or a failure is true of the values, whichever of the unreadable keys would have matched", () => {
  const value = fc.integer({ min: -100, max: 300 });
  const values = fc.array(value, { maxLength: 12 });
  const statistics = fc.constantFrom("sum", "min", "max", "mean", "p25", "p50", "p90");
  const inputs = [fc.constantFrom("max", "min"), statistics, value, fc.tuple(values, values, values, values)];
  const property = fc.property(...inputs, (kind, statistic, bound, [a1, a2, unread, cut]) => {
    const rows = [row("a1", a1), row("a2", a2), row("b", [10_000]), row(null, unread), row("\\…", cut)];
    const { result } = check(kind, `${statistic}:${bound}`, [runOf(...rows)]);
    if (result === "undecided") return;
    for (const more of [[], unread, cut, [...unread, ...cut]])
      expect(holds(kind, statistic, bound, [...a1, ...a2, ...more])).toBe(result === "pass");
  });
  fc.assert(property, { numRuns: 3000 });
});

test("a sum beyond its limit is undecided if an unreadable key may bring it back", () => {
  const results = [-1, 1].map((value) => check("max", "sum:0", [runOf(row("a", [1]), row(null, [value]))]).result);
  expect(results).toEqual(["undecided", "fail"]);
});

test("a percentile is undecided just within its range", () => {
  const runs = [runOf(row("a1", upTo(500)), row("a2", upTo(1000).slice(500)))];
  const results = (kind, strictness) =>
    [896, 897, 912, 927, 928, 929].map((bound) => check(kind, `p90:${bound}`, runs, strictness).result[0]).join("");
  expect([results("max"), results("min"), results("max", { allowInexact: true })]).toEqual([
    "fuuupp",
    "ppuuuf",
    "ffpppp",
  ]);
  expect(statisticText(check("max", "p90:920", runs, { allowInexact: true }))).toBe(
    "p90 of a* is 897 to 928; --allow-inexact takes that for 912, within its max of 920",
  );
  expect(check("max", "p99.99:1000", runs)).toMatchObject({ range: [1000n, 1000n], result: "pass" });
});

test("a percentile without its buckets lies between the minimum and the maximum", () => {
  const partial = row("a", [10, 20, 30]);
  partial.stats.buckets.delete(20);
  const results = [9, 20, 30].map((bound) => check("max", `p50:${bound}`, [runOf(partial)], { allowInexact: true }));
  expect(results.map(({ result }) => result)).toEqual(["fail", "undecided", "pass"]);
});

test("missing hits leave a limit undecided, unless more hits could not mend it", () => {
  const result = ([kind, text]) => check(kind, text, [runOf(row("a", [10, 20]))], { isInDoubt: true }).result;
  const lost = ["max max:15", "max sum:15", "min min:15"].map((text) => text.split(" "));
  const open = ["max max:25", "max p99:15", "max mean:5", "max min:5", "min sum:99"].map((text) => text.split(" "));
  expect([new Set(lost.map(result)), new Set(open.map(result))]).toEqual([new Set(["fail"]), new Set(["undecided"])]);
});

test("a limit is judged by its worst run, and a run with no hit has no statistic", () => {
  const runs = [[5], [9], [7]].map((values) => runOf(row("a", values)));
  expect(check("max", "mean:9", runs)).toMatchObject({ value: 9, result: "pass" });
  expect(check("min", "mean:6", runs)).toMatchObject({ value: 5, result: "fail" });
  expect(check("max", "max:9", [...runs, runOf()], { allowInexact: true })).toMatchObject({
    value: null,
    result: "undecided",
    doubt: "no_hits",
  });
});

test.each([
  ["count", "value", 1, 85],
  ["duration", "duration_seconds", 1e9, 70],
])("each bucket of a histogram of %s holds just the values up to its bound", (stats, name, scale, series) => {
  const nearBound = fc.tuple(fc.nat(42), fc.constantFrom(2, 3), fc.constantFrom(-1, 0, 1));
  const value = nearBound.map(([power, factor, offset]) => factor * 2 ** power + offset);
  const property = fc.property(fc.array(fc.oneof(value, fc.nat(5))), (values) => {
    const result = {
      shape: { kind: "keyed", stats },
      unit: scale > 1 ? "nanoseconds" : undefined,
      columns: [],
      rows: [row("a", values)],
      common: 'c="c"',
    };
    const found = Object.entries(samples([...histograms("", [result])].join("")));
    const [[, sum], count] = found.slice(-2);
    expect([found.length, count]).toEqual([series, [`${name}_count{c="c"}`, values.length]]);
    expect(sum).toBe(values.reduce((total, one) => total + one, 0) / scale);
    for (const [text, held] of found.slice(0, -2)) {
      const bound = Number(/le="(.*)"/.exec(text)[1].replace("Inf", "Infinity"));
      expect(held, text).toBe(values.filter((one) => one / scale <= bound).length);
    }
  });
  fc.assert(property);
});
