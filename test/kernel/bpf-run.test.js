import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { hitctlPath, isGuest, kernelTest, until } from "../support/index.js";
import { call, caveatsOf, puppet, startPuppet, string, untouchedString, valuesOf } from "./puppet.js";

const run = (box, flags, ...orders) => box.json(["run", "--backend", "bpf", ...flags, "--", puppet(), ...orders]);

kernelTest("counts what strace counts", { programs: ["strace"] }, async (box) => {
  const orders = [call(40, "getppid"), `fork ${call(3, "close", -1)}`, `fork fork ${call(7, "access", string("/"))}`];
  await box.spawn("strace", ["-f", "-c", "-o", "strace.txt", puppet(), ...orders]).done;
  const lines = readFileSync(box.path("strace.txt"), "utf8").matchAll(/^ *[\d.]+ +[\d.]+ +\d+ +(\d+) +\d* +(\w+)$/gm);
  const traced = Object.fromEntries([...lines].map(([, count, name]) => [`syscall:${name}`, Number(count)]));
  delete traced["syscall:total"];
  delete traced["syscall:execve"];
  // strace counts a call when it returns.
  expect(valuesOf(await run(box, [], ...orders))).toEqual({ ...traced, "syscall:exit_group": 4 });
});

if (!isGuest) {
  kernelTest("counts what perf stat counts", { programs: ["perf", "unshare"] }, async (box) => {
    const orders = [call(1000, "getppid"), `thread ${call(200, "getppid")}`, `fork thread ${call(30, "getppid")}`];
    // perf mounts tracefs and leaves it there, so it gets a mount namespace of its own.
    const perf = ["-m", "perf", "stat", "-x,", "-e", "syscalls:sys_enter_getppid", "--"];
    const { stderr } = await box.spawn("unshare", [...perf, puppet(), ...orders]).done;
    expect((await run(box, ["-e", "syscall:getppid"], ...orders)).total).toBe(parseInt(stderr));
    expect(parseInt(stderr)).toBe(1230);
  });
}

kernelTest("other processes add nothing, inside a PID namespace too", { programs: ["unshare"] }, async (box) => {
  const bystander = await startPuppet(box);
  await bystander.tell("flood");
  const flags = ["run", "--json", "-e", "syscall:getppid", "--by", "pid,tid,ppid,vpid,vtid,vppid", "--"];
  const inner = ["unshare", "-pf", puppet(), "fork thread ids"];
  const { stdout, stderr } = await box.spawn("unshare", ["-pf", hitctlPath, ...flags, ...inner]).done;
  expect(Number(await bystander.tell("calm"))).toBeGreaterThan(0);
  const { rows, exact } = JSON.parse(stdout);
  expect([exact, rows.length, stderr]).toEqual([true, 1, "2 3 1 "]);
  const { ppid } = rows[0].key;
  expect(ppid).toBeLessThan(100);
  expect(rows[0].key).toEqual({ pid: ppid + 1, tid: ppid + 2, ppid, vpid: 2, vtid: 3, vppid: 1 });
});

kernelTest("every context has the value that the workload reports or was given", async (box) => {
  const by = ["-e", "syscall:getppid", "--by", "pid,tid,$ctx.ppid,procname,prio,nice,uid,cpu"];
  const orders = ["cpu 1", "nice 7", `name ${string("worker")}`, "uid 4321", "thread ids"];
  const { stdout, stderr } = await box.ok(["run", "--json", ...by, "--", puppet(), ...orders]);
  expect(valuesOf(JSON.parse(stdout))).toEqual({ [`${stderr.trim().split(" ")},worker,127,7,4321,1`]: 1 });
});

kernelTest("32-bit calls and calls without a name count under their true names", async (box) => {
  const flags = [
    "-e",
    "syscall:close",
    "-e",
    "syscall:unknown",
    "-e",
    "syscall:lstat",
    "--by",
    "event,syscall_nr,arg0",
  ];
  const result = await run(
    box,
    flags,
    "call32 5 6 0x700000063",
    call(2, 999, 1),
    call(3, 70000, 2),
    call(1, "close", 99),
  );
  expect(valuesOf(result)).toEqual({
    "syscall:close,6,99": 5,
    "syscall:close,3,99": 1,
    "syscall:unknown,999,1": 2,
    "syscall:unknown,70000,2": 3,
  });
});

kernelTest("a string in an untouched page is read at the exit, even of an exec", async (box) => {
  const exec = `fork ${call(1, "execve", untouchedString("/bin/true"), "argv", 0)}`;
  const flags = ["-e", "syscall:access", "-e", "syscall:execve", "--filter", 'comm == "puppet"', "--by", "filename"];
  const orders = [call(3, "access", untouchedString("/late")), call(2, "access", 0), call(1, "access", 8), exec];
  const result = await run(box, flags, ...orders);
  expect(valuesOf(result)).toEqual({ "/late": 3, "/bin/true": 1, null: 3 });
  expect(result.exact).toBe(true);
});

kernelTest("the exit of an exec has its own name and arguments, and the first is not counted", async (box) => {
  const orders = [
    `fork ${call(1, "execve", string("/bin/true"), "argv", 0)}`,
    `fork ${call(1, "execveat", -100, string("/bin/true"), "argv", 0, 0)}`,
    call(1, "execve", string("/missing"), "argv", 0),
  ];
  const result = await run(box, ["-e", "syscall-exit:exec*", "--by", "event,arg0,errno"], ...orders);
  expect(valuesOf(result)).toEqual({
    "syscall-exit:execve,/bin/true,0": 1,
    "syscall-exit:execveat,-100,0": 1,
    "syscall-exit:execve,/missing,ENOENT": 1,
  });
});

kernelTest("a filter that needs an unreadable string makes the result inexact", async (box) => {
  const flags = ["-e", "syscall:access", "--filter", 'filename != "/a" && mode == 1'];
  const orders = [call(2, "access", 8, 1), call(4, "access", 8, 0), call(8, "access", string("/b"), 1)];
  const result = await run(box, flags, ...orders);
  expect(result).toMatchObject({ total: 8, unreadable: 2, exact: false });
  expect(caveatsOf(result)).toEqual(["unreadable"]);
});

kernelTest("any bytes stay distinct, and long strings are cut and marked", async (box) => {
  const names = [Buffer.of(0xff), Buffer.of(0xfe), "\\xff", "é\x1b[31m", "", "x".repeat(255), "x".repeat(256)];
  const result = await run(
    box,
    ["-e", "syscall:access", "--by", "filename"],
    ...names.map((name) => call(1, "access", string(name))),
  );
  expect(result.rows.map(({ key }) => key.filename).sort()).toEqual(
    ["\\xff", "\\xfe", "\\\\xff", "é\x1b[31m", "", "x".repeat(255), `${"x".repeat(255)}\\…`].sort(),
  );
});

kernelTest("a sum that passes 64 bits is flagged", async (box) => {
  const result = await run(box, ["-e", "syscall:getppid", "--sum", "arg0"], call(3, "getppid", 1n << 62n));
  expect(result).toMatchObject({ exact: false, rows: [{ overflow: true, underflow: false }] });
});

kernelTest("nothing stays attached after kill -9", { programs: ["bpftool"] }, async (box) => {
  const child = box.start(["run", "-e", "syscall:openat", "-e", "tracepoint:sched:*", "--by", "comm", "--", puppet()]);
  await until(() => child.output.stdout === "\n");
  const own = (await box.sh(`cat /proc/${child.pid}/fdinfo/*`)).stdout.match(/(?<=^link_id:\s+)\d+/gm).map(Number);
  const attached = async () =>
    JSON.parse((await box.sh("bpftool -j link")).stdout).filter(({ id }) => own.includes(id));
  expect(own.length).toBeGreaterThan(10);
  child.kill("SIGKILL");
  await until(async () => (await attached().catch(() => [0])).length === 0, "the links to go");
  child.stdin.end();
});

kernelTest("a call that never returns counts at once, though its string cannot be read", async (box) => {
  const exit = call(1, 231, 0x10000);
  const keyed = await run(box, ["-e", "syscall:exit*", "--by", "event,str(arg0)"], exit);
  expect(valuesOf(keyed)).toEqual({ "syscall:exit_group,null": 1 });
  const filtered = await run(
    box,
    ["-e", "syscall:getppid", "-e", "syscall:exit*", "--filter", 'str(65536) == "a"'],
    exit,
  );
  expect(filtered).toMatchObject({ exact: false, unreadable: 1 });
});

kernelTest("keys that would take gigabytes are refused before the command starts", async (box) => {
  const flags = ["-e", "syscall:rename", "--by", "oldname,newname", "--max-keys", "4M"];
  expect(await box.error(["run", ...flags, "--", "true"])).toMatchObject({ code: "LIMIT_EXCEEDED" });
});

kernelTest("--zeros shows a constant key of several parts, and no key that a hit decides", async (box) => {
  const zeros = async (by) => valuesOf(await run(box, ["-e", "syscall:fsync", "--zeros", "--by", by], "nice 1"));
  expect([await zeros('event,"all"'), await zeros("event,fd")]).toEqual([{ "syscall:fsync,all": 0 }, {}]);
});
