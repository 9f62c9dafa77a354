import { execFileSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { describe, expect } from "vitest";
import { isRoot, jsonLines, until } from "../support/index.js";
import { codesOf, holderPid, paranoid, perfTest, profiled, readSamples } from "./support.js";
import { samplesIn, startProfiled, threePartsShare } from "./support.js";

const analyze = (box, file) => box.json(["tprof", "analyze", "-s", "-C", file]);
const totalsOf = ({ totals }) => totals.map(({ value }) => value);

describe.concurrent.each(isRoot ? ["root", "an ordinary user"] : ["an ordinary user"])("as %s", (user) => {
  const unprivileged = user !== "root";
  const userTest = (name, body) => perfTest(name, { unprivileged }, body);
  const narrowed = unprivileged && paranoid() === 2;

  userTest("processes that each end before their first sample make a profile inexact", async (box) => {
    const script = "for i in $(seq 500); do /bin/true; done";
    const report = await box.json(["tprof", "monitor", "-e", "page-faults:u,=400", "--", "sh", "-c", script]);
    expect([report.exact, codesOf(report)]).toEqual([false, ["undersampled"]]);
    expect(codesOf(await analyze(box, "tprof.out"))).toContain("undersampled");
  });

  userTest("monitor finds 3 parts in one function and 1 in the other, with their caller", async (box) => {
    copyFileSync(profiled(), box.path("app"));
    const report = await box.json(["tprof", "monitor", "-g", "--", "./app", "spin", 250]);
    // On some virtual machines the kernel reports a few lost samples though the rings have room, to perf record too.
    const exact = !narrowed && report.overflow === 0;
    expect(report).toMatchObject({ backend: "perf", running: false, exact, dropbuf: 0 });
    expect(report.overflow).toBeLessThan(report.sample / 4);
    expect(codesOf(report).includes("user_only")).toBe(narrowed);
    expect(codesOf(report).includes("software_clock")).toBe(report.events[0].name === "cpu-clock");
    expect(report.sample * report.record_size).toBe(statSync(box.path("tprof.out")).size);

    const analysis = await analyze(box, "tprof.out");
    expect(analysis.samples).toBe(report.sample);
    expect(threePartsShare(analysis)).toBeCloseTo(0.75, 1);
    const { stdout } = await box.ok(["tprof", "analyze", "--format", "folded", "tprof.out"]);
    expect(stdout).toMatch(/;main;obey;spin;three_parts \d+$/m);
  });

  userTest("a started profile follows a running process, its threads and its children, and no other", async (box) => {
    const [target, other] = await Promise.all([startProfiled(box), startProfiled(box)]);
    await box.ok(["tprof", "start", "-e", "page-faults:u", "--pid", target.pid, "-o", "prof.out"]);
    await other.ask("touch 900");
    await target.ask("touch 500", "old-thread 300", "thread 200", "child 100");
    const running = await box.json(["tprof", "stat"]);
    expect(running).toMatchObject({ running: true, exact: true, sample: readSamples(box.path("prof.out")).length });

    const stopped = await box.json(["tprof", "stop"]);
    target.child.stdin.end();
    await target.child.done;
    expect(await box.json(["tprof", "stat"])).toEqual(stopped);
    expect(totalsOf(await box.json(["tprof", "counts"]))).toEqual([stopped.sample]);
    const { rows } = await analyze(box, "prof.out");
    const touches = rows.filter(({ symbol }) => symbol === "touch_pages");
    // The child also faults on the pages of code and stack that it uses first.
    expect(touches.slice(0, 3).map(({ samples, pid }) => [samples, pid])).toEqual(
      [500, 300, 200].map((n) => [n, target.pid]),
    );
    expect(touches.map(({ samples }) => Math.floor(samples / 10))).toEqual([50, 30, 20, 10]);
    expect(readSamples(box.path("prof.out")).some(({ pid }) => pid === other.pid)).toBe(false);
    await until(async () => !(await box.json(["holder", "status"])).running, "the holder to end");
  });
});

// perf mounts tracefs and leaves it, so it gets a mount namespace of its own.
perfTest("the shares agree with perf report", { root: true, programs: ["perf"] }, async (box) => {
  const script = `unshare -m perf record -q -N -e cpu-clock -c 100000 -o perf.data ${profiled()} spin 250 &&
    unshare -m perf report -i perf.data --stdio --sort symbol -F sample,symbol`;
  const [{ stdout }] = await Promise.all([
    box.sh(script),
    box.ok(["tprof", "monitor", "-e", "cpu-clock", "--", profiled(), "spin", 250]),
  ]);
  const rows = [...stdout.matchAll(/^ *(\d+) +\[.\] (\S+)/gm)].map(([, n, symbol]) => ({ symbol, samples: Number(n) }));
  expect(threePartsShare(await analyze(box, "tprof.out"))).toBeCloseTo(threePartsShare({ rows }), 1);
});

describe.concurrent("perf", () => {
  perfTest("addresses before and after an execve get their own names", async (box) => {
    await box.ok(["tprof", "monitor", "-e", "page-faults:u", "--", profiled(), "touch", 30, "exec", 70]);
    expect(Math.floor(samplesIn(await analyze(box, "tprof.out"), "touch_pages") / 10)).toBe(10);
  });

  perfTest("every sample that meets a full ring is in overflow", async (box) => {
    const { pid, ask } = await startProfiled(box);
    await box.ok(["tprof", "start", "-e", "page-faults:u", "--pid", pid, "--buffer-size", "4k"]);
    const holder = await holderPid(box);
    process.kill(holder, "SIGSTOP");
    await until(() => readdirSync(`/proc/${holder}/task`).every((t) => /\) T/.test(readFileSync(`/proc/${t}/stat`))));
    await ask("touch 5000").finally(() => process.kill(holder, "SIGCONT"));
    const report = await box.json(["tprof", "stop"]);
    expect(report.overflow).toBeGreaterThan(1000);
    expect(report.sample + report.overflow).toBe(5000);
    expect(report).toMatchObject({ exact: false, sample: readSamples(box.path("tprof.out")).length });
    expect(codesOf(report)).toContain("records_lost");
    expect(await box.json(["tprof", "counts"])).toMatchObject({ exact: true, totals: [{ value: 5000 }] });
  });

  perfTest("masks start and stop single counters, and a period thins the samples", async (box) => {
    const { pid, ask } = await startProfiled(box);
    await ask("cpu 0", "touch 1");
    await box.ok(["tprof", "start", "-e", "page-faults:u", "-e", "minor-faults:u,=10", "--mask", 1, "--pid", pid]);
    await ask("touch 100");
    expect(await box.error(["tprof", "stop", "--mask", 2])).toMatchObject({ status: 1, code: "NOT_RUNNING" });
    await box.ok(["tprof", "start", "--mask", "0x2"]);
    await ask("touch 200");
    const { running, events } = await box.json(["tprof", "stop", "--mask", 1]);
    expect([running, ...events.map((event) => event.running)]).toEqual([true, false, true]);
    await ask("touch 400");
    expect(await box.json(["tprof", "stop", "--mask", 2])).toMatchObject({ running: false, sample: 360 });
    expect(totalsOf(await box.json(["tprof", "counts", "--cpu", 0]))).toEqual([300, 600]);
    expect(readSamples(box.path("tprof.out")).filter(({ counter }) => counter === 1)).toHaveLength(60);
    expect(await box.error(["tprof", "counts", "--cpu", 9999])).toMatchObject({ status: 2, code: "OUT_OF_RANGE" });
  });

  perfTest("a start that fails leaves the earlier profile and its figures", async (box) => {
    const { pid, ask } = await startProfiled(box);
    const start = ["tprof", "start", "--pid", pid];
    expect(await box.error(["tprof", "stat"])).toMatchObject({ status: 1, code: "NOT_RUNNING" });
    await box.ok([...start, "-e", "page-faults:u"]);
    await ask("touch 50");
    const monitor = ["tprof", "monitor", "--"];
    expect(await box.error(start)).toMatchObject({ status: 1, code: "IN_USE" });
    expect(await box.error([...monitor, "true"])).toMatchObject({ status: 125, code: "IN_USE" });
    const final = await box.json(["tprof", "stop"]);
    const files = () =>
      readdirSync(box.dir).flatMap((name) => (name === "state" ? [] : [name, readFileSync(box.path(name))]));
    const before = files();

    const failures = [
      [["tprof", "stop"], 1, "NOT_RUNNING"],
      [[...start, "-e", "page-fualts"], 1, "NO_SUCH_PROBE", /did you mean page-faults/],
      [[...start, ...Array(33).fill("-ecpu-clock")], 2, "LIMIT_EXCEEDED"],
      [[...start, "-e", "cpu-clock,11"], 2, "OUT_OF_RANGE"],
      [[...start, "--mask", 2], 2, "OUT_OF_RANGE"],
      [[...start, "-o", "missing/prof.out"], 1, "NO_SUCH_FILE"],
      [[...start, "--backend", "bpf"], 1, "UNSUPPORTED", /--backend perf/],
      [["tprof", "start", "--pid", 2 ** 31 - 1], 1, "NO_SUCH_PROCESS"],
      [[...monitor, "./missing"], 127, "COMMAND_NOT_FOUND"],
      [["tprof", "monitor", "-o", "new.out", "--", "./missing"], 127, "COMMAND_NOT_FOUND"],
    ];
    for (const [args, status, code, hint = /./] of failures) {
      expect(await box.error(args), args.join(" ")).toMatchObject({ status, code, hint: expect.stringMatching(hint) });
    }
    expect(files()).toEqual(before);
    expect(await box.json(["tprof", "stat"])).toEqual({ ...final, sample: 50 });
  });

  perfTest("a killed holder loses the figures, but not the samples; a stopped one loses nothing", async (box) => {
    const { pid, ask } = await startProfiled(box);
    const start = ["tprof", "start", "-e", "page-faults:u", "--pid", pid];
    await box.ok(start);
    await ask("touch 80");
    await until(() => statSync(box.path("tprof.out")).size === 80 * 24);
    process.kill(await holderPid(box), "SIGKILL");
    expect(await box.error(["tprof", "stat"])).toMatchObject({ status: 1, code: "OBJECT_LOST" });
    expect(samplesIn(await analyze(box, "tprof.out"), "touch_pages")).toBe(80);

    await box.ok(start);
    await ask("touch 30");
    await box.ok(["holder", "stop"]);
    expect(await box.json(["tprof", "stat"])).toMatchObject({ running: false, exact: true, sample: 30 });
  });

  perfTest("monitor reports a failed write, and lets its command finish", async (box) => {
    const script = `${profiled()} spin 50; touch finished`;
    const error = await box.error(["tprof", "monitor", "-o", "/dev/full", "--", "sh", "-c", script]);
    expect(error).toMatchObject({ status: 125, code: "IO_ERROR", message: expect.stringContaining("no space") });
    expect([existsSync(box.path("finished")), existsSync("/dev/full.meta")]).toEqual([true, false]);
  });

  perfTest("monitor passes on the status, and says when descendants remain", async (box) => {
    const script = "exec 3<&0; cat <&3 >/dev/null 2>&1 & echo out; exit 7";
    const child = box.start(["tprof", "monitor", "--json", "--", "sh", "-c", script]);
    const { status, stdout, stderr } = await child.done;
    expect([status, stderr]).toEqual([7, "out\n"]);
    expect(JSON.parse(stdout)).toMatchObject({ exact: false, workload: { exit_code: 7, signal: null } });
    expect(codesOf(JSON.parse(stdout))).toContain("descendants_running");
  });

  perfTest("count reports at intervals, on each CPU, and writes no samples", async (box) => {
    const command = ["--", profiled(), "cpu", 0, "touch", 1000, "nap", 1000];
    await box.ok(["tprof", "count", "-e", "page-faults:u", "-i", "0.05", "--json", "-o", "report", ...command]);
    const reports = jsonLines(readFileSync(box.path("report"), "utf8"));
    expect(reports.length).toBeGreaterThan(2);
    expect(reports.map(({ running }) => running)).toEqual(reports.map((_, i) => i < reports.length - 1));
    expect(reports.at(-1)).toMatchObject({ exact: true, workload: { exit_code: 0 } });
    expect(reports.at(-1).rows.find(({ cpu }) => cpu === 0).value).toBeGreaterThanOrEqual(1000);
    expect(readdirSync(box.dir).filter((name) => name !== "state")).toEqual(["report"]);
  });

  perfTest("top prints one frame to a pipe", async (box) => {
    const { pid, child } = await startProfiled(box);
    child.stdin.write("spin 60000\n");
    const frame = await box.json(["tprof", "top", "--pid", pid, "-c", "-i", "0.2"]);
    expect(frame.rows[0]).toMatchObject({ symbol: "three_parts", kernel: false });
    expect(frame.rows.reduce((sum, { samples }) => sum + samples, 0)).toBe(frame.sample);
    expect(frame.counts.some(({ value }) => value > 0)).toBe(true);
  });

  perfTest("top is live in a terminal, and gives it back", { programs: ["tmux"] }, async (box) => {
    const { pid, child } = await startProfiled(box);
    child.stdin.write("spin 60000\n");
    const tmux = async (words) => (await box.sh(`tmux -f /dev/null -S tmux.socket ${words}`)).stdout;
    const shows = (pattern) => until(async () => pattern.test(await tmux("capture-pane -p")), `${pattern}`);
    const script = `stty -g >before; hitctl tprof top --pid ${pid} -i 0.1; echo "status $?"; stty -g >after; echo end; cat`;
    writeFileSync(box.path("script"), script);
    await tmux("new-session -d -x 100 -y 30 sh script");
    try {
      await shows(/% +\d+ +u +three_parts/);
      await tmux("send-keys a");
      await shows(/\[accumulating\]/);
      await tmux("send-keys q");
      await shows(/^status 0\nend/);
      expect(readFileSync(box.path("after"), "utf8")).toBe(readFileSync(box.path("before"), "utf8"));
    } finally {
      await tmux("kill-server");
    }
  });

  perfTest(
    "what an ordinary user may not sample is refused, with the setting",
    { unprivileged: true },
    async (box, context) => {
      if (paranoid() !== 2) context.skip("needs perf_event_paranoid of 2");
      for (const args of [["start"], ["top"], ["monitor", "-e", "cpu-clock:k", "--", "true"]]) {
        const hint = expect.stringContaining("perf_event_paranoid=");
        expect(await box.error(["tprof", ...args])).toMatchObject({ code: "PERMISSION_DENIED", hint });
      }
      expect(existsSync(box.path("tprof.out"))).toBe(false);
    },
  );
});

perfTest("a full disk ends the profile, and what was written stays readable", { root: true }, async (box) => {
  mkdirSync(box.path("small"));
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=64k", "tmpfs", box.path("small")]);
  const { pid, ask } = await startProfiled(box);
  const start = ["tprof", "start", "-e", "page-faults:u", "--pid", pid, "-o", "small/prof.out"];
  writeFileSync(box.path("small/filler"), Buffer.alloc(4096));
  await box.ok(start);
  await ask("touch 5000");
  const report = await box.json(["tprof", "stat"]);
  expect(report).toMatchObject({
    running: false,
    exact: false,
    sample: readSamples(box.path("small/prof.out")).length,
  });
  expect(report.dropbuf).toBeGreaterThan(0);
  expect([report.sample + report.dropbuf_sample]).toEqual(totalsOf(await box.json(["tprof", "counts"])));
  expect(await box.error(["tprof", "stop"])).toMatchObject({ status: 1, code: "IO_ERROR" });

  expect(await box.error(start)).toMatchObject({ status: 1, code: "IO_ERROR" });
  rmSync(box.path("small/filler"));
  expect(samplesIn(await analyze(box, "small/prof.out"), "touch_pages")).toBe(report.sample);
});
