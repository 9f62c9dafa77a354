import { readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { expect, vi } from "vitest";
import { BpfCounters } from "../../src/backends/bpf/named/counters.ts";
import { HashedStats } from "../../src/backends/bpf/maps/stats-cells.ts";
import { queryOf } from "../../src/counting/counter.ts";
import { addValue, distributionOf, emptyDistribution, lowerBound, upperBound } from "../../src/counting/statistics.ts";
import { possibleCpuCount } from "../../src/sys/kernel/cpus.ts";
import { cliTest, isGuest, jsonLines, hostTest, kernelTest, until, workload } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { exactStats, expectStatistics } from "../support/statistics.js";
import { call, caveatsOf, inProcess, puppet, startPuppet, valuesOf } from "./puppet.js";

// Both calls fail, and do nothing. The second argument of lseek is signed, and that of munmap unsigned.
const seek = (offset, fd = 900) => call(1, 8, fd, offset);
/** The puppet also seeks in its own output. */
const seeks = ["-e", "syscall:lseek", "--filter", "fd >= 900"];
const unmap = (length) => call(1, 11, 1, length);

const signed = [0n, 1n, -1n, 33n, -33n, 4096n, 4097n, 10n ** 12n, ...Array(3).fill(-(2n ** 63n)), 2n ** 63n - 1n];
const unsigned = [0n, 7n, 1000n, 2n ** 63n, ...Array(3).fill(2n ** 64n - 1n)];
const orders = [...signed.map((value) => seek(value)), ...unsigned.map(unmap)];

async function expectKnownAnswers(box, kind, backend) {
  const command = ["run", "-e", `${kind}:lseek,${kind}:munmap`, "--stats", "arg1", "--backend", backend];
  const [byEvent, byComm] = await Promise.all(
    ["event", "comm"].map((by) => box.json([...command, "--by", by, "--", puppet(), ...orders])),
  );
  expectValid("run", byEvent, byComm);
  expect(byEvent).toMatchObject({ exact: true, total: orders.length, unpaired: 0 });
  expectStatistics(exactStats(byEvent.rows[0]), signed);
  expectStatistics(exactStats(byEvent.rows[1]), unsigned);
  expectStatistics(exactStats(byComm.rows[0]), [...signed, ...unsigned]);
}

for (const kind of ["syscall", "syscall-exit"]) {
  kernelTest(`bpf gives exact statistics of signed and unsigned values on ${kind}:`, (box) =>
    expectKnownAnswers(box, kind, "bpf"),
  );
}

if (!isGuest) cliTest("so does ptrace", { unprivileged: true }, (box) => expectKnownAnswers(box, "syscall", "ptrace"));

/** A named counter of the puppet's calls, in this process. */
async function counterOf(
  box,
  pid,
  { probe = seeks[1], filter = seeks[3], by = ["fd"], stats = "offset", maxKeys = 100 } = {},
) {
  const { context } = inProcess(box);
  const counters = new BpfCounters(context);
  const rule = { probes: [probe], filter, directory: "/", scope: { pid }, token: "1" };
  const shape = { kind: "keyed", by, maxKeys, stats };
  const settings = { bitness: 64, globalSumStep: 0, coalesceHits: false, enabled: true };
  const counter = { id: "a", name: "a", shape, ...settings, rules: [rule] };
  await counters.create(counter, [queryOf(rule, shape)]);
  const request = (more) => ({ perCpu: false, zeros: false, ...more });
  return {
    ledger: `${context.ownDirectory()}/counter-a.ledger`,
    read: (more) => counters.read(counter, request(more)),
    beginReset: (more) => counters.beginReset(counter, request(more)),
    commitReset: () => counters.commitReset(counter),
  };
}

const extremes = ({ rows }) => Object.fromEntries(rows.map(({ key, stats }) => [key.fd, [stats.min, stats.max]]));

kernelTest("the kernel puts the values at both ends of every bucket in that bucket", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const counter = await counterOf(box, pid);
  const values = Array.from({ length: 1919 }, (_, i) => [lowerBound(i - 959), upperBound(i - 959)]).flat();
  await tell(...values.map((value) => seek(value)));
  const expected = emptyDistribution();
  for (const value of values) addValue(expected, value);
  expect((await counter.read()).rows).toMatchObject([{ value: BigInt(values.length), stats: expected }]);
});

kernelTest("a reset takes just what it reported, and a key keeps its room across readings", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const counter = await counterOf(box, pid, { maxKeys: 2 });
  await tell(seek(5), seek(9000), seek(7, 901));
  await counter.read();
  await tell(seek(1, 902), seek(8, 901), seek(6));
  expect(await counter.beginReset({ keyGlob: "900" })).toMatchObject({ rows: [{ value: 3n }], dropped: 1n });
  await tell(seek(40));
  expect(extremes(await counter.read())).toEqual({ 900: [5n, 9000n], 901: [7n, 8n] });
  await tell(seek(50));
  await counter.commitReset();
  expect(extremes(await counter.read())).toEqual({ 900: [40n, 50n], 901: [7n, 8n] });

  // This one is never committed, as when its output fails.
  await counter.beginReset();
  await tell(seek(60));
  expect(extremes(await counter.beginReset())).toEqual({ 900: [40n, 60n], 901: [7n, 8n] });
  await counter.commitReset();
  await tell(seek(3, 902));
  expect(extremes(await counter.read())).toEqual({ 902: [3n, 3n] });
});

kernelTest("readings and resets under load are each whole, and lose no hit", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const counter = await counterOf(box, pid, { probe: "syscall:getppid", filter: "1", by: ["arg0"], stats: "arg0" });
  const taken = [];
  await tell("flood", "flood");
  for (let round = 0; round < 10; round++) {
    await counter.read();
    taken.push(...(await counter.beginReset({ keyGlob: round % 2 ? "[1-3]" : undefined })).rows);
    await counter.commitReset();
  }
  const calls = BigInt(await tell("calm"));
  taken.push(...(await counter.read()).rows);
  for (const { key, value, stats } of taken) {
    const buckets = new Map([[Number(key.arg0), value]]);
    expect(stats).toEqual({ count: value, sum: key.arg0 * value, min: key.arg0, max: key.arg0, buckets });
  }
  expect(distributionOf(taken).count).toBe(calls);
});

hostTest("a reader that dies before it has cleared a bank makes no hit count twice", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const counter = await counterOf(box, pid);
  await tell(seek(5), seek(6));
  const { collect } = HashedStats.prototype;
  const dying = vi.spyOn(HashedStats.prototype, "collect").mockImplementation(function (...args) {
    return collect.apply(this, args) && (() => expect.fail("killed"));
  });
  await expect(counter.read()).rejects.toThrow("killed");
  dying.mockRestore();
  await tell(seek(7));
  expect((await counter.read()).rows).toMatchObject([{ value: 3n, stats: { sum: 18n } }]);

  // Where the ledger cannot be written, readings go on and a reset is refused.
  symlinkSync("/dev/full", `${counter.ledger}.next`);
  await tell(seek(8));
  expect((await counter.read()).rows).toMatchObject([{ value: 4n }]);
  symlinkSync("/dev/full", `${counter.ledger}.next`);
  await tell(seek(9));
  await expect(counter.beginReset()).rejects.toMatchObject({ code: "IO_ERROR" });
  expect((await counter.read()).rows).toMatchObject([{ value: 5n, stats: { sum: 35n } }]);

  writeFileSync(counter.ledger, "rubbish");
  await expect(counter.read()).rejects.toMatchObject({ code: "STATE_DAMAGED" });
});

kernelTest("threads that preempt each other in a uprobe lose no value and no extreme", async (box) => {
  const [program, calls] = [workload("rising"), isGuest ? 500 : 20_000];
  const values = Array.from({ length: 8 * calls }, (_, i) => BigInt(i + 1));
  for (const by of ["event", "comm"]) {
    const counting = ["-e", `uprobe:${program}:sample`, "--stats", "arg0", "--by", by];
    const result = await box.json(["run", ...counting, "--", program, 8, calls]);
    expect(result).toMatchObject({ exact: true, total: values.length });
    expectStatistics(exactStats(result.rows[0]), values);
  }
});

hostTest("a full table of buckets costs only percentiles, and the result says so", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const values = Array.from({ length: 58 }, (_, i) => [33n << BigInt(i), -33n << BigInt(i)]).flat();
  const keys = Math.ceil(Math.max(16_384, 1024 * possibleCpuCount()) / values.length) + 1;
  const counting = [...seeks, "--by", "fd", "--stats", "offset", "--max-keys", keys, "--pid", pid];
  await box.ok(["counter", "create", "wide", ...counting]);
  for (let fd = 0; fd < keys; fd++) await tell(...values.map((value) => seek(value, 900 + fd)));
  const result = await box.json(["counter", "aggregate", "wide", "--sort", "key"]);
  expect(result).toMatchObject({ exact: false, total: keys * values.length, dropped: 0 });
  expect(result.caveats).toEqual([{ code: "dropped", message: expect.stringContaining("table of buckets") }]);
  expectStatistics(exactStats(result.rows[0]), values);
  expect(result.rows.at(-1).stats).toMatchObject({ sum: 0, max_text: `${values.at(-2)}`, p50: null });
});

/** Has the puppet seek to each offset in an interval of its own. Returns the lines, and those of them with hits. */
async function followed(child, tell, offsets) {
  const lines = () => jsonLines(child.output.stdout.replace(/[^\n]*$/, ""));
  const hitsIn = (line) => line.delta ?? (line.type === "interval" ? line.total : 0);
  await until(() => lines().length > 0);
  for (const [i, offset] of offsets.entries()) {
    await tell(seek(offset));
    await until(() => lines().filter(hitsIn).length > i);
  }
  child.kill("SIGINT");
  await child.done;
  return { all: lines(), withHits: lines().filter(hitsIn) };
}

const offsets = [1001, 5003, 3001, 3002];
const ownExtremes = offsets.map((offset) => ({ rows: [{ stats: { min: offset, max: offset, p50: offset } }] }));

hostTest("each interval of stat has its own extremes, and the total has all", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const stat = box.start(["stat", ...seeks, "--stats", "offset", "--pid", pid, "--interval", "100ms", "--json"]);
  const { all, withHits } = await followed(stat, tell, offsets);
  expectValid("stat", ...all);
  expect(withHits).toMatchObject(ownExtremes);
  expectStatistics(exactStats(all.at(-1).rows[0]), offsets.map(BigInt));
});

hostTest("watchers that share a counter each get the statistics of their own intervals", async (box) => {
  const { pid, tell } = await startPuppet(box);
  await box.ok(["counter", "create", "c", ...seeks, "--stats", "offset", "--pid", pid]);
  await tell(seek(1), seek(9999));
  const watch = (interval) => box.start(["counter", "watch", "c", "--interval", interval, "--json"]);
  const other = watch("130ms");
  await until(() => other.output.stdout);
  const { all, withHits } = await followed(watch("100ms"), tell, offsets);
  expectValid("counter-watch", ...all);
  expect(withHits).toMatchObject(ownExtremes);
  expect(all.at(-1).rows[0].total_stats).toMatchObject({ min: 1, max: 9999 });
  await until(() => other.output.stdout.includes('"total":6'));
  other.kill("SIGINT");
  const sums = jsonLines((await other.done).stdout).map(({ rows }) => rows[0].stats.sum);
  expect(sums.reduce((total, sum) => total + sum)).toBe(10_000 + 1001 + 5003 + 3001 + 3002);
});

hostTest("a named counter has statistics for each CPU, coalesces, and leaves no file behind", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const rule = [...seeks, "--pid", pid];
  await box.ok(["counter", "create", "c", "--stats", "offset", "--coalesce-hits", ...rule]);
  await box.ok(["counter", "attach", "c", ...rule]);
  await tell("cpu 0", seek(10), seek(20), "cpu 1", seek(30));
  const { rows } = await box.json(["counter", "read", "c", "--zeros"]);
  expect(rows.slice(0, 2)).toMatchObject([
    { cpu: 0, value: 2, stats: { sum: 30, min: 10, max: 20 } },
    { cpu: 1, value: 1, stats: { sum: 30, min: 30, max: 30 } },
  ]);
  await box.ok(["counter", "clear", "c"]);
  const none = { sum: 0, min: null, max: null, mean: null, p50: null, p90: null, p99: null };
  expect((await box.json(["counter", "aggregate", "c", "--zeros"])).rows).toMatchObject([{ value: 0, stats: none }]);
  expect(await box.json(["counter", "show", "c"])).toMatchObject({ stats: "offset" });
  await box.ok(["counter", "destroy", "c"]);
  expect(readdirSync(box.path("state/bpf")).filter((name) => name.startsWith("counter-"))).toEqual([]);
});

hostTest("a value that cannot be read is in no row, and a logarithm that cannot is a null key", async (box) => {
  const command = ["-e", "syscall:access", "--", puppet(), call(3, "access", 1, 0)];
  const unknown = 'filename == "a"';
  const result = await box.json(["run", "--stats", unknown, ...command]);
  expect(result).toMatchObject({ exact: false, total: 0, unreadable: 3 });
  const histogram = await box.json(["run", "--by", `log2(${unknown})`, ...command]);
  expect([valuesOf(histogram), caveatsOf(histogram), histogram.exact]).toEqual([{ null: 3 }, ["values_unknown"], true]);
});

hostTest("tables have units, and CSV has plain numbers", async (box) => {
  const writes = ["-e", "syscall:write", "--stats", "count", "--", puppet(), call(2, "write", 900, 0, 4096)];
  expect((await box.ok(["run", ...writes])).stderr).toMatch(/syscall:write +2 +8\.0KiB( +4\.0KiB){6}\n/);
  expect((await box.ok(["run", "--format", "csv", ...writes])).stdout).toBe(
    "event,value,sum,min,max,mean,p50,p90,p99\nsyscall:write,2,8192,4096,4096,4096,4096,4096,4096\n",
  );
  const sleeps = ["-e", "syscall-exit:clock_nanosleep", "--by", "log2(duration)", "--stats", "duration"];
  const { stdout } = await box.ok(["run", "--format", "markdown", ...sleeps, "--", "sleep", "0.02"]);
  expect(stdout).toMatch(/\\\[[\d.]+m?s,[\d.]+m?s\) \| 1 \| [\d.]+m?s \|/);
});

hostTest("what cannot keep statistics is refused, with a next step", async (box) => {
  const create = ["counter", "create", "c", "--stats", "count"];
  const refusals = await Promise.all(
    [
      [...create, "-e", "syscall:write", "--sum", "count"],
      [...create, "--size", 4],
      [...create, "--bitness", 32],
      ["run", "--sort", "p99", "--", "true"],
      ["run", "-e", "syscall:write", "--stats", "comm", "--", "true"],
      ["run", "-e", "perf:page-faults", "--stats", "pid", "--", "true"],
    ].map((args) => box.error(args)),
  );
  expect(refusals.map(({ code }) => code)).toEqual([...Array(4).fill("USAGE"), "BAD_EXPRESSION", "UNSUPPORTED"]);
  expect(refusals.at(-1).hint).toContain("--backend bpf");
});
