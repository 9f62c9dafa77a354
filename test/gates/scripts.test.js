/** What scripts read of a run: the order of its rows, integers beyond 2^53, and checks that cannot be decided. */
import { describe, expect } from "vitest";
import { cliTest, isRoot, jsonLines, kernelTest } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { promtool, read, samples, tally } from "./support.js";

const OFFSETS = ["-9223372036854775808", "7", "9007199254740992", "9007199254740993", "9223372036854775807"];
const seeks = ["perl", "-e", `<STDIN>; sysseek(STDIN, $_, 2) for qw(${OFFSETS.join(" ")})`];
const lseek = ["-e", "syscall:lseek", "--filter", "whence == 2"];
const offsetsOf = (items, name) => items.map((item) => String((item[`${name}_text`] ?? item[name]).offset)).sort();

describe.each(isRoot ? ["root", "an ordinary user"] : ["an ordinary user"])("as %s", (user) => {
  const options = { unprivileged: user !== "root", programs: ["perl", "promtool"] };

  cliTest("a gate flag does not change the order of the rows", options, async (box) => {
    const run = ["run", "-e", "syscall:get*id", "-e", "syscall:sched_yield", "--limit", "2"];
    const command = ["--", tally(), "sched_yield=30", "getuid=20", "getppid=10"];
    for (const [sort, first] of [
      [[], "sched_yield"],
      [["--sort", "value"], "sched_yield"],
      [["--sort", "key"], "getppid"],
    ]) {
      for (const gate of [[], ["--max", "*=1000"], ["--repeat", "2"]]) {
        const { rows } = await box.json([...run, ...sort, ...gate, ...command]);
        expect(rows.map(({ key }) => key.event)).toEqual([`syscall:${first}`, "syscall:getuid"]);
      }
    }
  });

  cliTest("keys and sums beyond 2^53 have an exact twin, in rows and in a verdict", options, async (box) => {
    const run = (...flags) => box.json(["run", ...lseek, "--by", "offset,comm", ...flags, "--", ...seeks]);
    const plain = await run();
    expect(offsetsOf(plain.rows, "key")).toEqual(OFFSETS);
    expect(plain.rows.map((row) => row.key_text?.comm)).toEqual(["perl", undefined, "perl", "perl", "perl"]);

    await box.ok([
      "run",
      ...lseek,
      "--by",
      "offset,comm",
      "--sum",
      "offset",
      "--save-baseline",
      "b.json",
      "--",
      "true",
    ]);
    const flags = [
      "--baseline",
      "b.json",
      "--tolerance",
      "any",
      "--repeat",
      "2",
      "--min",
      "9007199254740993,*=9007199254740993",
    ];
    const gated = await run(...flags, "--save-baseline", "b.json");
    expect(offsetsOf(gated.rows, "key")).toEqual(OFFSETS);
    expect(offsetsOf(gated.gate.baseline.changes, "key")).toEqual(OFFSETS);
    expect(gated.rows[0]).toMatchObject({ value_text: OFFSETS[4], min_text: OFFSETS[4], max_text: OFFSETS[4] });
    expect(gated.gate.limits).toMatchObject([{ limit_text: OFFSETS[3], value_text: OFFSETS[3] }]);
    expectValid("run", plain, gated);

    // A baseline stays in version 1, which has no twins.
    expect(read(box, "b.json")).not.toContain("_text");
    expect((await run("--baseline", "b.json")).gate.baseline).toMatchObject({ unchanged: 5, changes: [] });
  });

  cliTest("a limit on an inexact result is undecided in every format", options, async (box) => {
    const probes = ["-e", "syscall:getppid", "-e", "syscall:getuid"];
    await box.ok(["run", ...probes, "--save-baseline", "b.json", "--", tally(), "getppid=6"]);
    const limits = ["--max", "syscall:getuid=50", "--max", "syscall:getppid=4", "--min", "syscall:getuid=1"];
    const run = async (...flags) => {
      const gates = [...probes, "--max-keys", "1", ...limits, "--baseline", "b.json", ...flags];
      const result = await box.run(["run", ...gates, "--", tally(), "getppid=5", "getuid=99"]);
      expect(result.status).toBe(123);
      return result;
    };
    const document = JSON.parse((await run("--json", "--junit", "junit.xml")).stdout);
    const [undecided, fail] = ["undecided", "fail"].map((result) => ({ result, passed: false }));
    expect(document.gate).toMatchObject({ limits: [undecided, fail, undecided], baseline: { changes: [undecided] } });
    expectValid("run", document);
    expect(read(box, "junit.xml")).toMatch(/failures="2".* skipped="3"/);
    expect(read(box, "junit.xml")).toMatch(/name="syscall:getuid" time="0"><skipped message="[^"]*undecided/);

    const { stderr: table } = await run();
    expect(table).toMatch(/^undecided +syscall:getuid +max +50 /m);
    expect(table).not.toMatch(/^pass/m);
    expect((await run("--format", "markdown")).stdout).toContain("| undecided | syscall:getuid | max | 50 |");
    expect((await run("--format", "csv")).stderr).toContain("syscall:getuid is 0 against its max of 50: undecided");
    const { stdout: metrics } = await run("--format", "prometheus");
    promtool(metrics);
    const results = Object.keys(samples(metrics)).flatMap(
      (name) => /^hitctl_run_limit.*result="(\w+)"/.exec(name)?.[1] ?? [],
    );
    expect(results).toEqual(["undecided", "fail", "undecided"]);

    const allowed = JSON.parse((await run("--json", "--allow-inexact")).stdout);
    expect(allowed.gate.limits.map(({ result }) => result)).toEqual(["pass", "fail", "fail"]);
  });
});

kernelTest("captures and named counters' keys beyond 2^53 have an exact twin", { programs: ["perl"] }, async (box) => {
  const seeker = box.spawn(seeks[0], seeks.slice(1));
  await box.ok(["counter", "create", "c", "--by", "offset", ...lseek, "--pid", seeker.pid]);
  await box.ok(["notifier", "add", "n", "--capture", "fd,offset", ...lseek, "--pid", seeker.pid]);
  seeker.stdin.end();
  await seeker.done;

  const lines = jsonLines((await box.ok(["notifier", "watch", "--drain", "--json"])).stdout);
  expect(offsetsOf(lines.slice(0, -1), "captures")).toEqual(OFFSETS);
  expectValid("notifier-watch", ...lines);
  const answers = {
    "counter-aggregate": await box.json(["counter", "aggregate", "c"]),
    "counter-read": await box.json(["counter", "read", "c"]),
    "counter-watch": await box.json(["counter", "watch", "c", "--count", "1"]),
    export: await box.json(["export"]),
  };
  for (const [schema, answer] of Object.entries(answers)) {
    expect(offsetsOf((answer.counters?.[0] ?? answer).rows, "key"), schema).toEqual(OFFSETS);
    expectValid(schema, answer);
  }
});
