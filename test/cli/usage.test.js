import { existsSync } from "node:fs";
import { expect } from "vitest";
import { cliTest, hitctlPath } from "../support/index.js";

const create = ["counter", "create", "c"];
const write = ["-e", "syscall:write"];
const numbered = (count) => Array.from({ length: count }, (_, i) => `arg0 & ${i}`).join();

const mistakes = [
  ["USAGE", ["counter", "reed", "c"]],
  ["USAGE", ["counter", "read"]],
  ["USAGE", ["counter", "destroy"]],
  ["USAGE", ["counter", "destroy", "c", "--all"]],
  ["USAGE", ["counter", "list", "--format", "csv"]],
  ["USAGE", ["counter", "aggregate", "c", "--reset", "--limit", "1"]],
  ["USAGE", [...create, "--size", "4", "--by", "pid"]],
  ["USAGE", [...create, "--filter", "fd == 1"]],
  ["USAGE", [...create, ...write, "--filter", "fd == 1", "--filter", "fd == 2"]],
  ["USAGE", [...create, ...write, "--size", "4"]],
  ["USAGE", [...create, ...write, "--index", "1"]],
  ["USAGE", [...create, ...write, "--key-template", "{name}"]],
  ["BAD_NAME", ["counter", "create", "../x"]],
  ["BAD_NAME", ["counter", "read", "../x"]],
  ["BAD_PROBE", [...create, "-e", "write"]],
  ["BAD_EXPRESSION", [...create, ...write, "--filter", "fd =="]],
  ["OUT_OF_RANGE", [...create, ...write, "--size", "4", "--index", "4"]],
];

const excesses = [
  ["BAD_NAME", ["counter", "create", "n".repeat(65)]],
  ["LIMIT_EXCEEDED", [...create, ...Array(5).fill(["--dimension", "2"]).flat()]],
  ["LIMIT_EXCEEDED", [...create, ...Array(4).fill(["--dimension", "1000G"]).flat()]],
  ["LIMIT_EXCEEDED", [...create, "--size", "4194305", "--bitness", "32"]],
  ["LIMIT_EXCEEDED", [...create, "--max-keys", "4194305"]],
  ["LIMIT_EXCEEDED", [...create, "--by", numbered(9)]],
  ["LIMIT_EXCEEDED", [...create, ...Array(1025).fill(write).flat()]],
  ["LIMIT_EXCEEDED", [...create, "-e", `syscall:${"*".repeat(5000)}`]],
  ["LIMIT_EXCEEDED", [...create, ...write, "--filter", "(".repeat(100_000)]],
  ["LIMIT_EXCEEDED", [...create, ...write, "--filter", `${"!".repeat(33)}fd`]],
  ["LIMIT_EXCEEDED", [...create, ...write, "--key-template", "k".repeat(256)]],
  ["LIMIT_EXCEEDED", ["notifier", "add", "n", ...write, "--capture", numbered(17)]],
  ["OUT_OF_RANGE", [...create, "--bitness", "32", "--global-sum-step", "3G"]],
  ["OUT_OF_RANGE", ["notifier", "add", "n", ...write, "--buffer-size", "2G"]],
];

cliTest("a wrong command line exits with 2 and makes no state", async (box) => {
  for (const [code, args] of mistakes) {
    expect(await box.error(args), args.join(" ")).toMatchObject({ status: 2, code, hint: expect.stringMatching(/\w/) });
  }
  expect(existsSync(box.stateDir)).toBe(false);
});

cliTest("every stated limit is refused under a cap on memory and time", async (box) => {
  // Node 24 reserves 512 MiB for code as it starts, and that counts against the cap.
  const kilobytes = 200_000 + (parseInt(process.versions.node) >= 24 ? 512 * 1024 : 0);
  for (const [code, args] of excesses) {
    const capped = [`ulimit -d ${kilobytes} && ulimit -t 2 && exec "$@" --json`, "sh", hitctlPath, ...args];
    const { status, stderr } = await box.spawn("sh", ["-c", ...capped]).done;
    expect([status, JSON.parse(stderr).error.code], args.join(" ").slice(0, 99)).toEqual([2, code]);
  }
  expect(existsSync(box.stateDir)).toBe(false);
});

cliTest("an error is one line, with a cause, a next step and a code, and cannot steer the terminal", async (box) => {
  expect(await box.run(["counter", "read", "gone"])).toMatchObject({
    status: 1,
    stdout: "",
    stderr: "hitctl: there is no counter 'gone'; hitctl counter list shows what there is [NO_SUCH_COUNTER]\n",
  });
  const { stderr } = await box.run(["\x1b[2J\u202e\nx"]);
  expect(stderr).toBe("hitctl: unknown command '\\x1b[2J\\u202e\\x0ax'; see hitctl --help [USAGE]\n");
});

cliTest("a command that wraps a workload has statuses of its own", async (box) => {
  expect(await box.error(["run", "--bad-flag", "--", "true"])).toMatchObject({ status: 125, code: "USAGE" });
  expect(await box.error(["run"])).toMatchObject({ status: 125, code: "USAGE" });
  expect(await box.error(["run", "--", "./missing"])).toMatchObject({ status: 127, code: "COMMAND_NOT_FOUND" });
  expect(await box.error(["run", "--", "/etc/passwd"])).toMatchObject({ status: 126, code: "CANNOT_EXECUTE" });
  const { stderr } = await box.run(["run", "-e", "nonsense", "echo", "--json"]);
  expect(stderr).toMatch(/^hitctl: .*\[BAD_PROBE\]\n$/);
});

cliTest("a back end that cannot serve a request names one that can", async (box) => {
  const refusal = await box.error([...create, "-e", "perf:page-faults"], { env: { HITCTL_BACKEND: "lttng" } });
  expect(refusal).toMatchObject({ status: 1, code: "UNSUPPORTED", hint: expect.stringContaining("--backend perf") });
  const mixed = await box.error(["run", "-e", "ust:a:b", ...write, "--", "true"]);
  expect(mixed).toMatchObject({ code: "UNSUPPORTED", hint: "use one command for each kind of probe" });
});

cliTest(
  "without privilege, run falls to ptrace in one line and a counter is refused",
  { unprivileged: true },
  async (box) => {
    const { stdout, stderr } = await box.ok(["run", "--json", "--", "true"]);
    expect(JSON.parse(stdout).backend).toBe("ptrace");
    expect(stderr).toMatch(/^hitctl: counting with ptrace, .*\n$/);
    expect(await box.error([...create, ...write])).toMatchObject({ status: 1, code: "PERMISSION_DENIED" });
    expect((await box.json(["counter", "list"])).counters).toEqual([]);
  },
);

cliTest("help, version, doctor and list answer without making objects", async (box) => {
  expect((await box.ok(["counter", "attach", "--help"])).stdout).toMatch(/Examples:\n {2}hitctl counter attach/);
  expect(`${(await box.json(["version"])).version}\n`).toBe((await box.ok(["--version"])).stdout);
  const { backends } = await box.json(["doctor"]);
  expect(backends.map(({ name }) => name)).toEqual(["bpf", "lttng", "ust", "perf", "tprof", "ptrace"]);
  expect(backends.filter(({ works, hint }) => !works && !hint)).toEqual([]);
  const { probes } = await box.json(["list", "syscall:fsyn?"]);
  expect(probes).toMatchObject([
    { name: "syscall:fsync", fields: expect.arrayContaining([{ name: "fd", type: "u32" }]) },
  ]);
  expect((await box.error(["list", "syscall:fsink"])).code).toBe("NO_SUCH_PROBE");
  expect(existsSync(box.path("state/counters"))).toBe(false);
});

cliTest("output that cannot be written is an error, but a reader that leaves early is not", async (box) => {
  for (const redirection of [">/dev/full", ">&-"]) {
    const failed = await box.sh(`hitctl counter list ${redirection}`);
    expect(failed).toMatchObject({ status: 1, stderr: expect.stringMatching(/^hitctl: cannot write to stdout.*\n$/) });
  }
  const abandoned = box.start(["--help"]);
  abandoned.stdout.destroy();
  expect(await abandoned.done).toMatchObject({ status: 141, stderr: "" });
});
