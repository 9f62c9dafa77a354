import { spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { jsonLines, kernelTest, onDemand, until, workload } from "../../support/index.js";
import { counts, inGuest, lttng, usuallyOn, version } from "./support.js";

const getppid = ["-e", "syscall:getppid"];
const doubts = ({ caveats }) => caveats.map(({ code, message }) => `${code}: ${message}`);

kernelTest("run counts a tree of real programs as bpf does, and nothing beside it", inGuest, async (box) => {
  const outsider = spawn("sh", ["-c", "while :; do cat /dev/null; sleep 0.2; done"], { stdio: "ignore" });
  onTestFinished(() => outsider.kill());
  writeFileSync(box.path("Makefile"), `all: a b c\na b c:\n\t@${workload("known")} threads tree\n`);
  const script = "seq 6 | xargs -P3 -n1 basename | sort | wc -l > lines; make -s -j3";
  const calls = ["getppid", "execve", "exit_group", "openat"].map((name) => `syscall:${name}`);
  const probes = [...calls, "tracepoint:sched:sched_process_ex*", "tracepoint:sched:sched_process_fork"];
  const flags = probes.flatMap((probe) => ["-e", probe]);
  const run = (backend) => box.json(["run", "--backend", backend, ...flags, "--", "sh", "-c", script]);
  const [report, expected] = [await run("lttng"), counts(await run("bpf"))];
  // bpf begins within the command's own execve, and lttng just after it.
  expected["tracepoint:sched:sched_process_exec"]--;
  expect(counts(report)).toEqual(expected);
  expect(expected["syscall:getppid"]).toBeGreaterThanOrEqual(3 * 611);
  expect(report.exact).toBe(true);
});

kernelTest("the command keeps its clocks, signal mask and descriptors", inGuest, async (box) => {
  const script = "cat /proc/$$/timens_offsets; grep SigBlk /proc/self/status; ls /proc/self/fd; echo $0 $@";
  const command = ["sh", "-c", `exec > $0; ${script}`];
  await box.ok(["run", ...lttng, ...getppid, "--", ...command, "seen", "x"]);
  const counted = readFileSync(box.path("seen"), "utf8");
  await box.ok(["run", "--backend", "bpf", ...getppid, "--", ...command, "seen", "x"]);
  expect(counted).toBe(readFileSync(box.path("seen"), "utf8"));
});

kernelTest("run says when a process leaves the command's namespace or joins it", inGuest, async (box) => {
  const run = (script) => box.json(["run", ...lttng, ...getppid, "--", "sh", "-c", script]);
  const hundred = `${workload("known")} hundred`;
  expect(doubts(await run(`unshare --time --fork ${hundred}; true`))).toEqual([
    expect.stringMatching(/^not_followed: 1 process left/),
  ]);
  const thereAndBack = `nsenter --time=/proc/1/ns/time -F nsenter --time=/proc/$$/ns/time -F true; true`;
  expect(doubts(await run(thereAndBack))).toEqual([expect.stringMatching(/^not_followed: a process called setns/)]);

  const joined = run("mkfifo go; echo $$ > pid.new; mv pid.new pid; read line < go");
  await until(() => existsSync(box.path("pid")), "the command to start");
  await box.sh(`nsenter --time -F -t $(cat pid) ${hundred}; echo > go`);
  expect(doubts(await joined)).toEqual([expect.stringMatching(/^out_of_scope: 1 other process joined/)]);
});

usuallyOn("2.13", kernelTest)("a hit late in an exit is counted, or the result says so", inGuest, async (box) => {
  // A process sends SIGCHLD after it has given up its namespaces.
  const sigchld = ["-e", "tracepoint:signal:signal_generate", "--filter", "sig == 17"];
  const run = (step) => box.json(["run", ...lttng, ...sigchld, "--", workload("known"), step]);
  expect(await run("threads")).toMatchObject({ total: 1, exact: true });
  expect(doubts(await run("tree"))).toEqual([expect.stringMatching(/^not_followed: \d+ hits went uncounted/)]);
});

usuallyOn("2.16", kernelTest)(
  "run counts system calls in containers, and says when it has no namespace",
  inGuest,
  async (box) => {
    const run = async (wrapper) => {
      await box.sh(
        `${wrapper} hitctl run --backend lttng -e syscall:getppid --json -- ${workload("known")} tree > out`,
      );
      return JSON.parse(readFileSync(box.path("out"), "utf8"));
    };
    expect(await run("unshare --pid --fork --mount-proc")).toMatchObject({ total: 111, exact: true });
    const withoutNamespace = await run("setpriv --bounding-set -sys_admin");
    expect(withoutNamespace).toMatchObject({ total: 1, exact: false, caveats: [{ code: "not_followed" }] });
  },
);

if (version === "2.16") {
  kernelTest("a probe on code counts the command alone, and says so", inGuest, async (box) => {
    const probes = [...getppid, "-e", "kprobe:__do_sys_getppid"];
    const report = await box.json(["run", ...lttng, ...probes, "--", workload("known"), "tree"]);
    expect(counts(report)).toEqual({ "syscall:getppid": 111, "kprobe:__do_sys_getppid": 1 });
    expect(doubts(report)).toContainEqual(expect.stringMatching(/^not_followed: 1 new process/));
  });
}

kernelTest("a watcher in another PID namespace drops its own hits, and no others", inGuest, async (box) => {
  const target = await onDemand(box);
  const filter = `vpid == ${target.pid} && (event == "syscall:lseek" && fd == -1 || fd == 1 && comm != "on-demand")`;
  const rule = ["-e", "syscall:lseek", "-e", "syscall:write", "--filter", filter, "--capture", "pid"];
  await box.ok(["notifier", "add", "n", ...lttng, ...rule]);
  // In its namespace the watcher gets the number that the target has outside.
  const watch = `echo ${target.pid - 1} > /proc/sys/kernel/ns_last_pid; hitctl notifier watch n --json & echo $! >&2; wait`;
  const watcher = box.spawn("unshare", ["--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", watch]);
  const hits = () => jsonLines(watcher.output.stdout.replace(/[^\n]*$/, "")).flatMap(({ captures }) => captures ?? []);
  const ofTarget = () => hits().flatMap(({ pid }, position) => (pid === target.pid ? [position] : []));
  for (const total of [3, 6, 9]) {
    await target.order("calls", 3);
    await until(() => watcher.exitCode !== null || ofTarget().length >= total, `${total} records`);
    expect(watcher.exitCode, watcher.output.stderr).toBe(null);
  }
  expect(watcher.output.stderr.split("\n")).toContain(`${target.pid}`);
  // Each line that the watcher writes is a hit of its own. Those from before it began to watch precede the second round.
  expect(hits().slice(ofTarget()[3])).toEqual(Array(6).fill({ pid: target.pid }));
  watcher.kill("SIGKILL");
});
