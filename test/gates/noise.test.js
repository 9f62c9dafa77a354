/** Groups, ignores, rewrites and retries: what keeps a gate from failing when nothing has changed. */
import { describe, expect, test } from "vitest";
import { fleetingRewrites } from "../../src/features/gates/fleeting-names.ts";
import { readBudget } from "../../src/features/gates/files/read-budget.ts";
import { parseRewrite, rewriter, rewriteRows } from "../../src/features/gates/rewrite.ts";
import { Selector } from "../../src/counting/selection.ts";
import { groupNames, membersOf } from "../../src/query/syscall-groups.ts";
import { cliTest, sandbox } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { gate, promtool, read, tally, write } from "./support.js";

const counts = ({ rows }) => Object.fromEntries(rows.map(({ key, value }) => [Object.values(key).join(), value]));

/** A command that gives the tally the next of `turns` each time that it is run. */
function inTurns(box, ...turns) {
  write(box, "turn", "");
  const script = `echo >> turn; shift $(($(wc -l < turn) - 1)); exec ${tally()} $1`;
  return ["--", "sh", "-c", script, "sh", ...turns];
}

describe("groups", () => {
  test("each has the calls that it is named for, and @noisy none that shows a fault", () => {
    const having = (call) => groupNames.filter((group) => membersOf(group).includes(call));
    expect(["fsync", "openat", "connect", "mmap", "execve", "kill", "futex"].map(having)).toEqual(
      groupNames.map((group) => [group]),
    );
    for (const call of ["read", "write", "clone3", "wait4", "getppid"]) expect(having(call)).not.toContain("@noisy");
  });

  test("--key takes a group, alone or as the event's part", () => {
    const takes = (keyGlob, event) => new Selector({ keyGlob }).has({ key: { comm: "a", event } });
    expect([takes("@io", "syscall:read"), takes("a,syscall:@io", "syscall:read")]).toEqual([true, true]);
    expect([takes("@io", "syscall:futex"), takes("a,syscall:@io", "syscall-exit:read")]).toEqual([false, false]);
    expect(new Selector({ keyGlob: "@io" }).has({ key: { comm: "@io" } })).toBe(true);
  });

  cliTest("they stand in -e, a filter, a limit and list", async (box) => {
    const flags = ["-e", "syscall:@file,@noisy,@io", "--filter", 'event != "@io"', "--max", "@noisy=7"];
    const result = await gate(box, ["--backend", "ptrace", ...flags], "sched_yield=9", "fds=2", "getppid=1");
    expect(counts(result)).toMatchObject({ "syscall:sched_yield": 9, "syscall:close": 2 });
    expect(counts(result)).not.toHaveProperty("syscall:getppid");
    expect(result.gate.limits).toMatchObject([{ glob: "@noisy", result: "fail" }]);

    const [members, all] = [await box.json(["list", "@process"]), await box.json(["list", "@"])];
    expectValid("list", members, all);
    expect(members.probes).toContainEqual(expect.objectContaining({ name: "syscall:execve", groups: ["@process"] }));
    expect(all.groups.map(({ name }) => name)).toEqual(groupNames);
    expect((await box.run(["run", "--max", "@nosy=1", "true"])).stderr).toMatch(/--max: .*did you mean @noisy/);
  });
});

describe.each(["root", "an ordinary user"])("as %s", (user) => {
  const options = user === "root" ? { root: true } : { unprivileged: true };

  cliTest("a baseline keeps its ignores and tolerance, and ignored keys add to no limit", options, async (box) => {
    const saving = ["--ignore", "@noisy,@signal", "--tolerance", "2", "--save-baseline", "b.json"];
    expect((await gate(box, saving, "sched_yield=5", "getppid=10")).status).toBe(0);
    const baseline = JSON.parse(read(box, "b.json"));
    expectValid("baseline-file", baseline);
    expect(baseline).toMatchObject({ ignore: ["@noisy", "@signal"], tolerance: { "*": "2" } });

    const flags = ["--baseline", "b.json", "--max", "*=100", "--junit", "j.xml", "--save-baseline", "b.json"];
    const passed = await gate(box, [...flags, "--tolerance", "syscall:getuid=9"], "sched_yield=900", "getppid=12");
    expect(passed.status).toBe(0);
    expect(passed.gate.baseline.changes.at(-1)).toMatchObject({ value: 900, ignored: true, passed: true });
    expect(read(box, "j.xml")).toMatch(/name="syscall:sched_yield" time="0"><skipped message="[^"]*ignored/);
    expect(JSON.parse(read(box, "b.json"))).toMatchObject({ ignore: baseline.ignore });
    expect(JSON.parse(read(box, "b.json")).tolerance).toEqual({ "*": "2" });
    expect((await gate(box, flags, "getppid=15")).status).toBe(123);
  });

  cliTest("perf: events share a budget with system calls", options, async (box) => {
    write(box, "budget.yaml", "max: {syscall:getppid: 5, perf:task-clock: 1us}");
    const { status, gate: verdict } = await gate(box, ["--budget", "budget.yaml", "--repeat", "2"], "getppid=5");
    expect([status, ...verdict.limits.map(({ result }) => result)]).toEqual([123, "pass", "fail"]);
  });
});

cliTest("rules that could have no effect are refused", async (box) => {
  for (const [flags, message] of [
    [["--ignore", "@noisy", "--max", "syscall:futex=1"], /every key of 'syscall:futex' is ignored/],
    [["--ignore", "futex", "--max", "*=1"], /did you mean 'syscall:futex'/],
    [["--ignore", "@noisy", "--by", "comm", "--max", "*=1"], /add event to --by/],
    [["--ignore", "@io", "--max", "syscall:write*=0"], /every key of 'syscall:write\*' is ignored/],
    [["-e", "syscall:write", "--ignore", "syscall:write", "--max", "*=0"], /every key of '\*' is ignored/],
    [["--by", "comm", "--rewrite", "\\d+=N", "--max", "cc1*=0"], /'cc1\*' is rewritten to 'ccN\*'/],
    [["--retry", "1"], /--retry needs a gate/],
  ]) {
    expect(await gate(box, flags)).toMatchObject({ status: 125, stderr: expect.stringMatching(message) });
  }
});

describe("--rewrite", () => {
  const apply = (text, ...rules) =>
    rewriter(
      rules.map((rule) => parseRewrite(rule, "--rewrite")),
      [text],
    )(text);

  test.each([
    ["/tmp/a1/b22", ["\\d+=N"], "/tmp/aN/bN"],
    ["--seed=42", ["(--seed=)\\d+=$1N"], "--seed=N"],
    ["a=1", ["a=\\d=b\\=2"], "b=2"],
    ["/src/x.c", ["^/src/=", "^x=y"], "y.c"],
  ])("%s under %j", (text, rules, expected) => expect(apply(text, ...rules)).toBe(expected));

  test.each([
    ["abc", /write it like/],
    ["(a=b", /unterminated group/],
    ["[[:digit:]]+=N", /POSIX/],
    ["(a)=\\1", /\$1/],
  ])("%s is refused", (rule, hint) => {
    expect(() => parseRewrite(rule, "--rewrite")).toThrow(
      expect.objectContaining({ hint: expect.stringMatching(hint) }),
    );
  });

  test("a slow or explosive pattern is an error", () => {
    expect(() => apply(`${"a".repeat(60)}!`, "(a+)+$=x")).toThrow(/took more than 2 s/);
    expect(() => apply("a".repeat(200), "a=$`$'", "a=$`$'")).toThrow(/longer than/);
  });

  test("a key that was cut stays cut", () => {
    const rows = [{ key: { path: "/tmp/long\\…", stack: ["f", "[truncated]"] }, value: 1n }];
    expect(rewriteRows(rows, [parseRewrite(".+=X", "")])[0].key).toEqual({
      path: "X\\…",
      stack: ["X", "X", "[truncated]"],
    });
  });

  test("numbers, frames and spreads are merged, and null stays null", () => {
    const row = (pid, stack) => ({ key: { pid, stack }, value: 2n, min: 1n, max: 3n });
    const rows = [row(12n, ["f1"]), row(345n, ["f2"]), row(null, ["f3"])];
    expect(rewriteRows(rows, [parseRewrite("\\d+=0", "")])).toEqual([
      { key: { pid: 0n, stack: ["f0"] }, value: 4n, min: 2n, max: 6n },
      row(null, ["f0"]),
    ]);
  });

  test.each([
    'ignore: ["@noisy", "@signal"]\nrewrite: [\'\\d+=N\']',
    "ignore: '@noisy, @signal'\nrewrite:\n  '\\d+': N",
    "ignore: |\n  @noisy\n  @signal\nrewrite:\n  - \\d+: N",
    '{"ignore": ["@noisy", "@signal"], "rewrite": "\\\\d+=N"}',
  ])("a budget reads the same when typed as %j", (text) => {
    const box = sandbox();
    const { ignores, rewrites } = readBudget(box.path(write(box, "budget", text)));
    expect([ignores.map(({ glob }) => glob), rewrites.map(({ text }) => text)]).toEqual([
      ["@noisy", "@signal"],
      ["\\d+=N"],
    ]);
  });

  cliTest("the flags printed for unsteady keys cover them, and the baseline needs no flag", async (box) => {
    const script = `n=$(($(wc -l < turn) + 1)); echo >> turn; : > "tmp.$$"; exec ${tally()} sched_yield=$((n * n * 20))`;
    const command = ["--", "sh", "-c", script];
    const save = [
      "run",
      "-e",
      "@file,syscall:sched_yield,syscall:wait4",
      "--by",
      "event,$ctx.path",
      "--repeat",
      "2",
      "--save-baseline",
      "b.json",
    ];
    write(box, "turn", "");
    const first = await box.json([...save, ...command]);
    expectValid("run", first);
    const { unsteady, flags } = first.save_baseline;
    expect(unsteady[0]).toMatchObject({ key: { event: "syscall:sched_yield" }, min: 20, max: 80 });
    expect(flags).toEqual([
      "--ignore",
      "@noisy",
      "--rewrite",
      expect.stringContaining("/tmp\\.)"),
      "--rewrite",
      "^(tmp\\.)[^/ :]*=$1X",
    ]);
    expect((await box.run(["run", "--baseline", "b.json", ...command])).status).toBe(123);

    expect((await box.ok([...save, ...flags, ...command])).stderr).toContain("every judged key was steady");
    await box.ok(["run", "--baseline", "b.json", ...command]);
    // A group still finds a member whose name a rewrite has changed.
    const waits = ["--rewrite", "\\d+=N", "--max", "@process=0", "--json"];
    const { stdout } = await box.run(["run", "--baseline", "b.json", ...waits, ...command]);
    expect(JSON.parse(stdout).gate).toMatchObject({ limits: [{ result: "fail" }], baseline: { appeared: 0 } });
  });

  cliTest("a cold first run is pointed out, and gets no tolerance", async (box) => {
    const turns = inTurns(box, "getuid=900", "getuid=50", "getuid=50");
    const result = await box.json([
      "run",
      "-e",
      "syscall:getuid",
      "--repeat",
      "3",
      "--save-baseline",
      "b.json",
      ...turns,
    ]);
    const { flags, odd_first_run: odd } = result.save_baseline;
    expect([flags, odd.total - odd.usual]).toEqual([[], 850]);
  });

  cliTest("a baseline with $PWD fits a checkout in another place", async (box) => {
    const job = (place, flags) => `mkdir '${place}'; cd '${place}'; hitctl run ${flags} -- sh -c 'echo > out'; cd ..`;
    const saving = `-e syscall:write --by 'path(fd)' --rewrite '^$PWD=.' --save-baseline ../b.json`;
    const script = ["set -e", job("one+", saving), job("two (2)", "--baseline ../b.json")].join("\n");
    expect(await box.sh(script)).toMatchObject({ status: 0 });
    expect(JSON.parse(read(box, "b.json"))).toMatchObject({
      rewrite: ["^$PWD=."],
      rows: [{ key: { "path(fd)": "./out" } }],
    });
  });

  test("names that are new in each run get a rewrite, and one that only comes and goes gets none", () => {
    const texts = (...runs) => fleetingRewrites(runs).map(({ text }) => text);
    expect(texts(["/proc/12/task/13", "/etc/a"], ["/proc/20/task/22", "/etc/a"])).toEqual([
      "^(/proc/)\\d+=$1N",
      "^(/proc/N/task/)\\d+=$1N",
    ]);
    expect(texts(["/etc/a", "/etc/b"], ["/etc/a"], ["/etc/a", "/etc/b"])).toEqual([]);
  });
});

describe("--retry", () => {
  const limit = ["run", "--max", "syscall:getppid=5", "--retry", "2", "--name", "unit <1>"];

  cliTest("every attempt is reported, under the run's name", { programs: ["promtool"] }, async (box) => {
    const turns = () => inTurns(box, "getppid=9", "getppid=1");
    const { stdout, stderr } = await box.ok([...limit, "--json", "--junit", "j.xml", ...turns()]);
    const result = JSON.parse(stdout);
    expectValid("run", result);
    expect(result).toMatchObject({ name: "unit <1>", attempts: [{ passed: false }, { passed: true }] });
    expect(stderr).toMatch(/unit <1>: attempt 1 failed: syscall:getppid is \d+.*\n.*gate passed in attempt 2/);
    expect(read(box, "j.xml")).toMatch(/failures="0"[^]*classname="hitctl.unit &lt;1&gt;.retry" name="attempt 1"/);
    const { stdout: summary } = await box.ok([...limit, "--format", "markdown", ...turns()]);
    expect(summary).toMatch(/^### hitctl: unit \\<1\\>: gate passed\n\n- attempt 1 failed/);
    const { stdout: metrics } = await box.ok([...limit, "--format", "prometheus", ...turns()]);
    promtool(metrics);
    expect(metrics).toMatch(/^hitctl_run_attempts\{backend="\w+",run_name="unit <1>"\} 2$/m);
  });

  cliTest("an attempt does not pass for finding its input read, or its work done", async (box) => {
    write(box, "words", "getppid=9\n");
    expect(await box.sh(`hitctl run --max syscall:getppid=5 --retry 1 -- ${tally()} < words`)).toMatchObject({
      status: 123,
    });
    await gate(box, ["-e", "syscall:getppid", "--save-baseline", "b.json"], "getppid=50");
    const idle = await box.run([
      "run",
      "--baseline",
      "b.json",
      "--retry",
      "2",
      ...inTurns(box, "getppid=90", "getppid=0"),
    ]);
    expect(idle).toMatchObject({ status: 123, stderr: expect.stringMatching(/attempt 2 counted only .* set aside/) });
  });

  cliTest("it ends after the last attempt, and at a command that fails or times out", async (box) => {
    const attempts = async (...command) => {
      const { status, stdout } = await box.run([...limit, "--json", ...command]);
      return [status, JSON.parse(stdout).attempts.length];
    };
    expect(await attempts("--", tally(), "getppid=9")).toEqual([123, 3]);
    expect(await attempts("--", tally(), "getppid=9", "exit=4")).toEqual([4, 1]);
    expect(await attempts("--timeout", "50ms", "--", "sleep", "100")).toEqual([124, 1]);
  });
});

cliTest("a failure mentions how the platform differs from the baseline's", async (box) => {
  await gate(box, ["--save-baseline", "b.json"], "getppid=1");
  const baseline = JSON.parse(read(box, "b.json"));
  expect(baseline.platform).toEqual({ arch: expect.any(String), libc: expect.any(String), kernel: expect.any(String) });
  write(box, "b.json", JSON.stringify({ ...baseline, platform: { ...baseline.platform, libc: "glibc 2.17" } }));
  expect((await gate(box, ["--baseline", "b.json"], "getppid=1")).stderr).not.toContain("platform");
  const failed = await gate(box, ["--baseline", "b.json"], "getppid=2");
  expect(failed.gate.baseline.platform_changes).toEqual([
    { name: "libc", baseline: "glibc 2.17", now: baseline.platform.libc },
  ]);
  expect(failed.stderr).toContain(`glibc 2.17, now ${baseline.platform.libc}`);
});
