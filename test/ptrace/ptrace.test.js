import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, existsSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { counts } from "../conformance/subject.js";
import { cliTest, hitctlPath, kernelTest, until, workload } from "../support/index.js";

const unprivileged = { unprivileged: true };
const PTRACE = ["run", "--backend", "ptrace"];
const probes = (...texts) => texts.flatMap((text) => ["-e", text]);
const awkward = (...words) => ["--", workload("awkward"), ...words];
const statusLine = (pid, name) => new RegExp(`${name}:\\s*(.*)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1];

async function report(box, args) {
  const { stdout, stderr } = await box.run([...PTRACE, "--json", ...args]);
  expect(stdout, stderr).not.toBe("");
  return JSON.parse(stdout);
}

const caveat = (code, text) => ({ exact: false, caveats: [{ code, message: expect.stringContaining(text) }] });

cliTest("auto falls back to ptrace, with one line of notice", unprivileged, async (box) => {
  const { stdout, stderr } = await box.ok(["run", "--json", "--", workload("bare")]);
  expect(JSON.parse(stdout)).toMatchObject({ backend: "ptrace", exact: true, total: 5 });
  expect(stderr).toMatch(/^[^\n]*ptrace[^\n]*\n$/);
});

cliTest("a probe that needs privilege names it, and doctor agrees", unprivileged, async (box) => {
  const error = await box.error(["run", "-e", "tracepoint:sched:sched_switch", "--", "touch", "ran"]);
  expect(error).toMatchObject({ status: 125, code: "PERMISSION_DENIED" });
  expect(`${error.message} ${error.hint}`).toContain("CAP_BPF");
  expect(existsSync(box.path("ran"))).toBe(false);
  expect((await box.run(["doctor"])).stdout).toContain("CAP_BPF");
});

cliTest("entries agree with strace", { ...unprivileged, programs: ["strace"] }, async (box) => {
  const command = [workload("known"), "tree", "writes", "opens", "signals"];
  await box.spawn("strace", ["-f", "-o", "log", ...command]).done;
  const expected = { "syscall:execve": -1 };
  for (const [, name] of readFileSync(box.path("log"), "utf8").matchAll(/^\d+ +(\w+)\(/gm)) {
    expected[`syscall:${name}`] = (expected[`syscall:${name}`] ?? 0) + 1;
  }
  expect(counts(await report(box, ["--", ...command]))).toEqual(expected);
});

for (const [mode, flags] of [
  ["every call", []],
  ["seccomp", ["--wait-tree"]],
]) {
  cliTest(`${mode}: a call that an ignored signal restarts counts once`, unprivileged, async (box) => {
    const names = ["syscall:readv", "syscall-exit:readv", "syscall:nanosleep", "syscall-exit:nanosleep"];
    const result = await report(box, [...flags, ...probes(...names), ...awkward("ignored_signals")]);
    expect(counts(result)).toEqual(Object.fromEntries(names.map((name) => [name, 1])));
    expect(result.exact).toBe(true);
  });

  cliTest(`${mode}: a call that is cut short by the end of its process returns`, unprivileged, async (box) => {
    const result = await report(box, [
      ...flags,
      ...probes("syscall-exit:readv"),
      "--by",
      "errno",
      ...awkward("cut_short"),
    ]);
    expect(counts(result)).toEqual({ [process.arch === "x64" ? "ERESTARTSYS" : null]: 1 });
  });

  cliTest(`${mode}: a thread that execs is followed`, unprivileged, async (box) => {
    const args = [...probes("syscall:getppid", "syscall-exit:execve"), "--by", "event,comm"];
    const result = await report(box, [...flags, ...args, ...awkward("exec_in_thread", workload("bare"))]);
    expect(counts(result)).toEqual({ "syscall:getppid,bare": 3, "syscall-exit:execve,bare": 1 });
  });

  cliTest(`${mode}: a workload that uses ptrace is named as the cause`, unprivileged, async (box) => {
    const args = [...flags, ...probes("syscall:getppid")];
    expect(await report(box, [...args, ...awkward("debugger")])).toMatchObject(
      caveat("workload_altered", "awkward uses ptrace itself"),
    );
    expect(await report(box, [...args, ...awkward("untraced_child")])).toMatchObject(
      caveat("not_followed", "CLONE_UNTRACED"),
    );
  });
}

cliTest("--wait-tree waits for the child of a process that is killed as it forks", unprivileged, async (box) => {
  const flags = ["--repeat", 60, "--wait-tree", "--filter", 'event == "syscall:kill"'];
  expect(await report(box, [...flags, ...awkward("killed_while_forking")])).toMatchObject({ caveats: [], total: 1 });
});

cliTest("a call that fails for an ignored signal makes the result inexact", unprivileged, async (box) => {
  expect(await report(box, awkward("ignored_in_epoll"))).toMatchObject(
    caveat("workload_altered", "epoll_pwait in awkward failed with EINTR"),
  );
});

cliTest("a descendant that outlives the command is let go unharmed", unprivileged, async (box) => {
  // The shell keeps stdin open for the survivor after hitctl has gone.
  const script = '"$@"; echo ended; exec sleep 60';
  const child = box.spawn("sh", [
    "-c",
    script,
    "sh",
    hitctlPath,
    ...PTRACE,
    "-o",
    "out",
    "--json",
    ...awkward("survivor"),
  ]);
  const [, pid] = await until(() => /left (\d+)\nended/.exec(child.output.stdout));
  expect(JSON.parse(readFileSync(box.path("out"), "utf8"))).toMatchObject(caveat("descendants_running", ""));
  expect(statusLine(pid, "TracerPid")).toBe("0");
  child.stdin.write("x");
  await until(() => child.output.stdout.includes("survivor"));
  expect(child.output.stdout).toContain("survivor: 1 ready, getppid worked");
});

cliTest("seccomp is used with --wait-tree, unless most calls are counted at their exits", unprivileged, async (box) => {
  const filters = async (...flags) =>
    Number(
      (await box.ok([...PTRACE, ...flags, "--", "awk", "/^Seccomp_filters/ { print $2 }", "/proc/self/status"])).stdout,
    );
  const inherited = Number(statusLine("self", "Seccomp_filters"));
  expect(await filters("--wait-tree", ...probes("syscall:fsync", "syscall-exit:open*"))).toBe(inherited + 1);
  expect(await filters("--wait-tree")).toBe(inherited + 1);
  expect(await filters("--wait-tree", ...probes("syscall-exit:*"))).toBe(inherited);
  expect(await filters(...probes("syscall:fsync"))).toBe(inherited);
});

cliTest("after kill -9 of hitctl the workload goes on, but for one under seccomp", unprivileged, async (box) => {
  const outcome = async (...flags) => {
    const script = "echo ready; until [ -e go ]; do sleep 0.02; done; rm go; echo survived";
    const child = box.start([...PTRACE, ...flags, ...probes("syscall:write"), "--", "sh", "-c", script]);
    await until(() => child.output.stdout);
    child.kill("SIGKILL");
    await until(() => child.signalCode);
    execFileSync("touch", [box.path("go")]);
    return (await child.done).stdout;
  };
  expect(await outcome()).toBe("ready\nsurvived\n");
  expect(await outcome("--wait-tree")).toBe("ready\n");
});

cliTest("contexts are as the thread and hitctl see them", unprivileged, async (box) => {
  const args = [...probes("syscall:exit_group"), "--by", "pid,tid,vpid,vtid,ppid,vppid,prio,nice"];
  const { stdout, stderr } = await box.ok([
    ...PTRACE,
    "--json",
    ...args,
    "--",
    "nice",
    "-n",
    "19",
    "sh",
    "-c",
    "echo $$ $PPID",
  ]);
  const [pid, ppid] = stderr.trim().split("\n").at(-1).split(" ").map(Number);
  expect(JSON.parse(stdout).rows[0].key).toEqual({
    pid,
    tid: pid,
    vpid: pid,
    vtid: pid,
    ppid,
    vppid: ppid,
    prio: 139,
    nice: 19,
  });
});

kernelTest("counts where /sys is not mounted", { programs: ["unshare"] }, async (box) => {
  const script = 'mount -t tmpfs none /sys && exec "$@"';
  const command = [hitctlPath, ...PTRACE, "--json", "--", workload("bare")];
  const { stdout, stderr } = await box.spawn("unshare", ["-m", "sh", "-c", script, "sh", ...command]).done;
  expect(JSON.parse(stdout || "{}"), stderr).toMatchObject({ exact: true, total: 5 });
});

kernelTest(
  "contexts inside a PID namespace, and the cgroup, equal those of bpf",
  { programs: ["unshare"] },
  async (box) => {
    const cgroup = /cgroup2/.test(readFileSync("/proc/self/mounts", "utf8")) ? ",cgroup" : "";
    const args = [
      ...probes("syscall:getppid"),
      "--by",
      `vpid,vppid,pid == vpid${cgroup}`,
      "--",
      "unshare",
      "-pf",
      workload("known"),
      "tree",
    ];
    const traced = counts(await report(box, args));
    expect(Object.keys(traced).map((key) => key.split(",", 3).join())).toEqual(["3,2,0", "2,1,0", "1,0,0"]);
    expect(counts(await box.json(["run", "--backend", "bpf", ...args]))).toEqual(traced);
  },
);

kernelTest("a setuid program is named as the cause", unprivileged, async (box) => {
  for (const mode of [0o4755, 0o4711]) {
    copyFileSync(workload("bare"), box.path("special"));
    chmodSync(box.path("special"), mode);
    expect(await report(box, ["--", "./special"])).toMatchObject(caveat("workload_altered", "special is setuid"));
  }
  expect(await report(box, ["--", "sh", "-c", "./special"])).toMatchObject(
    caveat("workload_altered", "special is setuid"),
  );
});

cliTest("where ptrace is forbidden too, the error and doctor name the cause", unprivileged, async (box) => {
  const denied = (...args) => box.spawn(workload("awkward"), ["deny_ptrace", hitctlPath, ...args]).done;
  const { status, stderr } = await denied("run", "--", "touch", "ran");
  expect([status, stderr]).toEqual([125, expect.stringContaining("a seccomp filter denies it")]);
  expect(existsSync(box.path("ran"))).toBe(false);
  expect((await denied("doctor")).stdout).toContain("a seccomp filter denies it");
});

cliTest(
  "where ptrace cannot describe a call, the command does not run, and doctor says why",
  unprivileged,
  async (box) => {
    const lacking = (...args) => box.spawn(workload("awkward"), ["deny_syscall_info", hitctlPath, ...args]).done;
    const { status, stderr } = await lacking("run", "--", "touch", "ran");
    expect([status, stderr]).toEqual([125, expect.stringContaining("lacks PTRACE_GET_SYSCALL_INFO")]);
    expect(existsSync(box.path("ran"))).toBe(false);
    expect((await lacking("doctor")).stdout).toMatch(/^ptrace +no .*lacks PTRACE_GET_SYSCALL_INFO/m);
  },
);

cliTest("under another tracer, the error says so", unprivileged, async (box) => {
  const { status, stderr } = await box.run([
    ...PTRACE,
    ...probes("syscall:fsync"),
    "--",
    hitctlPath,
    ...PTRACE,
    "--",
    "true",
  ]);
  expect([status, stderr]).toEqual([125, expect.stringContaining("hitctl is itself being traced")]);
});

cliTest("a bad request fails before the command starts", unprivileged, async (box) => {
  const requests = [
    [probes("syscall:fsnyc"), "NO_SUCH_PROBE"],
    [[...probes("syscall:fsync"), "--by", "filename"], "BAD_EXPRESSION"],
    [[...probes("syscall:fsync"), "--by", "kstr(arg0)"], "UNSUPPORTED"],
  ];
  for (const [flags, code] of requests) {
    expect(await box.error([...PTRACE, ...flags, "--", "touch", "ran"])).toMatchObject({ status: 125, code });
  }
  expect(existsSync(box.path("ran"))).toBe(false);
});
