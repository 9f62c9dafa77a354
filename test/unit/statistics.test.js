import { Chalk } from "chalk";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { CellStore } from "../../src/counting/cell-store.ts";
import { runSettings } from "../../src/counting/live-counter.ts";
import { countResult } from "../../src/counting/result.ts";
import { needsHit } from "../../src/counting/routes.ts";
import * as statistics from "../../src/counting/statistics.ts";
import { unitOf } from "../../src/counting/units.ts";
import { countsTable } from "../../src/output/counts.ts";
import { terminalTable } from "../../src/output/terminal.ts";
import { unitText } from "../../src/output/units.ts";
import { columnOf } from "../../src/query/columns.ts";
import { expectStatistics } from "../support/statistics.js";

const { addValue, bucketOf, countUpTo, distributionOf, emptyDistribution, statisticsOf } = statistics;

/** Of every magnitude, and often next to a power of two. */
const anyValue = fc
  .tuple(fc.bigInt(0n, 2n ** 64n - 1n), fc.integer({ min: 0, max: 64 }), fc.boolean(), fc.boolean())
  .map(([bits, shift, atEdge, isNegative]) => {
    const value = atEdge ? (1n << BigInt(shift % 64)) + (bits % 3n) - 1n : bits >> BigInt(shift);
    return isNegative ? -(value > 2n ** 63n ? value >> 1n : value) : value;
  });

function distribution(values) {
  const made = emptyDistribution();
  for (const value of values) addValue(made, value);
  return made;
}

test("the statistics of any values are exact or within 5%, however they were merged", () => {
  const parts = fc.array(fc.array(anyValue, { minLength: 1, maxLength: 100, size: "max" }), { minLength: 1 });
  fc.assert(
    fc.property(parts, (lists) => {
      const merged = distributionOf(lists.map((values) => ({ stats: distribution(values) })));
      expectStatistics(statisticsOf(merged), lists.flat());
    }),
  );
});

test("the buckets tile all values, and a percentile is within 5% at both ends of each", () => {
  const [least, most] = [-(2n ** 63n), 2n ** 64n - 1n];
  for (let bucket = bucketOf(least) + 1; bucket < bucketOf(most); bucket++) {
    for (const value of [statistics.lowerBound(bucket), statistics.upperBound(bucket)]) {
      expect(bucketOf(value)).toBe(bucket);
      expectStatistics(statisticsOf(distribution([least, value, most])), [least, value, most]);
    }
  }
});

test("the number of values up to 0 or a power of two is exact", () => {
  const bounds = [
    0n,
    ...Array.from({ length: 64 }, (_, power) => [2n ** BigInt(power), -(2n ** BigInt(power))]).flat(),
  ];
  fc.assert(
    fc.property(fc.array(anyValue), (values) => {
      const made = distribution(values);
      const expected = bounds.map((bound) => BigInt(values.filter((value) => value <= bound).length));
      expect(bounds.map((bound) => countUpTo(made, bound))).toEqual(expected);
    }),
  );
});

const shape = { kind: "keyed", by: ["fd"], maxKeys: 2, stats: "count" };
const resultOf = (reading, arrangement) =>
  countResult(reading, { backend: "ptrace", shape, perCpu: false, columns: [[columnOf("fd")]] }, arrangement);
const extremes = (rows) => Object.fromEntries(rows.map(({ key, stats }) => [key.fd, [stats.min, stats.max]]));

function store() {
  const cells = new CellStore(runSettings(shape));
  return {
    cells,
    hit: (fd, ...values) => values.forEach((value) => cells.count({ key: { fd } }, 0, 1n, value)),
    read: (request, known = []) => cells.read({ perCpu: false, zeros: false, ...request }, () => known),
  };
}

test("a reset leaves the extremes of the hits that came meanwhile, and of the keys that it did not select", () => {
  const { cells, hit, read } = store();
  hit(1n, 5n, 900n);
  hit(2n, 7n);
  const commit = cells.prepareReset({ keyGlob: "1" });
  hit(1n, 40n, 50n);
  hit(2n, 8n);
  hit(3n, 1n);
  expect(extremes(read().rows)).toEqual({ 1: [5n, 900n], 2: [7n, 8n] });
  commit();
  expect(extremes(read().rows)).toEqual({ 1: [40n, 50n], 2: [7n, 8n] });
  expect(read().dropped).toBe(1n);
});

test("each window has the hits since its own last reading, until it lapses", () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { hit, read } = store();
  const recent = (id) => read({ window: { id, keptMs: 1000 } }).recent;
  hit(1n, 1n, 1000n);
  expect([recent("quick"), recent("slow")]).toEqual([undefined, undefined]);
  hit(1n, 20n);
  expect(extremes(recent("quick"))).toEqual({ 1: [20n, 20n] });
  hit(1n, 30n);
  expect(extremes(recent("quick"))).toEqual({ 1: [30n, 30n] });
  expect(extremes(recent("slow"))).toEqual({ 1: [20n, 30n] });
  vi.advanceTimersByTime(1001);
  expect(recent("quick")).toEqual([]);
  expect(recent("slow")).toBeUndefined();
});

test("a row with no hit has no statistics, and sorts last by each", () => {
  const { hit, read } = store();
  hit(1n, -5n);
  hit(2n, -3n);
  const [...rows] = resultOf(read({ zeros: true }, [{ key: { fd: 0n } }]), { sort: "max" }).rows;
  expect(rows.map(({ key }) => key.fd)).toEqual([2n, 1n, 0n]);
  const none = { sum: 0n, min: null, max: null, mean: null, p50: null, p90: null, p99: null };
  expect(statisticsOf(rows[2].stats)).toEqual(none);
});

test("a null key is a note that says how many hits have it", () => {
  const { hit, read } = store();
  hit(null, 1n, 2n, 3n);
  const caveats = [{ code: "values_unknown", message: expect.stringContaining("3 hits") }];
  expect(resultOf(read())).toMatchObject({ exact: true, caveats });
});

test("an operation that is not known is taken to need the hit", () => {
  expect(needsHit({ op: "yet-to-come", type: { kind: "string" } })).toBe(true);
});

test.each([
  [0n, "nanoseconds", "0ns"],
  [999n, "nanoseconds", "999ns"],
  [999_990n, "nanoseconds", "1.0ms"],
  [1_234_567n, "nanoseconds", "1.2ms"],
  [-2500n, "nanoseconds", "-2.5us"],
  [7_200_000_000_000n, "nanoseconds", "7200.0s"],
  [12.345, "bytes", "12.3B"],
  [4096n, "bytes", "4.0KiB"],
  [2n ** 64n, "bytes", "16.0EiB"],
  [-11n, "bytes", "-11"],
])("%s %s is shown as %s", (value, unit, text) => expect(unitText(value, unit)).toBe(text));

test.each([
  ["duration", ["syscall-exit:*", "uretprobe:./a:f"], undefined, "nanoseconds"],
  ["duration", ["tracepoint:a:b"], undefined, undefined],
  ["duration", ["tracepoint:a:b"], "tracepoint:a:c", "nanoseconds"],
  ["start.count", ["tracepoint:a:b"], "syscall:write", "bytes"],
  ["ret", ["syscall-exit:read", "syscall-exit:pwrite64"], undefined, "bytes"],
  ["ret", ["syscall-exit:read", "syscall-exit:openat"], undefined, undefined],
  ["len", ["tracepoint:ext4:ext4_allocate_blocks"], undefined, undefined],
  ["bytes_req", ["tracepoint:kmem:kmalloc"], undefined, "bytes"],
  ["count & 1", ["syscall:write"], undefined, undefined],
])("%s on %s since %s is in %s", (source, probes, since, unit) =>
  expect(unitOf(source, [{ probes, since }])).toBe(unit),
);

test("a narrow terminal leaves out the statistics that matter least, and names them", () => {
  const { hit, read } = store();
  hit(1n, 1_000_000n, 3_000_000n);
  const shown = (width) => [...terminalTable(countsTable(resultOf(read())), width, new Chalk({ level: 0 }))].join("");
  expect(shown(200)).not.toContain("no room");
  expect(shown(62).split("\n")).toEqual([
    expect.stringMatching(/^FD +VALUE +SUM +MAX +MEAN +P50 +P99$/),
    expect.stringMatching(/^ 1 +2 +4,000,000 /),
    "no room for p90, min; --json has every column",
    "",
  ]);
});
