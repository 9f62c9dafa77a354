import { expect } from "vitest";
import { cliTest, kernelTest, workload } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { fixture, hostileNames, promtool, puppet, read, tally, write } from "./support.js";

const probes = ["-e", "syscall:getppid,syscall:getuid,syscall:sched_yield"];

async function save(box, name, flags, ...command) {
  return write(box, name, (await box.run(["run", "--json", ...flags, "--", ...command])).stdout);
}

async function diff(box, ...args) {
  const { status, stdout, stderr } = await box.run(["diff", "--json", ...args]);
  if (stdout) expectValid("diff", JSON.parse(stdout));
  return { status, stderr, ...(stdout && JSON.parse(stdout)) };
}

cliTest(
  "results and baselines are compared, and judged only when a gate is given",
  { unprivileged: true },
  async (box) => {
    await save(
      box,
      "old",
      [...probes, "--ignore", "@noisy", "--save-baseline", "b.json"],
      tally(),
      "getppid=10",
      "getuid=3",
    );
    await save(box, "new", probes, tally(), "getppid=12", "sched_yield=50");
    for (const old of ["old", "b.json"]) {
      expect(await diff(box, old, "new")).toMatchObject({
        status: 0,
        exact: true,
        rows: [
          { key: { event: "syscall:sched_yield" }, old: 0, new: 50, change: 50 },
          { key: { event: "syscall:getuid" }, old: 3, new: 0, change: -3 },
          { key: { event: "syscall:getppid" }, old: 10, new: 12, change: 2 },
        ],
      });
    }
    for (const [status, ...flags] of [
      [123, "old", "--tolerance", "2"],
      [0, "b.json", "--tolerance", "2"],
      [123, "b.json", "--check", "--junit", "j.xml"],
      [0, "old", "--max", "syscall:getppid=12"],
      [123, "old", "--max", "@noisy=49"],
      [2, "old", "--max", "syscall:fsync=0"],
    ]) {
      expect([flags, (await diff(box, ...flags, "new")).status]).toEqual([flags, status]);
    }
    expect(read(box, "j.xml")).toContain('<failure message="syscall:getppid rose from 10 to 12');
  },
);

cliTest("files that cannot be compared say why", async (box) => {
  await save(box, "old", probes, tally(), "getppid=1", "getuid=1");
  await save(box, "other", ["-e", "syscall:getppid", "--by", "comm"], tally(), "getppid=1");
  await save(box, "cut", [...probes, "--limit", "1"], tally(), "getppid=1", "getuid=1");
  write(box, "text", "hello\n");
  for (const [name, message] of [
    ["other", /probes is '[^']*getuid[^']*' in old, and 'syscall:getppid' in other; by is 'event' in old, and 'comm'/],
    ["cut", /without --limit/],
    ["text", /no result, baseline or profile/],
    [fixture("baseline-v1.json"), /count different things/],
  ]) {
    expect(await diff(box, "old", name)).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
  }
  expect((await box.run(["diff", "old", "old", "-o", "old"])).status).toBe(2);
});

cliTest("an inexact file, or a command that failed, fails a gate and no plain diff", async (box) => {
  await save(box, "old", probes, tally(), "getppid=5", "getuid=5");
  await save(box, "inexact", [...probes, "--max-keys", "1"], tally(), "getppid=5", "getuid=5");
  await save(box, "failed", probes, tally(), "exit=3");
  expect(await diff(box, "old", "inexact")).toMatchObject({ status: 0, exact: false, new: { exact: false } });
  expect(await diff(box, "old", "inexact", "--check")).toMatchObject({ status: 123, gate: { passed: false } });
  const workload = { exit_code: 0, signal: null, timed_out: true };
  write(box, "late", JSON.stringify({ ...JSON.parse(read(box, "old")), workload }));
  expect((await diff(box, "old", "late", "--check")).status).toBe(123);
  expect(await diff(box, "old", "failed", "--check")).toMatchObject({ status: 123, gate: { passed: false } });
});

cliTest(
  "a result that says only its keys is compared by those, and names stay text",
  { programs: ["promtool"] },
  async (box) => {
    const words = hostileNames.flatMap((name) => [`comm=${name}`, "getppid=1"]);
    await save(box, "new", ["-e", "syscall:getppid", "--by", "comm"], tally(), ...words);
    write(box, "old", '{"schema":1,"exact":true,"caveats":[],"total":2,"rows":[{"key":{"comm":"null"},"value":2}]}');
    const shown = (format) => box.ok(["diff", "old", "new", "--format", format]);
    promtool((await shown("prometheus")).stdout);
    expect((await shown("csv")).stdout).toContain("'=1+1,0,1,1,");
    const { stdout, stderr } = await shown("table");
    expect(stdout).toMatch(/^"null" +2 +1 +-1 /m);
    expect(stdout).not.toContain("\x1b");
    expect(stderr).toContain("old does not say what it counted");
  },
);

cliTest("stacks give folded lines and a flame graph with both amounts", async (box) => {
  const flags = ["-e", "syscall:write,syscall:fsync", "--by", "event,caller"];
  await save(box, "old", flags, workload("ledger"));
  await save(box, "new", flags, workload("ledger", { flags: ["-DREGRESSED"] }));
  expect((await box.ok(["diff", "old", "new", "--format", "folded"])).stdout).toContain("syscall:fsync;main 0 40\n");
  await box.ok(["diff", "new", "old", "--flamegraph", "page.html"]);
  const { frames } = JSON.parse(/id="profile"[^>]*>(.*?)<\/script>/s.exec(read(box, "page.html"))[1]);
  // The root is as wide as the larger side of each stack, and has both totals.
  expect(frames[0].slice(2)).toEqual([140, 140, 61]);
});

cliTest("profiles are compared by function, if their events and periods agree", { unprivileged: true }, async (box) => {
  const profile = (name, event, ...command) =>
    box.ok(["tprof", "monitor", "-g", "-e", event, "-o", name, "--", ...command]);
  await profile("old", "page-faults:u,=1", "true");
  await profile("new", "page-faults:u,=1", "ls");
  await profile("coarse", "page-faults:u,=2", "true");
  const analysis = await box.json(["tprof", "analyze", "new"]);
  const result = await diff(box, "old", "new");
  expect(result.rows.reduce((sum, row) => sum + row.new, 0)).toBe(analysis.samples);
  expect((await diff(box, "old", write(box, "new.json", JSON.stringify(analysis)))).rows).toEqual(result.rows);
  expect((await diff(box, "old", "coarse")).stderr).toMatch(/the sampling period is '1' in old, and '2' in coarse/);
});

kernelTest("two readings of a counter are compared, with their CPUs added up", async (box) => {
  const { pid, act } = await puppet(box);
  await box.ok(["counter", "create", "c", "-e", "syscall:getppid", "--pid", pid]);
  await act("getppid=3");
  write(box, "old", (await box.ok(["counter", "read", "c", "--json"])).stdout);
  await act("getppid=4");
  write(box, "new", (await box.ok(["counter", "aggregate", "c", "--json"])).stdout);
  expect((await diff(box, "old", "new")).rows).toEqual([
    { key: { event: "syscall:getppid" }, old: 3, new: 7, change: 4 },
  ]);
  write(box, "part", (await box.ok(["counter", "aggregate", "c", "--key", "@io", "--json"])).stdout);
  expect((await diff(box, "old", "part")).stderr).toMatch(/the selection is not given in old, and '--key @io' in part/);
});
