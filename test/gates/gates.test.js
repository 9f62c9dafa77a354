import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, existsSync, lstatSync, readdirSync, statSync, symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { cliTest, kernelTest, until } from "../support/index.js";
import { fixture, gate, hostileNames, promtool, read, samples, tally, write } from "./support.js";

const probes = ["-e", "syscall:getppid", "-e", "syscall:getuid"];

/** A command whose Nth run makes `counts[N]` calls. */
function noisy(box, counts) {
  write(box, "counts", `${counts.join("\n")}\n`);
  chmodSync(box.path("counts"), 0o666);
  return ["sh", "-c", `read -r words < counts; sed -i 1d counts; exec ${tally()} sched_yield=$words`];
}

describe.each([
  ["root", kernelTest, {}, "bpf"],
  ["an ordinary user", cliTest, { unprivileged: true }, "ptrace"],
])("as %s", (_, test, options, backend) => {
  test("--max and --min hold on both sides of the limit, and sum the matching rows", options, async (box) => {
    const limits = ["--max", "syscall:get*id=30", "--min", "syscall:getuid=10"];
    const within = await gate(box, [...probes, ...limits], "getppid=20", "getuid=10");
    expect(within).toMatchObject({ status: 0, backend, total: 30 });
    const held = { undecided: 0, passed: true, result: "pass" };
    expect(within.gate.limits).toEqual([
      { kind: "max", glob: "syscall:get*id", limit: 30, value: 30, matched: 2, ...held },
      { kind: "min", glob: "syscall:getuid", limit: 10, value: 10, matched: 1, ...held },
    ]);
    const above = await gate(box, [...probes, ...limits, "--limit", "0"], "getppid=21", "getuid=10");
    expect(above).toMatchObject({ status: 123, rows: [], gate: { passed: false } });
    expect(above.stderr).toContain("gate failed: syscall:get*id is 31, above its max of 30");
    const below = await gate(box, [...probes, ...limits], "getppid=20", "getuid=9");
    expect([below.status, ...below.gate.limits.map(({ passed }) => passed)]).toEqual([123, true, false]);
  });

  test("a version 1 budget holds on both sides of its limits", options, async (box) => {
    const budget = ["--budget", fixture("budget-v1.yaml")];
    expect(await gate(box, budget, "getppid=1000", "getuid=2")).toMatchObject({ status: 0, total: 1002 });
    expect((await gate(box, budget, "getppid=1001", "getuid=2")).status).toBe(123);
    expect((await gate(box, budget, "getppid=1000", "getuid=1")).status).toBe(123);
  });

  test("a version 1 baseline holds on both sides of each key's tolerance", options, async (box) => {
    const flags = ["--baseline", fixture("baseline-v1.json"), "--tolerance", "5%", "--tolerance", "syscall:getuid=10"];
    const within = await gate(box, flags, "getppid=1050", "getuid=34");
    expect(within.status).toBe(0);
    expect(within.gate.baseline.changes.map(({ allowed }) => allowed)).toEqual([1050, 21 + 3 + 10]);
    expect((await gate(box, flags, "getppid=1051", "getuid=34")).status).toBe(123);
    expect((await gate(box, flags, "getppid=1050", "getuid=35")).status).toBe(123);
  });

  test("an inexact result fails a gate and saves nothing, unless that is allowed", options, async (box) => {
    const flags = [
      "-e",
      "syscall:close",
      "--by",
      "fd",
      "--max-keys",
      "4",
      "--max",
      "*=1000",
      "--save-baseline",
      "b.json",
    ];
    const strict = await gate(box, flags, "fds=100");
    expect(strict).toMatchObject({ status: 123, exact: false, save_baseline: { saved: false } });
    expect(strict.gate.exactness).toEqual({ passed: false, caveats: ["dropped"] });
    expect(existsSync(box.path("b.json"))).toBe(false);
    expect((await gate(box, [...flags, "--allow-inexact"], "fds=100")).status).toBe(0);
    expect((await box.error(["run", "--baseline", "b.json", "--", "true"])).message).toContain("inexact run");
  });

  test("a limit on what is not counted is refused before the command starts", options, async (box) => {
    const error = await box.error(["run", "--max", "syscall:fsynk=50", "--", "touch", "ran"]);
    expect(error).toMatchObject({ status: 125, hint: expect.stringContaining("did you mean syscall:fsync") });
    expect(existsSync(box.path("ran"))).toBe(false);
    expect((await gate(box, ["--max", "syscall:fsync=0"], "getppid=1")).status).toBe(0);
  });
});

cliTest("the command's own failure wins, and no failed run touches the baseline", async (box) => {
  copyFileSync(fixture("baseline-v1.json"), box.path("b.json"));
  const before = read(box, "b.json");
  const ratchet = ["--baseline", "b.json", "--save-baseline", "b.json"];
  expect((await gate(box, ratchet, "getppid=2000", "exit=7")).status).toBe(7);
  expect(await gate(box, ratchet, "getppid=5", "exit=1")).toMatchObject({ status: 1, gate: { passed: false } });
  expect((await gate(box, ratchet, "getppid=1001")).status).toBe(123);
  expect((await box.run(["run", ...ratchet, "--", "sh", "-c", "kill -9 $$"])).status).toBe(137);
  expect((await box.run(["run", ...ratchet, "--", "no-such-command"])).status).toBe(127);
  const tooLarge = await box.sh(`trap '' XFSZ; ulimit -f 0; hitctl run ${ratchet.join(" ")} -- ${tally()} getppid=1`);
  expect(tooLarge).toMatchObject({ status: 125, stderr: expect.stringContaining("cannot write to b.json") });
  expect(read(box, "b.json")).toBe(before);
  expect(readdirSync(box.dir).filter((name) => name !== "state")).toEqual(["b.json"]);

  chmodSync(box.path("b.json"), 0o640);
  symlinkSync("b.json", box.path("link.json"));
  await gate(box, ["--baseline", "b.json", "--save-baseline", "link.json"], "getppid=900");
  expect(JSON.parse(read(box, "b.json"))).toMatchObject({ version: 1, rows: [{ value: 900 }] });
  expect([lstatSync(box.path("link.json")).isSymbolicLink(), statSync(box.path("b.json")).mode & 0o777]).toEqual([
    true,
    0o640,
  ]);
});

cliTest("a baseline tells what rose, appeared, fell and vanished", async (box) => {
  await gate(box, ["--save-baseline", "b.json"], "getppid=10", "getuid=10", "fds=10");
  const { status, gate: verdict } = await gate(
    box,
    ["--baseline", "b.json"],
    "getppid=11",
    "getuid=9",
    "sched_yield=1",
  );
  expect(status).toBe(123);
  expect(verdict.baseline.changes.map(({ key, change, passed }) => [key.event, change, passed])).toEqual([
    ["syscall:getppid", "rose", false],
    ["syscall:sched_yield", "appeared", false],
    ["syscall:getuid", "fell", true],
    ["syscall:close", "vanished", true],
  ]);
  const table = await box.run(["run", "--baseline", "b.json", "--", tally(), "getppid=11"]);
  expect(table.stderr).toMatch(/^FAIL +syscall:getppid +rose +10 +11 +\+1 \(\+10\.0%\) +10$/m);
});

cliTest("--repeat saves each key's spread, which a later run may use", async (box) => {
  const yields = ["run", "-e", "syscall:sched_yield"];
  const saved = await box.json([
    ...yields,
    "--repeat",
    "3",
    "--save-baseline",
    "b.json",
    "--",
    ...noisy(box, [14, 10, 11]),
  ]);
  expect(saved).toMatchObject({ total: 11, repeat: { runs: 3 }, rows: [{ value: 11, min: 10, max: 14 }] });
  const status = async (flags, counts) => (await box.run([...yields, ...flags, "--", ...noisy(box, counts)])).status;
  expect(await status(["--baseline", "b.json"], [18])).toBe(0);
  expect(await status(["--baseline", "b.json"], [19])).toBe(123);
  expect(await status(["--baseline", "b.json", "--repeat", "3"], [12, 99, 12])).toBe(0);
  expect(await status(["--max", "*=98", "--repeat", "3"], [12, 99, 12])).toBe(123);
  expect(await status(["--repeat", "3"], [1, "1 exit=4", 1])).toBe(4);
  expect(read(box, "counts")).toBe("1\n");
});

cliTest("a signal ends --repeat, even if the command takes it calmly", async (box) => {
  // It lasts no longer than the sandbox, whatever becomes of hitctl.
  const script = `trap 'exit 0' TERM; echo run; while [ -d ${box.dir} ]; do sleep 0.05; done`;
  const child = box.start([
    "run",
    "--repeat",
    "5",
    "--wait-tree",
    "--save-baseline",
    "b.json",
    "--",
    "sh",
    "-c",
    script,
  ]);
  await until(() => child.output.stdout === "run\n");
  child.kill("SIGTERM");
  await until(() => child.exitCode !== null || child.signalCode !== null || child.output.stdout !== "run\n");
  expect(child.output.stdout).toBe("run\n");
  expect((await child.done).status).toBe(143);
  expect(existsSync(box.path("b.json"))).toBe(false);
});

cliTest("misuse is refused before the command starts", async (box) => {
  write(box, "probe.yaml", "max: {'*': 1}\nprobes:\n  - syscall:read\n  - syscall:fsynk\n");
  write(box, "field.yaml", "max: {'*': 1}\nprobes: syscall:read\nby: fdd\n");
  write(box, "idle.yaml", "probes: syscall:read\n");
  write(box, "limit.yaml", "probes: syscall:read\nmax:\n  syscall:write: 1\n");
  const baseline = fixture("baseline-v1.json");
  const cases = [
    [["--max", "50"], "--max takes GLOB=N"],
    [["--max", "*=1", "--min", "*=2"], "above its max"],
    [["--tolerance", "5%"], "--tolerance needs --baseline"],
    [["--baseline", baseline, "-e", "syscall:getuid"], "was saved with probes"],
    [["--baseline", "none.json"], "cannot read none.json"],
    [["--save-baseline", "none/b.json"], "cannot write to none/b.json"],
    [["--budget", "limit.yaml", "--junit", "./limit.yaml"], "--budget and --junit both name"],
    [["--budget", "probe.yaml"], "probe.yaml:4: nothing matches syscall:fsynk"],
    [["--budget", "field.yaml"], "field.yaml:3: syscall:read has no field 'fdd'"],
    [["--budget", "limit.yaml"], "limit.yaml:3: nothing that this run counts can match 'syscall:write'"],
    [["--budget", "idle.yaml"], "nothing could fail"],
    [["--save-baseline", "limit.yaml"], "would overwrite limit.yaml, which is not a baseline"],
    [["--junit", "limit.yaml"], "would overwrite limit.yaml, which is not a JUnit report"],
    [["--junit", "-"], "a file name is missing"],
    [["--repeat", "1001"], "out of range"],
  ];
  for (const [flags, message] of cases) {
    const error = await box.error(["run", ...flags, "--", "touch", "ran"]);
    expect(error).toMatchObject({ status: 125, message: expect.stringContaining(message) });
  }
  expect(existsSync(box.path("ran"))).toBe(false);
});

cliTest("a path that is cut cannot slip under a limit", async (box) => {
  const command = ["sh", "-c", `true < /${"none/".repeat(60)}id.key; exit 0`];
  const { status, stderr } = await box.run([
    "run",
    "-e",
    "syscall:openat",
    "--by",
    "filename",
    "--max",
    "*.key=0",
    ...command,
  ]);
  expect([status, stderr]).toEqual([
    123,
    expect.stringContaining("*.key is 0, but keys that were unreadable, cut or unnamed may make it 1"),
  ]);
});

cliTest("a run without a verdict leaves no passing report, and reports go just where they are sent", async (box) => {
  const { stdout } = await box.sh(`
    mkdir -p a/b; ln -s a/b link; echo mine > r.xml; echo '<testsuite failures="0"/>' > a/r.xml
    hitctl run --junit link/../r.xml -- no-such-command; echo $?
    echo earlier > log
    hitctl run -e syscall:getppid --format csv -o /dev/fd/3 -- echo work >> log 3>> log
    hitctl run -e syscall:getppid --junit /dev/stdout -- true >> log`);
  expect([stdout, read(box, "r.xml")]).toEqual(["127\n", "mine\n"]);
  expect(read(box, "a/r.xml")).toMatch(/failures="1"[^]*COMMAND_NOT_FOUND/);
  expect(read(box, "log")).toMatch(/^earlier\nwork\nevent,value\n<\?xml[^]*<\/testsuites>\n$/);
  // Here stdout is a socket, which cannot be opened anew.
  const piped = await box.ok(["run", "-e", "syscall:getppid", "--format", "csv", "-o", "/dev/stdout", "echo", "work"]);
  expect(piped.stdout).toBe("work\nevent,value\n");
});

cliTest("keys stay text in every format", { programs: ["xmllint", "cmark-gfm", "promtool"] }, async (box) => {
  const command = (count) => ["--", tally(), ...hostileNames.flatMap((name) => [`comm=${name}`, `getppid=${count}`])];
  const compare = (...flags) => box.run(["run", "--baseline", "b.json", ...flags, ...command(2)]);
  await box.ok(["run", "-e", "syscall:getppid", "--by", "comm", "--save-baseline", "b.json", ...command(1)]);

  const csv = await compare("--format", "csv", "--junit", "junit.xml");
  expect(csv.stdout.trimEnd().split("\n")).toHaveLength(1 + hostileNames.length);
  for (const line of ["'=1+1,2", "'@SUM(A1),2", '"a"",b\\\\",2']) expect(csv.stdout).toContain(`\n${line}\n`);

  const xpath = (path) =>
    execFileSync("xmllint", ["--xpath", path, box.path("junit.xml")], { encoding: "utf8" }).trim();
  expect(xpath("count(//testcase[failure])")).toBe(String(hostileNames.length));
  expect(xpath("string(//testsuite/@failures)")).toBe(String(hostileNames.length));
  expect(xpath("string(//testcase[@name='<b>&amp;</b>']/failure)")).toBe(
    "<b>&amp;</b> rose from 1 to 2; at most 1 passes",
  );

  const { stdout: input } = await compare("--format", "markdown");
  const html = execFileSync("cmark-gfm", ["--unsafe", "-e", "table", "-e", "autolink"], { input, encoding: "utf8" });
  const tags = new Set(html.match(/(?<=<)\w+/g));
  expect([...tags].sort()).toEqual("details h3 li summary table tbody td th thead tr ul".split(" "));
  for (const cell of ["a|b`c`*d*", "&lt;b&gt;&amp;amp;&lt;/b&gt;", "[x](y)"])
    expect(html).toContain(`<td>${cell}</td>`);

  const { stdout: metrics } = await compare("--format", "prometheus");
  promtool(metrics);
  expect(Object.keys(samples(metrics)).filter((name) => name.startsWith("hitctl_run_hits{"))).toHaveLength(
    hostileNames.length,
  );
  expect(metrics).toContain('comm="a\\",b\\\\\\\\"} 2\n');
  expect(metrics).toMatch(/^hitctl_run_gate_passed\S* 0$/m);
  for (const text of [csv.stdout, csv.stderr, input, metrics, read(box, "b.json")]) expect(text).not.toContain("\x1b");
});
