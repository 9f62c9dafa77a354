import { mkdirSync, readFileSync, rmdirSync } from "node:fs";
import { basename, join } from "node:path";
import { expect } from "vitest";
import { underStrace } from "../faults/killed-at.js";
import { totalOf } from "../faults/subjects.js";
import { hitctlPath, kernelTest, mountsUnder, onDemand, skipBecause } from "../support/index.js";

kernelTest("a counter's life: create, attach, disable, enable, detach, clear, destroy", async (box) => {
  const target = await onDemand(box);
  expect(await box.json(["counter", "create", "c", ...target.rule])).toMatchObject({ backend: "bpf", token: "1" });
  expect((await box.ok(["counter", "attach", "c", ...target.rule, "--sum", "10"])).stdout).toBe("2\n");
  await target.order("calls", 3);
  await box.ok(["counter", "disable", "--all"]);
  await target.order("calls", 5);
  expect(await box.json(["counter", "show", "c"])).toMatchObject({
    state: "disabled",
    by: ["event"],
    max_keys: 10_240,
    rules: [
      { token: "1", probes: ["syscall:lseek"], scope: { pid: target.pid } },
      { token: "2", sum: "10" },
    ],
  });
  await box.ok(["counter", "enable", "c"]);
  await box.ok(["counter", "detach", "c", "--token", "2"]);
  await target.order("calls", 7);
  expect(await box.ok(["counter", "aggregate", "c"])).toMatchObject({
    stdout: "EVENT          VALUE\nsyscall:lseek     40\n",
    stderr: "hitctl: total 40 in 1 row (exact, bpf)\n",
  });
  await box.ok(["counter", "clear", "c"]);
  expect(await totalOf(box, "c")).toBe(0);
  expect(await box.json(["counter", "destroy", "c"])).toMatchObject({ destroyed: ["c"] });
  expect(mountsUnder(box.dir)).toEqual([]);
});

kernelTest("a refused command leaves counts and rules as they were", async (box) => {
  const target = await onDemand(box);
  await box.ok(["counter", "create", "c", "--size", "4", ...target.rule, "--index", "1"]);
  await target.order("calls", 9);
  const before = await box.json(["counter", "list"]);
  const attach = ["counter", "attach", "c", "--index", "0"];
  const refusals = [
    [1, "NAME_IN_USE", ["counter", "create", "c"]],
    [1, "NAME_IN_USE", [...attach, ...target.rule, "--token", "1"]],
    [1, "NO_SUCH_PROBE", [...attach, ...target.rule, "-e", "syscall:nothing"]],
    [1, "NO_SUCH_PROBE", ["counter", "create", "d", "-e", "syscall:nothing", ...target.scope]],
    [1, "NO_SUCH_PROCESS", [...attach, "-e", "syscall:lseek", "--pid", 2 ** 31 - 1]],
    [1, "NO_SUCH_FILE", [...attach, ...target.rule, "--cgroup", box.dir]],
    [1, "UNSUPPORTED", [...attach, "-e", "ust:app:event"]],
    [1, "NO_SUCH_RULE", ["counter", "detach", "c", "--token", "1", "--token", "9"]],
    [1, "NO_SUCH_COUNTER", ["counter", "destroy", "c", "d"]],
    [2, "BAD_EXPRESSION", [...attach, ...target.rule, "--filter", "nothing"]],
    [2, "OUT_OF_RANGE", ["counter", "clear", "c", "--index", "4"]],
    [2, "OUT_OF_RANGE", ["counter", "read", "c", "--cpu", "100000"]],
    [2, "USAGE", ["counter", "add", "c", "--index", "1,1", "--value", "1"]],
    [2, "USAGE", ["counter", "aggregate", "c", "--reset", "--key", "*"]],
  ];
  for (const [status, code, args] of refusals)
    expect(await box.error(args), args.join(" ")).toMatchObject({ status, code });
  expect(await box.json(["counter", "list"])).toEqual(before);
  await target.order("calls", 1);
  expect(await totalOf(box, "c")).toBe(10);
});

kernelTest("a reset whose output fails takes nothing away", async (box) => {
  const target = await onDemand(box);
  await box.ok(["counter", "create", "c", ...target.rule]);
  await target.order("calls", 12);
  for (const redirection of [">/dev/full", ">&-"]) {
    expect((await box.sh(`hitctl counter aggregate c --reset --json ${redirection}`)).status).toBe(1);
  }
  const abandoned = await box.sh("mkfifo pipe; exec 3<>pipe >pipe 3<&-; hitctl counter aggregate c --reset");
  expect(abandoned.status).toBe(141);
  expect([await totalOf(box, "c", "--reset"), await totalOf(box, "c")]).toEqual([12, 0]);
});

kernelTest(
  "a reset that has shown its counts takes them away despite SIGTERM",
  { programs: ["strace"] },
  async (box) => {
    await box.ok(["counter", "create", "c", "--size", "1"]);
    await box.ok(["counter", "add", "c", "--index", "0", "--value", "12"]);
    // It locks the counter, then the state to read, and after the output the state again.
    const flags = ["-e", "trace=flock", "-e", "inject=flock:signal=TERM:when=3"];
    const { status, stdout } = await underStrace(box, flags, ["counter", "aggregate", "c", "--reset", "--json"]);
    expect(readFileSync(box.path("trace"), "utf8")).toContain("SIGTERM");
    expect([status, JSON.parse(stdout).total, await totalOf(box, "c")]).toEqual([0, 12, 0]);
  },
);

kernelTest("a cgroup that is made anew, as by a service's restart, makes results inexact", async (box, context) => {
  const root = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/self/mounts", "utf8"))?.[1];
  if (!root) skipBecause(context, "needs a cgroup2 mount");
  const cgroup = join(root, basename(box.dir));
  const { rule } = await onDemand(box);
  const caveatsOf = async (...flags) => (await box.json(["counter", "aggregate", "c", ...flags])).caveats;
  mkdirSync(cgroup);
  try {
    await box.ok(["counter", "create", "c", ...rule, "--cgroup", cgroup]);
    await box.ok(["notifier", "add", "n", ...rule, "--cgroup", cgroup]);
    expect(await caveatsOf()).toEqual([]);
  } finally {
    rmdirSync(cgroup);
  }
  expect(await caveatsOf()).toMatchObject([{ code: "cgroup_gone" }, { code: "target_gone" }]);
  mkdirSync(cgroup);
  try {
    const missed = [{ code: "not_followed" }, { code: "target_gone" }];
    expect((await box.json(["notifier", "list"])).notifiers).toMatchObject([{ exact: false, caveats: missed }]);
    expect(await caveatsOf("--reset")).toMatchObject(missed);
    await box.ok(["counter", "detach", "c", "--all"]);
    expect([await caveatsOf("--reset"), await caveatsOf()]).toMatchObject([missed.slice(0, 1), []]);
  } finally {
    rmdirSync(cgroup);
  }
});

kernelTest("a reset with a stalled reader blocks no other command, and loses nothing if it is killed", async (box) => {
  const target = await onDemand(box);
  await box.ok(["counter", "create", "c", "--by", "offset", "--max-keys", "30k", ...target.rule]);
  await target.order("calls", 20_000);
  const stalled = box.start(["counter", "aggregate", "c", "--reset", "--json"]);
  await new Promise((resolve) => stalled.stdout.once("data", () => resolve(stalled.stdout.pause())));
  await target.order("calls", 5);
  await box.ok(["counter", "create", "other", "--size", "1"]);
  expect(await totalOf(box, "c", "--limit", "0")).toBe(20_005);
  stalled.kill("SIGKILL");
  expect([await totalOf(box, "c", "--reset"), await totalOf(box, "c")]).toEqual([20_005, 0]);
});

kernelTest("names of processes stay text in every format, and on a terminal", { programs: ["script"] }, async (box) => {
  const target = await onDemand(box);
  await box.ok(["counter", "create", "c", "--by", "comm", ...target.rule]);
  for (const name of ["\x1b[2J", "=cmd|x", "null", "\u202e\n", Buffer.of(0xff)])
    await target.order("name", Buffer.from(name));
  const shown = async (format) => (await box.ok(["counter", "aggregate", "c", "--format", format])).stdout;
  expect(JSON.parse(await shown("json")).rows.map(({ key }) => key.comm)).toEqual([
    "\x1b[2J",
    "=cmd|x",
    "\\xff",
    "null",
    "\u202e\n",
  ]);
  expect(await shown("csv")).toBe("comm,value\n\\x1b[2J,1\n'=cmd|x,1\n\\xff,1\nnull,1\n\\u202e\\x0a,1\n");
  expect(await shown("markdown")).toContain('| =cmd\\|x | 1 |\n| \\\\xff | 1 |\n| "null" | 1 |');
  const onTerminal = async (env) =>
    (await box.spawn("script", ["-qec", `'${hitctlPath}' counter aggregate c`, "/dev/null"], { env }).done).stdout;
  const plain = await onTerminal({ TERM: "xterm", NO_COLOR: "1" });
  expect(plain).toMatch(/│ \\x1b\[2J +│ +1 │/);
  expect(plain.replaceAll("\r\n", "")).not.toMatch(/\p{C}/u);
  expect(await onTerminal({ TERM: "xterm" })).toContain("\x1b[32m1\x1b[39m");
});

kernelTest("read selects by CPU and index, and two state directories do not meet", async (box) => {
  await box.ok(["counter", "create", "c", "--dimension", "2", "--dimension", "3"]);
  await box.ok(["counter", "add", "c", "--index", "1,2", "--value", "-9007199254740993"]);
  const rowsOf = async (...flags) => (await box.json(["counter", "read", "c", ...flags])).rows;
  expect(await rowsOf("--cpu", "-1")).toMatchObject([{ index: [1, 2], cpu: -1, value_text: "-9007199254740993" }]);
  expect(await rowsOf("--cpu", "0", "--index", "1,2")).toMatchObject([{ index: [1, 2], cpu: 0, value: 0 }]);
  expect(await rowsOf("--cpu", "0", "--zeros")).toHaveLength(6);
  const elsewhere = { env: { HITCTL_STATE_DIR: box.path("other") } };
  expect((await box.error(["counter", "read", "c"], elsewhere)).code).toBe("NO_SUCH_COUNTER");
});
