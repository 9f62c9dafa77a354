import { mkdirSync, rmdirSync, statSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { codesOf, profiled, readSamples, samplesIn, startProfiled, threePartsShare } from "../profiler/support.js";
import { kernelTest } from "../support/index.js";

const setOnline = (cpu, online) => writeFileSync(`/sys/devices/system/cpu/cpu${cpu}/online`, online ? "1" : "0");

kernelTest("a whole-system profile names old and new processes", { guest: true }, async (box) => {
  const old = await startProfiled(box);
  await box.ok(["tprof", "start", "-e", "cpu-clock,0.05", "-e", "page-faults:u,=1", "--mask", 1]);
  await old.ask("spin 1500");
  await box.ok(["tprof", "start", "--mask", 2]);
  const young = box.spawn(profiled(), ["cpu", 1, "touch", 600]);
  await young.done;
  const final = await box.json(["tprof", "stop"]);
  expect(final.sample * 24).toBe(statSync(box.path("tprof.out")).size);
  expect(new Set(readSamples(box.path("tprof.out")).map(({ cpu }) => cpu))).toEqual(new Set([0, 1]));

  // One process at a time, because Node's own symbols are slow to load under emulation.
  const analyze = ({ pid }) => box.json(["tprof", "analyze", "-s", "-p", pid, "tprof.out"]);
  const [ofOld, ofYoung] = await Promise.all([analyze(old), analyze(young)]);
  expect(Math.abs(threePartsShare(ofOld) - 0.75)).toBeLessThan(0.12);
  expect(samplesIn(ofYoung, "touch_pages")).toBeGreaterThanOrEqual(Math.max(1, 600 - final.overflow));
});

kernelTest("top names the kernel's functions, on idle CPUs too", { guest: true }, async (box) => {
  const { rows } = await box.json(["tprof", "top", "-k", "-e", "cpu-clock,0.02"]);
  expect(rows[0].symbol).toMatch(/^[a-z_]+$/);
  expect(rows.every(({ kernel }) => kernel)).toBe(true);
});

kernelTest(
  "a CPU that comes back is counted for a process, and reported for a whole CPU",
  { guest: true },
  async (box) => {
    const { pid, ask } = await startProfiled(box);
    const faults = ["-e", "perf:page-faults"];
    await ask("cpu 0", "touch 1");
    await box.ok(["counter", "create", "all", ...faults]);
    setOnline(1, false);
    await box.ok(["counter", "create", "one", ...faults, "--pid", pid]).finally(() => setOnline(1, true));
    await ask("cpu 1", "touch 300");
    expect(await box.json(["counter", "read", "one"])).toMatchObject({ exact: true, rows: [{ cpu: 1, value: 300 }] });
    expect(codesOf(await box.json(["counter", "aggregate", "all"]))).toEqual(["not_followed"]);
  },
);

kernelTest("a cgroup is a scope for perf events", { guest: true }, async (box) => {
  mkdirSync(box.path("cgroups"));
  expect((await box.sh("mount -t cgroup2 none cgroups")).status).toBe(0);
  // The kernel hands the perf_event controller down only once some controller has been enabled.
  writeFileSync(box.path("cgroups/cgroup.subtree_control"), "+pids");
  const group = box.path("cgroups/profiled");
  mkdirSync(group);
  const [inside, outside] = [await startProfiled(box), await startProfiled(box)];
  writeFileSync(`${group}/cgroup.procs`, String(inside.pid));
  await box.ok(["counter", "create", "group", "-e", "perf:page-faults", "--cgroup", group]);
  await inside.ask("touch 250");
  await outside.ask("touch 999");
  expect(await box.json(["counter", "aggregate", "group"])).toMatchObject({ exact: true, total: 250 });
  inside.child.stdin.end();
  await inside.child.done;
  rmdirSync(group);
});
