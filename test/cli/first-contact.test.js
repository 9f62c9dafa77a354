/** What a newcomer types: help, the other noun's verbs, and the spellings of perf and bpftrace. */
import { readFileSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { parseProbe, splitProbes } from "../../src/query/probe.ts";
import { tally } from "../gates/support.js";
import { cliTest, kernelTest, onDemand } from "../support/index.js";

cliTest("help reaches a command at any depth, and refuses one that does not exist", async (box) => {
  const helpOf = async (...words) => (await box.ok(words)).stdout;
  expect(await helpOf("help", "counter", "create")).toMatch(/^Usage: hitctl counter create /);
  for (const path of [[], ["run"], ["tprof"], ["tprof", "count"], ["counter", "add"], ["notifier", "rm"]]) {
    expect(await helpOf("help", ...path)).toBe(await helpOf(...path, "--help"));
  }
  expect(await helpOf("counter", "help", "read")).toBe(await helpOf("counter", "read", "--help"));
  const stderr = expect.stringContaining("unknown command 'craete'; did you mean create?");
  expect(await box.run(["help", "counter", "craete"])).toMatchObject({ status: 2, stdout: "", stderr });
  expect(await box.run(["run", "--", "help"])).toMatchObject({ status: 127 });
});

kernelTest("counters and notifiers take each other's verbs, and ls and rm", async (box) => {
  const { rule } = await onDemand(box);
  for (const [noun, done] of [
    ["counter", "destroyed"],
    ["notifier", "removed"],
  ]) {
    for (const [make, end] of [
      ["create", "destroy"],
      ["add", "remove"],
      ["add", "rm"],
    ]) {
      await box.ok([noun, make, "help", ...rule]);
      expect((await box.json([noun, "ls"]))[`${noun}s`]).toMatchObject([{ name: "help" }]);
      expect((await box.json([noun, end, "help"]))[done]).toEqual(["help"]);
    }
  }
});

kernelTest("counter add still adds to a cell when it is given an amount", async (box) => {
  const { rule } = await onDemand(box);
  expect(await box.json(["counter", "add", "c", "--size", "4", "--index", "1", ...rule])).toMatchObject({
    kind: "indexed",
  });
  expect(await box.json(["counter", "add", "c", "--index", "3", "--value=5"])).toMatchObject({ added: 5 });
  expect((await box.error(["counter", "add", "c", "--index", "3"])).hint).toBe("give --index and --value");
  expect((await box.error(["counter", "add", "c", "--valu", "5"])).hint).toContain("did you mean --value?");
  expect((await box.json(["counter", "aggregate", "c"])).total).toBe(5);
});

describe("spellings", () => {
  test.each([
    ["sched:sched_switch", "tracepoint:sched:sched_switch"],
    ["sched:*", "tracepoint:sched:*"],
    ["t:sched:sched_switch", "tracepoint:sched:sched_switch"],
    ["raw_syscalls:sys_enter", "tracepoint:raw_syscalls:sys_enter"],
    ["vsyscall:emulate_vsyscall", "tracepoint:vsyscall:emulate_vsyscall"],
    ["syscalls:sys_enter_write", "syscall:write"],
    ["syscalls:sys_exit_*read*", "syscall-exit:*read*"],
    ["t:syscalls:sys_enter_umount", "syscall:umount2"],
    ["tracepoint:syscalls:sys_enter_write", "tracepoint:syscalls:sys_enter_write"],
    ["page-faults", "perf:page-faults"],
    ["cs", "perf:context-switches"],
    ["software:faults:1", "perf:page-faults"],
    ["k:vfs_*", "kprobe:vfs_*"],
    ["kr:vfs_read", "kretprobe:vfs_read"],
    ["fentry:vmlinux:vfs_read", "function:vfs_read"],
    ["u:./app:db::get", "uprobe:./app:db::get"],
    ["ur:libc:malloc", "uretprobe:libc:malloc"],
    ["U:./app:shop:sale", "usdt:./app:shop:sale"],
  ])("%s is %s", (typed, own) => expect(parseProbe(typed).text).toBe(own));

  test.each(["write", "sycall:write", "page-faults:u", "software:faults:100", "fexit:vfs_read", "*:*", "-"])(
    "%s has no one meaning",
    (typed) => expect(() => parseProbe(typed)).toThrow(expect.objectContaining({ code: "BAD_PROBE" })),
  );

  test("commas part probes, but not a path or a C++ name", () => {
    expect(splitProbes("cs,faults")).toEqual(["perf:context-switches", "perf:page-faults"]);
    for (const whole of ["uprobe:./a,cs:f", "uprobe:./app:f(a,b:c)"]) expect(splitProbes(whole)).toEqual([whole]);
  });

  cliTest("flags, limits and files take them, and results have hitctl's own", async (box) => {
    const command = ["--", tally(), "getppid=7"];
    writeFileSync(
      box.path("budget.yaml"),
      "probes: [syscalls:sys_enter_getppid]\nmax: { t:syscalls:sys_enter_getppid: 7 }",
    );
    const flags = [
      "-e",
      "syscalls:sys_enter_getppid",
      "--min",
      "syscalls:sys_enter_getppid=7",
      "--budget",
      "budget.yaml",
    ];
    const { rows, gate } = await box.json(["run", ...flags, "--save-baseline", "b.json", ...command]);
    expect(rows).toMatchObject([{ key: { event: "syscall:getppid" }, value: 7 }]);
    expect(gate.limits).toMatchObject(Array(2).fill({ glob: "syscall:getppid", value: 7, result: "pass" }));
    expect(JSON.parse(readFileSync(box.path("b.json"), "utf8")).probes).toEqual(["syscall:getppid"]);
  });

  kernelTest("they count what hitctl's own spelling counts", async (box) => {
    const rowsOf = async (probe) => (await box.json(["run", "-e", probe, "--", "sh", "-c", "/bin/true; :"])).rows;
    expect(await rowsOf("sched:sched_process_exit")).toMatchObject([
      { key: { event: "tracepoint:sched:sched_process_exit" }, value: 2 },
    ]);
    expect(await rowsOf("page-faults")).toMatchObject([{ key: { event: "perf:page-faults" } }]);
    for (const probe of ["sched:sched_switch", "faults"])
      expect((await box.json(["list", probe])).probes).toHaveLength(1);
  });

  kernelTest("a hint names only probes that exist", async (box) => {
    const slips = [
      "page-fault",
      "wirte",
      "nonsense",
      "cycels",
      "sched_switch",
      "syscall:page-faults",
      "shed:sched_switch",
    ];
    const named = [];
    for (const slip of slips) {
      const { hint } = await box.error(["run", "-e", slip, "--", "true"]);
      named.push(/did you mean (.*?)\?/.exec(hint)?.[1]);
      for (const probe of named.at(-1)?.split(" or ") ?? []) await box.ok(["list", probe]);
    }
    const [faults, write, switches] = ["perf:page-faults", "syscall:write", "tracepoint:sched:sched_switch"];
    expect(named).toEqual([faults, write, undefined, undefined, undefined, faults, switches]);
  });
});

describe("notices", () => {
  const noticesOf = async (box, args) =>
    (await box.ok(args)).stderr.split("\n").filter((line) => /negative error|write args\./.test(line));
  const run = (...flags) => ["run", ...flags, "--", "true"];

  for (const unprivileged of [false, true]) {
    cliTest(
      `--sum ret gives the filter that leaves errors out${unprivileged ? ", without root" : ""}`,
      { unprivileged },
      async (box) => {
        const sum = (...flags) => noticesOf(box, run("-e", "syscall-exit:read", "--sum", "ret", ...flags));
        expect(await sum("--repeat", "2")).toEqual([expect.stringContaining("--filter 'ret >= 0'")]);
        expect(await sum("--filter", "fd == 3 || ret > 0")).toEqual([
          expect.stringContaining("'(fd == 3 || ret > 0) && ret >= 0'"),
        ]);
        expect(await sum("--filter", "ret != 0")).toHaveLength(1);
        for (const filter of ["ret >= 0", "fd == 3 && 0 < ret", "!errno", "ret < 0"]) {
          expect(await sum("--filter", filter), filter).toEqual([]);
        }
      },
    );
  }

  kernelTest("pid stays the sender of a signal, and a notice points to args.pid", async (box) => {
    const script = "sleep 5 & echo $$ $! > pids; kill $!; wait";
    const generate = ["run", "-e", "signal:signal_generate", "--filter", "sig == 15", "--json"];
    const by = async (key) => {
      const { stdout, stderr } = await box.ok([...generate, "--by", key, "--", "sh", "-c", script]);
      const pids = readFileSync(box.path("pids"), "utf8").split(" ").map(Number);
      return [["sender", "target"][pids.indexOf(JSON.parse(stdout).rows[0].key[key])], stderr];
    };
    expect(await by("pid")).toEqual([
      "sender",
      expect.stringMatching(/^hitctl: pid is .*signal_generate, write args\.pid\n$/),
    ]);
    expect(await by("$ctx.pid")).toEqual(["sender", ""]);
    expect(await by("args.pid")).toEqual(["target", ""]);
  });

  kernelTest("a hidden field is pointed out in every expression, and by every command", async (box) => {
    const { scope } = await onDemand(box);
    const kill = ["-e", "syscall:kill"];
    const hiding = [
      run(...kill, "--filter", "pid > 1"),
      run(...kill, "--sum", "pid", "--backend", "ptrace"),
      run("-e", "sched:sched_wak*", "--by", "log2(prio)"),
      ["counter", "create", "c", "--by", "pid", ...kill, ...scope],
      ["counter", "attach", "c", "-e", "syscall:wait4,syscall:prlimit64", ...scope],
      ["notifier", "add", "n", "--capture", "pid", ...kill, ...scope],
    ];
    for (const args of hiding) expect(await noticesOf(box, args), args.join(" ")).toHaveLength(1);
    for (const args of [
      run("--by", "pid"),
      run("-e", "syscall:write", "--by", "pid"),
      run(...kill, "--by", "pid,args.pid"),
    ]) {
      expect(await noticesOf(box, args), args.join(" ")).toEqual([]);
    }
  });
});
