/** --stats, --since and --match in gates, in users' files and in Prometheus. */
import { describe, expect } from "vitest";
import { cliTest, kernelTest, until } from "../support/index.js";
import { gate, prometheus, promtool, puppet, read, samples, serve, tally, write } from "./support.js";

// With fds=1000, the values are 1000 to 1999.
const closes = ["-e", "syscall:close", "--stats", "fd"];
const pairs = ["-e", "syscall:getuid", "--since", "syscall:getppid", "--stats", "duration"];
const results = ({ gate: { limits } }) => limits.map(({ result }) => result);

describe.each([
  ["root", kernelTest, {}],
  ["an ordinary user", cliTest, { unprivileged: true }],
])("as %s", (_, test, options) => {
  test("limits bound the statistics of the matching rows together", options, async (box) => {
    const held = ["*=1000", "*=sum:1499500", "*=max:1999", "*=mean:1500", "*=p50:1536"].flatMap((one) => [
      "--max",
      one,
    ]);
    const within = await gate(box, [...closes, "--by", "log2(fd)", ...held, "--min", "10=min:1KiB"], "fds=1000");
    expect(within.status, within.stderr).toBe(0);
    expect(within.gate.limits.map(({ value }) => value)).toEqual([1000, 1499500, 1999, 1499.5, 1504, 1024]);
    expect(within.gate.limits[4]).toMatchObject({ statistic: "p50", low: 1473, high: 1536, hits: 1000, matched: 2 });

    const broken = ["*=mean:1499", "*=p50:1472", "*=p50:1500"].flatMap((one) => ["--max", one]);
    const beyond = await gate(box, [...closes, ...broken, "--junit", "j.xml"], "fds=1000");
    expect([beyond.status, ...results(beyond)]).toEqual([123, "fail", "fail", "undecided"]);
    expect(beyond.stderr).toContain("gate failed: mean of * is 1499.5, above its max of 1499\n");
    expect(read(box, "j.xml")).toContain(
      'name="p50 of * (2)" time="0"><failure message="p50 of * is 1473 to 1536 against its max of 1500: undecided',
    );
  });

  test("a budget pairs hits, and one with no start leaves its limits undecided", options, async (box) => {
    const budget = "probes: syscall:getuid\nsince: syscall:getppid\nmatch: pid\nstats: duration\nby: log2(duration)\n";
    const flags = [
      "--budget",
      write(box, "b.yaml", `${budget}max:\n  "*": {hits: 1, p99: 60s}\n`),
      "--min",
      "*=min:1ns",
    ];
    expect(await gate(box, flags, "getppid=1", "getuid=1")).toMatchObject({ status: 0, total: 1 });
    const unpaired = await gate(box, [...flags, "--repeat", "2"], "getuid=1", "getppid=1", "getuid=1");
    expect(unpaired).toMatchObject({ status: 123, unpaired: 2, gate: { exactness: { caveats: ["unpaired"] } } });
    expect(results(unpaired)).toEqual(["undecided", "undecided", "undecided"]);
    const none = await gate(box, flags, "getppid=1");
    expect([none.status, none.gate.limits[1]]).toMatchObject([123, { value: null, doubt: "no_hits" }]);
  });
});

cliTest("repeats pool their hits, and each format shows the limit", { programs: ["promtool"] }, async (box) => {
  const flags = [...closes, "--repeat", "3", "--max", "*=p50:2k"];
  const { rows } = await gate(box, flags, "fds=1000");
  expect(rows).toMatchObject([{ value: 1000, stats: { sum: 3 * 1499500, mean: 1499.5, min: 1000, max: 1999 } }]);
  const report = (format) => box.ok(["run", ...flags, "--format", format, "--", tally(), "fds=1000"]);
  const [table, markdown, csv, metrics] = await Promise.all(["table", "markdown", "csv", "prometheus"].map(report));
  expect(table.stderr).toMatch(/pass +\* +max +p50 +2000 +1473 to 1536 +1000 +1\n/);
  expect(markdown.stdout).toMatch(/p50 +\| +2000 \| +1473 to 1536 \|/);
  const titles = csv.stdout.split("\n")[0].split(",");
  expect([...new Set(titles)]).toEqual(titles);
  promtool(metrics.stdout);
  expect(metrics.stdout).toContain('kind="max",glob="*",statistic="p50",limit="2000",result="pass"} 1\n');
});

cliTest("a limit that could not be judged is refused before the command starts", async (box) => {
  const cases = [
    [["--max", "*=p99:10ms"], "a limit on p99 needs --stats"],
    [[...closes, "--max", "*=p99:10ms"], "is a time, and fd is not known to be one"],
    [[...pairs, "--max", "*=p99:1KiB"], "is a size"],
    [[...pairs, "--max", "*=10ms"], "as in p99:10ms"],
    [[...pairs, "--max", "*=maen:10ms"], "use sum, min, max, mean"],
    [[...pairs, "--max", "*=p99:1ms", "--min", "*=p99:2ms"], "no run could pass"],
    [[...pairs, "--max", "syscall:read=p99:1ms"], "nothing that this run counts can match"],
    [
      ["--budget", write(box, "b.yaml", 'stats: fd\nmax:\n  "*":\n    p50: 1\n    p999: 2\n')],
      "b.yaml:5: 'p999' is not",
    ],
  ];
  for (const [refusal, text] of await Promise.all(cases.map(async ([flags, text]) => [await gate(box, flags), text])))
    expect(refusal).toMatchObject({ status: 125, stderr: expect.stringContaining(text) });
});

cliTest("a baseline keeps the statistic and the pairing, and says that it judges hits alone", async (box) => {
  const calls = ["getppid=1", "getuid=1"];
  await gate(box, [...pairs, "--save-baseline", "b.json"], ...calls);
  expect(JSON.parse(read(box, "b.json"))).toMatchObject({ stats: "duration", since: "syscall:getppid" });
  const compare = (flags) => gate(box, ["--baseline", "b.json", ...flags], ...calls);
  const others = [
    ["--match", "tid=tid"],
    ["--match", "pid"],
    ["--stats", "pid"],
    ["--since", "syscall:read"],
  ];
  const [same, ...different] = await Promise.all(others.map(compare));
  expect(same).toMatchObject({ status: 0, rows: [{ value: 1, stats: { min: expect.any(Number) } }] });
  expect(same.stderr).toContain("a baseline judges hits alone");
  expect(different.map(({ stderr }) => /saved with ([^"]*)/.exec(stderr)?.[1])).toEqual([
    "match 'tid'",
    "stats 'duration'",
    "since 'syscall:getppid'",
  ]);
});

kernelTest("apply makes paired rules and statistics, and sees a change to each", async (box) => {
  const { pid, act } = await puppet(box);
  const rule = `probes: syscall:getuid, since: syscall:getppid, match: [pid, tid], pid: ${pid}`;
  const text = `counters:\n  c: {${rule}, stats: duration}\nnotifiers:\n  n: {${rule}, capture: duration}\n`;
  await box.ok(["apply", write(box, "a.yaml", text)]);
  await act("getuid=2", "getppid=1", "getuid=1");
  expect(await box.json(["export"])).toMatchObject({
    counters: [{ name: "c", total: 1, unpaired: 2, rows: [{ stats: { min: expect.any(Number) } }] }, {}],
    notifiers: [{ queued: 1, unpaired: 2 }],
  });
  async function differences([from, to], i) {
    const file = write(box, `${i}.yaml`, text.replaceAll(from, to));
    return (await box.json(["apply", "--dry-run", "--replace", file])).objects.map((one) => one.differences.join());
  }
  const edits = [
    ["[pid, tid]", "'tid, pid = pid'"],
    ["[pid, tid]", "pid"],
    ["getppid", "getpid"],
    ["stats: duration", "stats: pid"],
    [", stats: duration", ""],
  ];
  expect(await Promise.all(edits.map(differences))).toEqual([
    ["", ""],
    ["rule 1", "match"],
    ["rule 1", "since"],
    ["stats", ""],
    ["stats", ""],
  ]);
  const refusal = await box.error(["apply", write(box, "a.yaml", "counters:\n  c:\n    size: 4\n    stats: fd\n")]);
  expect(refusal.message).toBe("a.yaml:3: size cannot go with stats");
});

kernelTest(
  "a real Prometheus reads quantiles from histograms",
  { programs: ["prometheus", "promtool"] },
  async (box) => {
    const { pid, act } = await puppet(box);
    await box.ok(["counter", "create", "fds", ...closes, "--by", "fd & 1,fd == 1", "--pid", pid]);
    await box.ok(["counter", "create", "waits", ...pairs, "--pid", pid]);
    await act("fds=1000", "getuid=3", "getppid=1", "getuid=1");
    const { url, scrape } = await serve(box);
    const text = await scrape();
    promtool(text);
    promtool((await box.ok(["counter", "read", "fds", "--format", "prometheus"])).stdout);
    expect(samples(text)).toMatchObject({
      'hitctl_hit_value_bucket{counter="fds",backend="bpf",fd_1="0",key_fd_1="0",le="1024"}': 13,
      'hitctl_hit_value_sum{counter="fds",backend="bpf",fd_1="1",key_fd_1="0"}': 750_000,
      'hitctl_unpaired_hits_total{counter="waits",backend="bpf"}': 3,
    });

    const query = await prometheus(box, [new URL(url).host]);
    const valueOf = async (source) => Number((await until(async () => (await query(source))[0], source)).value[1]);
    const median = (name) => valueOf(`histogram_quantile(0.5, sum by (le) (hitctl_hit_${name}_bucket))`);
    expect(await median("value")).toBe(1499);
    const seconds = (await box.json(["counter", "aggregate", "waits"])).rows[0].stats.sum / 1e9;
    expect(await valueOf("hitctl_hit_duration_seconds_sum")).toBe(seconds);
    // The median of one value is the middle of its bucket.
    expect(Math.abs((await median("duration_seconds")) / seconds - 1)).toBeLessThanOrEqual(0.25);
  },
);
