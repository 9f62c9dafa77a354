/** What needs kprobes, a whole system to watch, or CPUs that come and go. */
import { readFileSync, writeFileSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { call, caveatsOf, puppet, startPuppet, string, valuesOf } from "../kernel/puppet.js";
import { jsonLines, kernelTest, workload } from "../support/index.js";

const guestTest = (name, body) => kernelTest(name, { guest: true }, body);
const run = (box, flags, ...orders) => box.json(["run", ...flags, "--", puppet(), ...orders]);

guestTest("kprobes count by symbol, offset and address, as function and kretprobe do", async (box) => {
  const address = /^(\w+) T vfs_write$/m.exec(readFileSync("/proc/kallsyms", "latin1"))[1];
  // The first five bytes of a function are its entry hook.
  const probes = ["kprobe:vfs_write", "kprobe:vfs_write+5", "function:vfs_write", "kretprobe:vfs_write"];
  const writes = call(25, "write", 1, 0, 0);
  const result = await run(
    box,
    probes.flatMap((probe) => ["-e", probe]),
    writes,
  );
  expect(valuesOf(result)).toEqual(Object.fromEntries(probes.map((probe) => [probe, 25])));
  expect(result.exact).toBe(true);
  expect(valuesOf(await run(box, ["-e", `kprobe:0x${address}`], writes))).toEqual({ [`kprobe:0x${address}`]: 25 });
});

guestTest("kernel functions have their parameters by name, and their result's type", async (box) => {
  const flags = ["-e", "kprobe:ksys_write", "-e", "function:ksys_write", "--by", "event,fd,str(buf)", "--sum", "count"];
  expect(valuesOf(await run(box, flags, call(3, "write", 99, string("hi"), 2)))).toEqual({
    "kprobe:ksys_write,99,hi": 6,
    "function:ksys_write,99,hi": 6,
  });
  const closes = await run(box, ["-e", "kretprobe:close_fd", "--by", "ret,errno"], call(4, "close", 99));
  expect([valuesOf(closes), caveatsOf(closes)]).toEqual([{ "-9,EBADF": 4 }, ["skips_unknown"]]);
});

guestTest("the returns that a kretprobe has no room for are counted, and make a result inexact", async (box) => {
  const outcome = ({ total, exact, caveats }) => {
    const skips = caveats.find(({ code }) => code === "skipped")?.message.match(/\d+/)[0];
    return { exact, calls: total + Number(skips ?? 0) };
  };
  const pause = ["-e", "kretprobe:__x64_sys_pause"];
  // Two functions share a multi-kprobe link, which keeps its misses in another place than a single probe does.
  await box.ok(["counter", "create", "c", ...pause, "-e", "kretprobe:__x64_sys_swapoff"]);
  const results = [
    await box.json(["run", ...pause, "--", workload("sleepers")]),
    await box.json(["counter", "aggregate", "c"]),
  ];
  for (const result of results) expect(outcome(result)).toEqual({ exact: false, calls: 40 });
});

guestTest("user probes do no harm on a kernel that mistakes AVX stores and has no sessions", async (box) => {
  const program = workload("hazards");
  // The guest's CPU has no AVX, so a store that runs raises SIGILL, which the program counts as its success.
  const probes = ["-e", `uprobe:${program}:store`, "-e", `uretprobe:${program}:hop`];
  const result = await box.json(["run", ...probes, "--", program]);
  expect([Object.values(valuesOf(result)), caveatsOf(result)]).toEqual([[20], []]);
});

guestTest("a glob of kernel functions counts each; a bad place is refused", async (box) => {
  const result = await run(box, ["-e", "function:ksys_*read", "-e", "function:ksys_writ?"], call(2, "write", 99));
  expect(valuesOf(result)).toEqual({ "function:ksys_write": 2 });
  const refused = await box.error(["run", "-e", "kprobe:vfs_write+1", "--", "true"]);
  expect(refused).toMatchObject({ status: 125, code: "KERNEL_REFUSED" });
});

guestTest("with no scope the whole system counts, and a notifier ignores only its watcher", async (box) => {
  await box.ok(["counter", "create", "all", "-e", "syscall:getppid", "--filter", "arg0 == 77123", "--by", "comm"]);
  await box.ok([
    "notifier",
    "add",
    "n",
    "-e",
    "syscall:write",
    "--filter",
    'comm != "puppet" || fd == 99',
    "--capture",
    "pid,fd",
  ]);
  await box.spawn(puppet(), [call(5, "getppid", 77123), `name ${string("other")}`, call(6, "getppid", 77123)]).done;
  await box.spawn(puppet(), [call(2, "write", 99)]).done;
  expect(valuesOf(await box.json(["counter", "aggregate", "all"]))).toEqual({ puppet: 5, other: 6 });
  const watchers = [];
  for (let round = 0; round < 2; round++) {
    const watcher = box.start(["notifier", "watch", "n", "--drain", "--json"]);
    const hits = jsonLines((await watcher.done).stdout).filter(({ type }) => type === "hit");
    watchers.push({ pid: watcher.pid, captures: hits.map((hit) => hit.captures) });
  }
  expect(watchers[0].captures.filter(({ fd }) => fd === 99)).toHaveLength(2);
  const ofFirstWatcher = watchers[1].captures.filter(({ pid, fd }) => pid === watchers[0].pid && fd === 1);
  expect(ofFirstWatcher).toEqual([]);
});

guestTest("values span the possible CPUs, and survive one going offline mid-count", async (box) => {
  const setOnline = (online) => writeFileSync("/sys/devices/system/cpu/cpu1/online", online ? "1" : "0");
  onTestFinished(() => setOnline(true));
  const puppet = await startPuppet(box);
  await box.ok(["counter", "create", "c", "-e", "syscall:getppid", "--pid", puppet.pid]);
  await puppet.tell("cpu 1", call(100, "getppid"), "cpu 0");
  setOnline(false);
  await puppet.tell(call(20, "getppid"));
  const { rows } = await box.json(["counter", "read", "c", "--zeros"]);
  expect(Object.fromEntries(rows.map(({ cpu, value }) => [cpu, value]))).toEqual({
    "-1": 0,
    0: 20,
    1: 100,
    2: 0,
    3: 0,
  });
  setOnline(true);
  await puppet.tell("cpu 1", call(3, "getppid"));
  expect(await box.json(["counter", "aggregate", "c"])).toMatchObject({ total: 123, exact: true });
});

guestTest("a hit that interrupts another program's test of the scope is still placed rightly", async (box) => {
  const [inside, outside] = [await startPuppet(box), await startPuppet(box)];
  const timer = "tracepoint:irq_vectors:local_timer_entry";
  // One counter, so that its rules stop at the same moment. Each puppet has task storage, and keeps its lock busy.
  for (const verb of ["create", "disable"]) await box.ok(["counter", verb, "c"]);
  const attach = (key, ...flags) => box.ok(["counter", "attach", "c", "--key-template", key, ...flags]);
  await attach("scoped", "-e", timer, "--pid", inside.pid);
  await attach("filtered", "-e", timer, "--filter", `pid == ${inside.pid}`);
  for (const { pid } of [inside, outside]) await attach("calls", "-e", "syscall:getppid", "--pid", pid);
  await box.ok(["counter", "enable", "c"]);
  await Promise.all([inside, outside].map(({ tell }) => tell(call(1_000_000, "getppid"))));
  await box.ok(["counter", "disable", "c"]);
  const result = await box.json(["counter", "aggregate", "c"]);
  const { filtered } = valuesOf(result);
  expect(filtered).toBeGreaterThan(100);
  expect([valuesOf(result), result.exact]).toEqual([{ calls: 2_000_000, scoped: filtered, filtered }, true]);
});
