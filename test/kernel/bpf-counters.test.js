import { copyFileSync, mkdirSync, readFileSync, rmdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { BpfCounters } from "../../src/backends/bpf/named/counters.ts";
import { queryOf } from "../../src/counting/counter.ts";
import { kernelTest, mountsUnder, skipBecause, workload } from "../support/index.js";
import { call, caveatsOf, inProcess, startPuppet, string, untouchedString, valuesOf } from "./puppet.js";

const AGGREGATE = { perCpu: false, zeros: false };

/** A keyed counter on the back end itself, with rules that watch `puppet`. */
async function keyedCounter(box, puppet, { by = ["event"], maxKeys = 100, ...settings } = {}) {
  const counters = new BpfCounters(inProcess(box).context);
  const shape = { kind: "keyed", by, maxKeys };
  const counter = { id: "c", name: "c", shape, bitness: 64, globalSumStep: 0, enabled: true, rules: [], ...settings };
  await counters.create(counter, []);
  let tokens = 0;
  return {
    async attach(probe, more) {
      const rule = { probes: [probe], directory: "/", scope: { pid: puppet.pid }, token: `${++tokens}`, ...more };
      await counters.attach({ ...counter, rules: [...counter.rules, rule] }, rule, queryOf(rule, shape));
      counter.rules.push(rule);
      return rule;
    },
    async detach(rule) {
      counter.rules = counter.rules.filter((other) => other !== rule);
      await counters.detach(counter);
    },
    read: (request) => counters.read(counter, { ...AGGREGATE, ...request }),
    begin: (keyGlob) => counters.beginReset(counter, { ...AGGREGATE, keyGlob }),
    async reset(keyGlob) {
      const reading = await this.begin(keyGlob);
      await counters.commitReset(counter);
      return reading;
    },
  };
}

const totalOf = ({ rows }) => rows.reduce((sum, { value }) => sum + value, 0n);

kernelTest("--pid covers threads old and new, later children, and an exec by an old thread", async (box) => {
  const [puppet, bystander] = [await startPuppet(box), await startPuppet(box)];
  await box.ok(["counter", "create", "c", "-e", "syscall:getppid", "--by", "arg0", "--pid", puppet.pid]);
  await bystander.tell(call(9, "getppid", 9));
  await puppet.tell(call(1, "getppid", 1), `old-thread ${call(2, "getppid", 2)}`, `thread ${call(3, "getppid", 3)}`);
  await puppet.tell(`fork fork ${call(4, "getppid", 4)}`, "old-thread exec");
  await puppet.tell(call(5, "getppid", 5));
  expect(valuesOf(await box.json(["counter", "aggregate", "c"]))).toEqual({ 1: 1, 2: 2, 3: 3, 4: 4, 5: 5 });
  await box.ok(["counter", "destroy", "c"]);
  expect(mountsUnder(box.dir)).toEqual([]);
});

kernelTest("--cgroup covers its descendants, and --uid narrows it", async (box, context) => {
  const root = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/self/mounts", "utf8"))?.[1];
  if (!root) skipBecause(context, "needs a cgroup2 mount");
  const [outer, inner] = [`${root}/hitctl-test-${process.pid}`, `${root}/hitctl-test-${process.pid}/inner`];
  mkdirSync(inner, { recursive: true });
  const puppet = await startPuppet(box);
  onTestFinished(async () => {
    puppet.child.stdin.end();
    await puppet.child.done;
    for (const directory of [inner, outer]) rmdirSync(directory);
  });
  const counter = await keyedCounter(box, puppet, { by: ["cgroup", "uid"] });
  await counter.attach("syscall:getppid", { scope: { cgroup: outer } });
  await counter.attach("syscall:getppid", { scope: { cgroup: outer, uid: 4321 }, sum: "100" });
  await puppet.tell(call(1, "getppid"));
  writeFileSync(`${inner}/cgroup.procs`, `${puppet.pid}`);
  await puppet.tell(call(2, "getppid"), "uid 4321", call(4, "getppid"));
  const { ino } = statSync(inner);
  expect(valuesOf(await counter.read())).toEqual({ [`${ino},0`]: 2n, [`${ino},4321`]: 404n });
});

kernelTest("resets during a flood, whole, partial or abandoned, sum to the true count", async (box) => {
  const puppet = await startPuppet(box);
  const counter = await keyedCounter(box, puppet, { by: ["arg0"] });
  await counter.attach("syscall:getppid");
  await puppet.tell("flood", "flood");
  let taken = 0n;
  for (const keyGlob of [undefined, "3", "abandoned", undefined, "abandoned", "?", "5", "5", undefined, undefined]) {
    if (keyGlob === "abandoned") await counter.begin();
    else taken += totalOf(await counter.reset(keyGlob));
  }
  const made = BigInt(await puppet.tell("calm"));
  expect(taken + totalOf(await counter.reset())).toBe(made);
  expect((await counter.read({ zeros: true })).rows).toEqual([]);
});

kernelTest("keyed cells wrap at 32 bits, and move half a step into the global value", async (box) => {
  const puppet = await startPuppet(box);
  const counter = await keyedCounter(box, puppet, { by: ["arg1"], bitness: 32, globalSumStep: 10 });
  await counter.attach("syscall:getppid", { sum: "arg0" });
  await puppet.tell("cpu 1", call(12, "getppid", 1, 0), call(2, "getppid", 2 ** 30 + 5, 1));
  const { rows } = await counter.read({ perCpu: true });
  expect(rows.filter(({ key }) => key.arg1 === 0n).map(({ cpu, value }) => [cpu, value])).toEqual([
    [-1, 5n],
    [1, 7n],
  ]);
  expect(rows.find(({ key, cpu }) => key.arg1 === 1n && cpu === 1).overflow).toBe(true);
});

for (const coalesceHits of [false, true]) {
  kernelTest(
    `rules come and go without a gap or overlap in another's count (coalescing: ${coalesceHits})`,
    async (box) => {
      const puppet = await startPuppet(box);
      const counter = await keyedCounter(box, puppet, { coalesceHits });
      const first = await counter.attach("syscall:getppid", { keyTemplate: "steady" });
      await puppet.tell("flood", "flood");
      for (let round = 0; round < 3; round++) {
        await counter.detach(
          await counter.attach("syscall:getppid", { keyTemplate: coalesceHits ? "steady" : "other" }),
        );
      }
      if (coalesceHits) {
        await counter.attach("syscall:getp*", { keyTemplate: "steady", filter: 'event == "*getppid"' });
        await counter.detach(first);
      }
      const made = BigInt(await puppet.tell("calm"));
      expect(valuesOf(await counter.read()).steady).toBe(made);
    },
  );

  kernelTest(`two rules that send a hit to one cell add ${coalesceHits ? 1 : 2}`, async (box) => {
    const puppet = await startPuppet(box);
    const counter = await keyedCounter(box, puppet, { coalesceHits });
    await counter.attach("syscall:access", { keyTemplate: "{provider_name}/{event_name}", filter: "mode != 4" });
    await counter.attach("syscall:acc*", { keyTemplate: "{provider_name}/{event_name}", filter: 'event == "*ss"' });
    await counter.attach("syscall:access", { keyTemplate: "syscall/access", filter: 'filename == "/late"' });
    await counter.attach("syscall:access");
    for (let i = 0; i < 2; i++) await counter.attach("tracepoint:task:task_rename");
    await puppet.tell(call(1, "access", string("/"), 4), call(10, "access", string("/"), 0));
    await puppet.tell(call(1, "access", untouchedString("/late"), 4), `name ${string("x")}`);
    const { rows } = await counter.read();
    expect(new Set(rows.map(({ key, value }) => [key, value]))).toEqual(
      new Set([
        [{ name: "syscall/access" }, coalesceHits ? 12n : 23n],
        [{ event: "syscall:access" }, 12n],
        [{ event: "tracepoint:task:task_rename" }, coalesceHits ? 1n : 2n],
      ]),
    );
  });
}

kernelTest("an attach that fails halfway counts nothing and leaves nothing", async (box) => {
  const puppet = await startPuppet(box);
  await box.ok(["counter", "create", "c", "-e", "syscall:close", "--pid", puppet.pid]);
  const pins = async () => (await box.sh(`find ${box.stateDir}/bpf ! -name '*.cache' | sort`)).stdout;
  const before = await pins();
  await puppet.tell(call(3, "close", 99), "flood");
  const probes = ["-e", "syscall:getppid", "-e", `uprobe:${workload("probed")}:odd_locked`];
  expect(await box.error(["counter", "attach", "c", ...probes, "--pid", puppet.pid])).toMatchObject({
    status: 1,
    code: "KERNEL_REFUSED",
  });
  await puppet.tell("calm");
  expect(valuesOf(await box.json(["counter", "aggregate", "c"]))).toEqual({ "syscall:close": 3 });
  expect(await pins()).toBe(before);
});

kernelTest("a coalescing rule outlasts its file, whose change is told until a reset without the rule", async (box) => {
  const [app, puppet] = [box.path("app"), await startPuppet(box)];
  copyFileSync(workload("puppet"), app);
  const counter = await keyedCounter(box, puppet, { coalesceHits: true });
  const onFile = await counter.attach(`uprobe:${app}:main`);
  rmSync(app);
  await counter.detach(await counter.attach("syscall:getppid"));
  expect((await counter.read()).caveats).toEqual([]);

  writeFileSync(app, "a new build");
  await counter.attach("syscall:getppid");
  await puppet.tell(call(3, "getppid"));
  expect(caveatsOf(await counter.read())).toEqual(["file_changed"]);
  await counter.detach(onFile);
  const reading = await counter.reset();
  expect([totalOf(reading), caveatsOf(reading)]).toEqual([3n, ["file_changed"]]);
  expect((await counter.read()).caveats).toEqual([]);
});

for (const coalesceHits of [false, true]) {
  kernelTest(`zeros show the constant keys of what is probed (coalescing: ${coalesceHits})`, async (box) => {
    const counter = await keyedCounter(box, await startPuppet(box), { by: ["event", "log2(128)"], coalesceHits });
    const prefix = `uprobe:${workload("probed")}:`;
    await counter.attach("syscall:fsync", { filter: "fd == 3" });
    const glob = await counter.attach(`${prefix}odd_*`);
    const reading = await counter.read({ zeros: true });
    expect(caveatsOf(reading)).toContain("probes_left_out");
    expect(valuesOf(reading)).toMatchObject({ "syscall:fsync,7": 0n });
    expect(valuesOf(reading)).not.toHaveProperty([`${prefix}odd_locked,7`]);
    await counter.detach(glob);
    expect(valuesOf(await counter.read({ zeros: true }))).toEqual({ "syscall:fsync,7": 0n });
  });
}
