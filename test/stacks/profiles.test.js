/** The stacks and names of real profiles. */
import { rmSync } from "node:fs";
import { expect } from "vitest";
import { perfTest, profilerTest } from "../profiler/support.js";
import { until } from "../support/index.js";
import { awkwardStacks, codesOf, ownFrames, shell, source, stacks, unfolded, withManyPrograms } from "./support.js";

const spinning = { env: { STACKS_SPIN: "30000000" } };
const monitor = (box, flags, command, options = spinning) =>
  box.ok(["tprof", "monitor", "-e", "cpu-clock:u", "-F", 2000, "-g", "-o", "p", ...flags, "--", ...command], options);
const folded = async (box, ...flags) =>
  (await box.ok(["tprof", "analyze", "--format", "folded", ...flags, "p"])).stdout;
const stacksIn = async (box, leaf) => unfolded(await folded(box)).filter(({ frames }) => frames[0] === leaf);
const topFunction = async (box) => (await box.json(["tprof", "analyze", "--functions", "p"])).rows[0].function;

perfTest("an ordinary user's stacks are right without frame pointers", { unprivileged: true }, async (box) => {
  await monitor(box, [], [stacks(), "awkward"]);
  const found = (await stacksIn(box, "mark")).map(({ frames }) => ownFrames(frames));
  expect(found.sort()).toEqual(awkwardStacks.toSorted());
});

perfTest("a stack that is deeper than its copy is marked, unless frame pointers lead on", async (box) => {
  await monitor(box, [], [stacks(), "deep", 200]);
  expect((await stacksIn(box, "mark")).map(({ frames }) => ownFrames(frames).split(" < ").length)).toEqual([204]);

  await monitor(box, ["--stack-size", 512], [stacks(), "deep", 100]);
  expect((await stacksIn(box, "mark")).map(({ frames }) => ownFrames(frames.slice(-3)))).toEqual([
    "descend < [truncated]",
  ]);
  expect(codesOf(await box.json(["tprof", "analyze", "p"]))).toContain("stacks_truncated");

  await monitor(box, ["--stack-size", 512], [stacks("-O0", "-fno-omit-frame-pointer"), "deep", 100]);
  const [{ frames }] = await stacksIn(box, "mark");
  expect(ownFrames(frames)).toMatch(/^mark( < descend){101} < main/);
});

perfTest("a profile reads the same after a rebuild, lines and all", async (box) => {
  await shell(box, `cp ${stacks()} app`);
  await monitor(box, [], ["./app", "deep", 2]);
  const before = [await folded(box), await folded(box, "--lines")];
  expect(before[1]).toMatch(/;main \(stacks\.c:\d+\);(descend \(stacks\.c:\d+\);){3}mark \(stacks\.c:\d+\) /);
  await shell(box, `cp ${stacks("-O0")} app`);
  expect([await folded(box), await folded(box, "--lines")]).toEqual(before);
  const { rows } = await box.json(["tprof", "analyze", "--functions", "--lines", "p"]);
  expect(rows[0]).toMatchObject({ function: "mark", source: { file: expect.stringMatching(/^\/.*stacks\.c$/) } });
});

perfTest("--children gives self and total, and callers, with a recursion counted once", async (box) => {
  await monitor(box, [], [stacks(), "deep", 3]);
  const { rows } = await box.json(["tprof", "analyze", "--children", "p"]);
  const [mark, descend] = ["mark", "descend"].map((name) => rows.find((row) => row.function === name));
  expect(mark.self).toBeGreaterThan(0);
  expect(mark.callers).toEqual([{ function: "descend", samples: mark.total }]);
  expect(descend.total).toBe(mark.total + descend.self);
  expect(descend.callers).toContainEqual({ function: "main", samples: descend.total });
  await box.ok(["tprof", "monitor", "-o", "p", "--", "true"]);
  expect(await box.error(["tprof", "analyze", "--children", "p"])).toMatchObject({
    hint: expect.stringContaining("-g"),
  });
});

profilerTest("a program that existed only in a container that has gone has its names", { root: true }, async (box) => {
  const script = `mount -t tmpfs none srv && cp ${stacks()} srv/app && exec srv/app deep 0`;
  await shell(box, "mkdir srv");
  await monitor(box, [], ["unshare", "-m", "sh", "-c", script], { env: { STACKS_SPIN: "300000000" } });
  expect(await topFunction(box)).toBe("mark");
});

profilerTest("a JIT compiler in a container has its names", { root: true }, async (box) => {
  const script = `exec 3< ${stacks()} && mount -t tmpfs none /tmp && /proc/self/fd/3 jit`;
  await monitor(box, [], ["unshare", "-mpf", "--mount-proc", "sh", "-c", script], {
    env: { STACKS_SPIN: "300000000" },
  });
  expect(await folded(box)).toContain(";compiled;made <b>\\x3bnow_[j];mark ");
});

perfTest("a program that was replaced while it ran has its names", { unprivileged: true }, async (box) => {
  await shell(box, `cp ${stacks()} app`);
  const child = box.spawn("./app", ["deep", 0], { env: { ...spinning.env, STACKS_WAIT: "1" } });
  await until(async () => (await box.sh(`grep -q libc /proc/${child.pid}/maps`)).status === 0);
  rmSync(box.path("app"));
  await shell(box, `cp ${stacks("-O0")} app`);
  await box.ok(["tprof", "start", "-e", "cpu-clock:u", "--pid", child.pid, "-o", "p"]);
  child.stdin.end();
  await child.done;
  await box.ok(["tprof", "stop"]);
  expect(await topFunction(box)).toBe("mark");
});

profilerTest(
  "a stripped Go program has its stacks, in a profile and as keys",
  { root: true, programs: ["go"] },
  async (box) => {
    await shell(box, `go build -ldflags=-s -o app ${source("go/main.go")}`, { env: { CGO_ENABLED: "0" } });
    await monitor(box, [], ["./app"]);
    const spun = await stacksIn(box, "main.spin");
    expect(spun.map(({ frames }) => frames.slice(0, 3))).toEqual([["main.spin", "main.main.func1", "runtime.goexit"]]);
    for (const backend of ["bpf", "ptrace"]) {
      const { rows } = await box.json([
        "run",
        "--backend",
        backend,
        "-e",
        "syscall:getppid",
        "--by",
        "ustack",
        "--",
        "./app",
      ]);
      expect(rows.map(({ key, value }) => [...key.ustack.slice(-4), value])).toEqual([
        ["main.calls", "main.seventy", "main.main.func1", "runtime.goexit", 70],
        ["main.calls", "main.thirty", "main.main.func1", "runtime.goexit", 30],
      ]);
    }
  },
);

perfTest("Debian's python3 has stacks that reach its main", { programs: ["python3"] }, async (box) => {
  await monitor(box, [], ["/usr/bin/python3", "-c", "import json\nfor i in range(60000): json.loads(json.dumps([i]))"]);
  const all = unfolded(await folded(box));
  const sum = (some) => some.reduce((total, { value }) => total + value, 0);
  expect(sum(all.filter(({ frames }) => frames.includes("[truncated]"))) / sum(all)).toBeLessThanOrEqual(0.01);
  expect(sum(all.filter(({ frames }) => frames.includes("Py_BytesMain"))) / sum(all)).toBeGreaterThan(0.9);
});

perfTest("a command with more programs than hitctl may hold open is profiled to its end", async (box) => {
  const { status, stderr } = await withManyPrograms(box, "tprof monitor -e page-faults:u -g -o p");
  expect(status, stderr).toBe(0);
  expect(codesOf(await box.json(["tprof", "analyze", "p"]))).not.toContain("cut_short");
  expect(await folded(box)).toMatch(/^app0;_start;.*;main;seventy/m);
});
