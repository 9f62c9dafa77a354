import fc from "fast-check";
import { expect, test } from "vitest";
import { parseCount } from "../../src/common/quantities.ts";
import { parseTolerance, splitAssignment } from "../../src/features/gates/amounts.ts";
import { findUncounted } from "../../src/features/gates/coverage.ts";
import { spreadRows } from "../../src/features/gates/spread.ts";
import { judge } from "../../src/features/gates/verdict.ts";
import { globMatcher } from "../../src/query/glob.ts";
import { parseListenAddress } from "../../src/features/metrics/listen-address.ts";
import { parseProbe } from "../../src/query/probe.ts";
import { parseQuery } from "../../src/query/query.ts";
import { RateMeter } from "../../src/features/live/rates.ts";
import { syscallEvents } from "../../src/query/syscall-events.ts";
import { rowSeries } from "../../src/features/metrics/exposition.ts";
import { sparkline } from "../../src/features/live/top-view.ts";

const rowsOf = (values) => Object.entries(values).map(([k, value]) => ({ key: { k }, value: BigInt(value) }));

test("counts are read as people and programs write them", () => {
  const counts = {
    "1_000": 1000n,
    "10k": 10_000n,
    "1.5k": 1500n,
    "2M": 2_000_000n,
    "50.0": 50n,
    "1e3": 1000n,
    "010": 10n,
    "0x10": 16n,
    "-5": -5n,
    "9007199254740993": 9007199254740993n,
  };
  for (const [text, count] of Object.entries(counts)) expect(parseCount(text, "n"), text).toBe(count);
  for (const text of ["", "1.5", "1,000", "1.000", "1 000", "10m", "1.2345k", "1e30", "ten", "5%"]) {
    expect(() => parseCount(text, "n"), text).toThrow();
  }
});

test("tolerances", () => {
  expect(parseTolerance("2.5 % + 1k", "t")).toEqual({ millionths: 25_000n, count: 1000n });
  expect(parseTolerance("5%+1.5k", "t").count).toBe(1500n);
  expect(parseTolerance("10", "t")).toEqual({ millionths: 0n, count: 10n });
  for (const text of ["-5%", "0.05", "%", "5%%", "-1"]) expect(() => parseTolerance(text, "t"), text).toThrow();
});

test("spaces round = are no part of a glob", () => {
  expect(["a = 1", "a =1", "a=b=1"].map(splitAssignment)).toEqual([
    ["a", "1"],
    ["a ", "1"],
    ["a=b", "1"],
  ]);
});

test.each([
  ["*.key", "/long/pa\\…", 5n],
  ["/long/path", "/long/pa\\…", 5n],
  ["/long/é", "/long/\\xc3\\…", 5n],
  ["/etc/*", "/long/pa\\…", 0n],
  ["*.key", "/whole\\\\…", 0n],
  ["/etc/*", null, 5n],
  ["*", null, 0n],
])("a max on %s, with 5 hits of %s, leaves %s undecided", (glob, k, undecided) => {
  const runs = [{ rows: [{ key: { k }, value: 5n }], caveats: [] }];
  const check = (bound, allowInexact) =>
    judge({ limits: [{ kind: "max", glob, bound }], ignores: [], allowInexact }, runs, { caveats: [] }).limits[0];
  const { value } = check(0n);
  expect(check(value + undecided)).toMatchObject({ undecided, result: "pass" });
  expect(check(value + undecided - 1n).result).toBe(undecided === 0n ? "fail" : "undecided");
  expect(check(value, true).result).toBe("pass");
});

test.each([
  ["syscall:statx", ["names_unknown"], 5n],
  ["syscall-exit:statx", ["names_unknown"], 0n],
  ["syscall:statx", [], 0n],
])("a max on %s, with 5 unknown calls and the caveats %s, leaves %s undecided", (glob, codes, undecided) => {
  const runs = [{ rows: [{ key: { event: "syscall:unknown" }, value: 5n }], caveats: codes.map((code) => ({ code })) }];
  const { limits } = judge({ limits: [{ kind: "max", glob, bound: 0n }], ignores: [] }, runs, { caveats: [] });
  expect(limits).toMatchObject([{ undecided, result: undecided === 0n ? "pass" : "undecided" }]);
});

test("the most specific tolerance wins, whatever the order", () => {
  const rows = spreadRows([{ rows: rowsOf({ abc: 100, abd: 100, x: 100, y: 100 }) }]);
  const tolerances = Object.entries({ abc: "1", "ab*": "2%", "*": "3%+1", y: "any" }).map(([glob, text]) => ({
    glob,
    amount: parseTolerance(text),
  }));
  for (const order of [tolerances, tolerances.toReversed()]) {
    const { baseline } = judge({ limits: [], tolerances: order, ignores: [], baseline: { rows } }, [], {
      rows,
      caveats: [],
    });
    expect(baseline.keys.map(({ allowed }) => allowed)).toEqual([101n, 102n, 104n, null]);
  }
});

test("a key that a run lacks was 0 in it, and null is not the string null", () => {
  const runs = [{ a: 5, b: 1 }, { a: 7 }, { a: 6 }, { a: 9 }].map((values) => ({ rows: rowsOf(values) }));
  expect(spreadRows(runs)).toMatchObject([
    { value: 6n, min: 5n, max: 9n },
    { value: 0n, min: 0n, max: 1n },
  ]);
  expect(spreadRows([{ rows: [null, "null"].map((k) => ({ key: { k }, value: 1n })) }])).toHaveLength(2);
});

function isCounted(glob, probe, by, filter) {
  const query = parseQuery({ probes: [probe], filter }, "key", by.split(","));
  const events = probe.startsWith("syscall") ? syscallEvents(query.probes[0]) : undefined;
  return findUncounted([{ glob, origin: "--max" }], query, events) === undefined;
}

test.each([
  ["syscall:open*", "syscall:*", "event", true],
  ["syscall:write", "syscall:read", "event", false],
  ["syscall-exit:read", "syscall:read", "event", false],
  ["syscall:read", "syscall:read", "event,comm", false],
  ["syscall:read,*", "syscall:read", "event,comm", true],
  ["syscall:read", "syscall:read", "comm", false],
  ["nginx,3", "syscall:read", "comm,fd", true],
  ["3,nginx", "syscall:read", "comm,fd", false],
  ["*,ENOENT", "syscall-exit:openat", "event,errno", true],
  ["*,ENOENTT", "syscall-exit:openat", "event,errno", false],
  ["*,2", "syscall-exit:openat", "event,errno", false],
  ["*,0", "syscall-exit:openat", "event,errno", true],
  ["*,4000", "syscall-exit:openat", "event,errno", true],
  ["-2", "syscall-exit:openat", "ret", true],
  ["-1", "syscall:read", "fd", false],
  ["-1", "syscall:read", "log2(count)", true],
  ["0644", "syscall:openat", "mode", false],
  ["10", "syscall:read", "fd", true],
  ["fifteen-letters", "syscall:read", "comm", true],
  ["fifteen-letters*,3", "syscall:read", "comm,fd", true],
  ["sixteen--letters", "syscall:read", "comm", false],
  ["sixteen--letters*", "syscall:read", "comm,fd", false],
  ["éééééééé", "syscall:read", "comm", false],
  ["\\xff\\xff\\xff\\xff", "syscall:read", "comm", true],
  ["ust:app:start", "ust:app:*", "event", true],
  ["ust:other:start", "ust:app:*", "event", false],
])("whether %s is counted by %s --by %s: %s", (glob, probe, by, expected) => {
  expect(isCounted(glob, probe, by)).toBe(expected);
});

test("an event that the filter shuts out is not counted", () => {
  const filter = 'event != "syscall:write" && pid > 1';
  expect(["read", "write"].map((name) => isCounted(`syscall:${name}`, "syscall:*", "event", filter))).toEqual([
    true,
    false,
  ]);
});

test("a glob on events is counted just when it matches one", () => {
  const names = syscallEvents(parseProbe("syscall:re*")).map(({ name }) => name);
  const globs = fc.array(fc.constantFrom("*", "?", "syscall:", "re", "a", "d", "v", "\\*"), {
    minLength: 1,
    maxLength: 6,
  });
  const agrees = (pieces) =>
    isCounted(pieces.join(""), "syscall:re*", "event") === names.some(globMatcher(pieces.join("")));
  fc.assert(fc.property(globs, agrees), { seed: 8, numRuns: 300 });
});

test("rates are per second, and unknown across a reset", () => {
  const meter = new RateMeter();
  const sample = (values, at, id = "one") => {
    const rows = rowsOf(values);
    const total = rows.reduce((sum, { value }) => sum + value, 0n);
    const { reset, rate, rows: rated } = meter.sample({ counter: { id, rules: [] }, result: { rows, total } }, at);
    return [reset, rate, ...rated.map((row) => row.rate)];
  };
  expect(sample({ a: 10 }, 0)).toEqual([false, null, null]);
  expect(sample({ a: 15, b: 1 }, 500)).toEqual([false, 12, 10, 2]);
  expect(sample({ b: 30 }, 1000)).toEqual([true, null, null]);
  expect(sample({ b: 31 }, 3000)).toEqual([false, 0.5, 0.5]);
  expect(sample({ b: 99 }, 4000, "made again")).toEqual([true, null, null]);
});

test("a sparkline tells few hits from none", () => {
  expect(sparkline([null, 0, 1, 500, 1000], "1234")).toBe("  124");
});

test("every key becomes a valid label of its own", () => {
  const by = ["log2(count)", "args.fd", "args_fd", "job", "byteCount", "1&fd", "comm"];
  const key = Object.fromEntries(by.map((name) => [name, name === "comm" ? null : 1n]));
  const [[labels]] = rowSeries({ columns: by.map((name) => ({ name })), rows: [{ key, value: 1n }] }, 'counter="c"');
  expect(labels).toBe(
    'counter="c",log2_count="1",args_fd="1",key_args_fd="1",key_job="1",byte_count="1",key_1_fd="1",comm="\\\\null"',
  );
});

test("an address stays on loopback unless another is spelled out", () => {
  const parse = (text) => Object.values(parseListenAddress(text, "--listen")).join(" ");
  expect(["80", ":80", "localhost:80", "[::1]:80", "192.0.2.1"].map(parse)).toEqual([
    "127.0.0.1 80",
    "127.0.0.1 80",
    "127.0.0.1 80",
    "::1 80",
    "192.0.2.1 9464",
  ]);
  for (const text of ["", ":", "0:80", "example:80", "1.2.3.256:80", "::1:80", "65536"])
    expect(() => parse(text), text).toThrow();
});
