/** The emulated Cortex-A72 has a cycle counter and six general ones. Its only named event is cpu_cycles, number 0x11. */
import { expect } from "vitest";
import { codesOf, readSamples } from "../../profiler/support.js";
import { kernelTest, workload } from "../../support/index.js";

const guest = { guest: true };
const spin = (rounds) => [workload("leaves"), rounds];
const events = (names) => names.flatMap((name) => ["-e", name]);
const spellings = ["cycles", "r11", "cpu_cycles", "armv8_pmuv3/cpu_cycles/", "armv8_pmuv3/event=0x11,long=0/"];

kernelTest("tprof list has the number of counters, and the PMU's events", guest, async (box) => {
  const list = await box.json(["tprof", "list"]);
  expect(list).toMatchObject({ counters: 7, default_event: "cycles" });
  expect(list.events).toContainEqual({ name: "cpu_cycles", table: "PMU events" });
});

kernelTest("every spelling of an event counts the same, and an unknown code is pointed out", guest, async (box) => {
  const probes = [...spellings, "r3fff"].map((name) => `perf:${name}`);
  const result = await box.json(["run", "-e", probes.join(), "--", ...spin(10_000_000)]);
  const counts = Object.fromEntries(result.rows.map(({ key, value }) => [key.event, value]));
  for (const name of spellings) expect(counts[`perf:${name}`] / counts["perf:cycles"], name).toBeCloseTo(1, 0);
  expect([counts["perf:r3fff"], result.exact, codesOf(result)]).toEqual([undefined, true, ["code_unchecked"]]);
});

kernelTest("seven events fit, and eight are multiplexed", guest, async (box) => {
  const count = (copies) =>
    box.json(["tprof", "count", ...events(Array(copies).fill("r11")), "--", ...spin(3_000_000)]);
  expect(codesOf(await count(7))).toEqual([]);
  const shared = await count(8);
  expect([shared.exact, new Set(codesOf(shared))]).toEqual([false, new Set(["multiplexed"])]);
});

kernelTest("a named counter counts a PMU's event in its process", guest, async (box) => {
  const shell = box.spawn("sh", ["-c", `read go; ${spin(3_000_000).join(" ")}`]);
  await box.ok(["counter", "create", "c", "-e", "armv8_pmuv3/cpu_cycles/", "--tree", shell.pid]);
  shell.stdin.end("\n");
  expect(await shell.done).toMatchObject({ status: 0 });
  const { total, exact } = await box.json(["counter", "aggregate", "c"]);
  expect(exact).toBe(true);
  expect(total).toBeGreaterThan(1_000_000);
});

kernelTest("a raw event takes samples", guest, async (box) => {
  const profile = await box.json(["tprof", "monitor", "-e", "r11:u,=20000000", "--", ...spin(30_000_000)]);
  expect([profile.sample > 0, profile.sample, codesOf(profile)]).toEqual([
    true,
    readSamples(box.path("tprof.out")).length,
    [],
  ]);
});
