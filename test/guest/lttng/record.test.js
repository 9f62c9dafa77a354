import { execFileSync } from "node:child_process";
import {
  closeSync,
  openSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import { kernelTest, until, workload } from "../../support/index.js";
import { usuallyOn } from "./support.js";
import { expectValid } from "../../support/schemas.js";

const is213 = process.env.HITCTL_TEST_LTTNG === "2.13";
const recordTest = (name, body) => kernelTest(name, { guest: true, programs: ["babeltrace2"] }, body);
const ownWrites = ["-e", "syscall:write", "--filter", "fd == 99"];
const codes = (summary) => summary.caveats.map(({ code }) => code);

/** What babeltrace2 makes of a trace: a line for each event, and the discarded events that it warns of. */
async function readTrace(box, directory = "trace") {
  const { status, stdout, stderr } = await box.spawn("babeltrace2", [directory], { input: "" }).done;
  expect(status, stderr).toBe(0);
  const discarded = [...stderr.matchAll(/Tracer discarded (\d+) event/g)].reduce((sum, [, n]) => sum + Number(n), 0);
  return { events: stdout.split("\n").filter(Boolean), discarded };
}

const fieldsOf = (line) =>
  Object.fromEntries(
    [...line.matchAll(/(\w+) = ("[^"]*"|-?\d+)[, ]/g)].map(([, name, text]) => [name, JSON.parse(text)]),
  );

const sizeOf = (box, directory = "trace") =>
  readdirSync(box.path(directory)).reduce((sum, name) => sum + statSync(box.path(directory, name)).size, 0);

async function startRecording(box, args) {
  const recorder = box.start(["record", "--json", "-o", "trace", ...args]);
  await until(() => recorder.output.stderr.includes("recording") || recorder.exitCode !== null, "the recording");
  expect(recorder.exitCode, recorder.output.stderr).toBe(null);
  return recorder;
}

async function interrupt(recorder, signal = "SIGINT") {
  recorder.kill(signal);
  const { status, stdout, stderr } = await recorder.done;
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

function mountDisk(box, size) {
  mkdirSync(box.path("disk"));
  execFileSync("mount", ["-t", "tmpfs", "-o", `size=${size}`, "tmpfs", box.path("disk")]);
  return box.path("disk");
}

const writeOn = (box, cpu, writes) => box.spawn("taskset", ["-c", cpu, workload("record-self"), writes]).done;

recordTest("each context has the value that the workload reports", async (box) => {
  const contexts = `pid,tid,ppid,vpid,vtid,vppid,comm,nice,perf:cpu-clock,procname${is213 ? "" : ",prio"}`;
  const args = ["record", ...ownWrites, "--context", contexts, "-o", "trace", "--", workload("record-self"), 2];
  const { stdout } = await box.ok(args);
  const { pid, tid, ppid, nice, prio, least_ns, most_ns } = JSON.parse(stdout);
  const [first, last, ...more] = (await readTrace(box)).events.map(fieldsOf);

  expect(more).toEqual([]);
  expect(tid).not.toBe(pid);
  const expected = { pid, tid, ppid, vpid: pid, vtid: tid, vppid: ppid, procname: "writer", nice, fd: 99, count: 1 };
  expect([first, last]).toMatchObject([expected, expected]);
  if (!is213) expect([first.prio, prio]).toEqual([27, 27]);
  const elapsed = last.perf_cpu_cpu_clock - first.perf_cpu_cpu_clock;
  // The two clocks are calibrated apart.
  expect(elapsed).toBeGreaterThan(least_ns * 0.95);
  expect(elapsed).toBeLessThan(most_ns * 1.05);
});

recordTest("with default buffers every event is in the trace", async (box) => {
  const summary = await box.json(["record", ...ownWrites, "-o", "trace", "--", workload("record-self"), 10_000]);
  const { events, discarded } = await readTrace(box);
  expect([events.length, discarded]).toEqual([10_000, 0]);
  expect(summary).toMatchObject({ backend: "lttng", exact: true, caveats: [], discarded: 0, bytes: sizeOf(box) });
  expectValid("record", summary);
  expect(summary.workload).toEqual({ exit_code: 0, signal: null });
  expect(summary.streams.map(({ cpu }) => cpu)).toEqual([0, 1]);
});

recordTest("with the smallest buffers, printed + discarded is the count, up to the last event", async (box) => {
  const recorder = await startRecording(box, [...ownWrites, "--buffer-size", "4k", "--buffer-count", 2]);
  await writeOn(box, 0, 10_000);
  // Both buffers are then full when the recording ends, so no packet has yet told of the last losses.
  recorder.kill("SIGSTOP");
  await Promise.all([writeOn(box, 0, 5000), writeOn(box, 1, 5000)]);
  recorder.kill("SIGTERM");
  const summary = await interrupt(recorder, "SIGCONT");

  const { events, discarded } = await readTrace(box);
  expect(discarded).toBeGreaterThan(9000);
  expect(events.length + discarded).toBe(20_000);
  expect(summary).toMatchObject({ exact: false, discarded });
  expect(codes(summary)).toEqual(["records_lost"]);
});

recordTest("kernel and user probes are recorded beside system calls, until --pid exits", async (box) => {
  // The tracer cannot probe files on an overlay, which the guest's root is. A quote must not end the event's name.
  const program = join(mountDisk(box, "1m"), 'a"b');
  copyFileSync(workload("record-self"), program);
  const probes = ["syscall:write", "kretprobe:vfs_write", "kprobe:vfs_write", 'uprobe:./disk/a"b:main'];
  const events = probes.flatMap((probe) => ["-e", probe]);
  const outsider = box.spawn("sh", ["-c", 'read go; exec "$0" 5', program]);
  const target = box.spawn("sh", ["-c", 'read go; exec "$0" 50', program]);
  const recorder = await startRecording(box, [...events, "--context", "pid,comm", "--pid", target.pid]);
  for (const child of [outsider, target]) {
    child.stdin.end("go\n");
    await child.done;
  }
  const summary = JSON.parse((await recorder.done).stdout);
  const lines = (await readTrace(box)).events;

  const counts = {};
  for (const line of lines.filter((text) => fieldsOf(text).pid === target.pid)) {
    const [, name] = / (\S+): \{/.exec(line);
    counts[name] = (counts[name] ?? 0) + 1;
  }
  // The workload's report is one more write.
  expect(counts).toEqual({
    syscall_entry_write: 51,
    "kprobe:vfs_write": 51,
    "kretprobe:vfs_write_exit": 51,
    ...(is213 && { "kretprobe:vfs_write_entry": 51 }),
    "uprobe:./disk/a_b:main": 1,
  });
  expect(codes(summary).includes("out_of_scope")).toBe(is213);
  expect(lines.some((line) => fieldsOf(line).pid !== target.pid)).toBe(is213);
});

usuallyOn("2.16", recordTest)(
  "a command's children are said to be missing, or recorded with --system-wide",
  async (box) => {
    const command = ["--", "sh", "-c", `${workload("record-self")} 5; exit 3`];
    const alone = await box.run(["record", "--json", ...ownWrites, "-o", "alone", ...command]);
    expect(alone.status).toBe(3);
    expect(JSON.parse(alone.stdout)).toMatchObject({ exact: false, caveats: [{ code: "not_followed" }] });
    expect((await readTrace(box, "alone")).events).toEqual([]);

    const wide = await box.run(["record", "--json", ...ownWrites, "--system-wide", "-o", "wide", ...command]);
    expect(JSON.parse(wide.stdout)).toMatchObject({ exact: true, workload: { exit_code: 3 } });
    expect((await readTrace(box, "wide")).events).toHaveLength(5);
  },
);

recordTest("calls newer than the tracer are recorded, and no others with them", async (box) => {
  await box.ok(["record", "-e", "syscall:statx", "-o", "trace", "--", "stat", "/", "/tmp", "/run"]);
  expect((await readTrace(box)).events.map((line) => / (\S+): \{/.exec(line)[1])).toEqual(
    Array(3).fill(is213 ? "syscall_entry_unknown" : "syscall_entry_statx"),
  );
});

usuallyOn("2.16", recordTest)("--uid records that user alone", async (box) => {
  const recorder = await startRecording(box, [...ownWrites, "--uid", 65534]);
  await writeOn(box, 0, 100);
  await box.spawn(workload("record-self"), [7], { uid: 65534, gid: 65534 }).done;
  expect(await interrupt(recorder)).toMatchObject({ exact: true });
  expect((await readTrace(box)).events).toHaveLength(7);
});

usuallyOn("2.16", recordTest)("--duration ends a recording, which says what a glob left out", async (box) => {
  // The tracer has sched_switch, but no probe for sched_wake_idle_without_ipi.
  const summary = await box.json(["record", "-e", "tracepoint:sched:*wit*", "--duration", "300ms", "-o", "trace"]);
  expect([summary.exact, ...codes(summary)]).toEqual([false, "probes_left_out"]);
  const { events } = await readTrace(box);
  expect(summary.workload).toBeUndefined();
  expect(events.length).toBeGreaterThan(0);
  expect(events.filter((line) => !line.includes(" sched_switch: "))).toEqual([]);
});

usuallyOn("2.16", recordTest)("CPUs that come and go keep their events", async (box) => {
  const setOnline = (online) => writeFileSync("/sys/devices/system/cpu/cpu1/online", online ? "1" : "0");
  onTestFinished(() => setOnline(true));
  setOnline(false);
  const recorder = await startRecording(box, ownWrites);
  setOnline(true);
  await writeOn(box, 1, 300);
  setOnline(false);
  await writeOn(box, 0, 200);
  expect(await interrupt(recorder)).toMatchObject({ exact: true, discarded: 0 });

  const cpus = (await readTrace(box)).events.map((line) => fieldsOf(line).cpu_id);
  expect(cpus).toEqual([...Array(300).fill(1), ...Array(200).fill(0)]);
});

usuallyOn("2.16", recordTest)("a full disk leaves a trace that opens, and the command runs to its end", async (box) => {
  // The disk fills in the middle of a packet.
  mountDisk(box, "200k");
  const args = ["record", "--json", ...ownWrites, "--buffer-size", "64k", "--buffer-count", 16, "-o", "disk/trace"];
  const { status, stdout, stderr } = await box.run([...args, "--", workload("record-self"), 20_000]);

  expect([status, stdout]).toEqual([125, ""]);
  expect(stderr).toContain('"least_ns"');
  const { error } = JSON.parse(stderr.trimEnd().split("\n").at(-1));
  expect(error).toMatchObject({ code: "IO_ERROR", message: expect.stringContaining("no space left") });
  expect((await readTrace(box, "disk/trace")).events.length).toBeGreaterThan(1000);
});

usuallyOn("2.16", recordTest)("SIGKILL leaves a trace that opens, with all but the last moments", async (box) => {
  const recorder = await startRecording(box, ownWrites);
  await writeOn(box, 0, 20);
  await until(async () => (await box.sh("babeltrace2 trace")).stdout.split("\n").length > 20, "the periodic flush");
  recorder.kill("SIGKILL");
  await recorder.done;
  expect((await readTrace(box)).events).toHaveLength(20);
});

usuallyOn("2.16", recordTest)("memory does not grow with the length of the recording", async (box) => {
  const recorder = await startRecording(box, ["-e", "syscall:openat", "--buffer-size", "16k", "--buffer-count", 64]);
  const residentAfter = async (mebibytes) => {
    while (sizeOf(box) < mebibytes * 2 ** 20) {
      // A long path makes a long event.
      for (let i = 0; i < 200; i++) closeSync(openSync(`${"/".repeat(3000)}dev/null`));
      await sleep(20);
    }
    return Number(/RssAnon:\s*(\d+) kB/.exec(readFileSync(`/proc/${recorder.pid}/status`, "utf8"))[1]) / 1024;
  };
  const early = await residentAfter(2);
  expect((await residentAfter(18)) - early).toBeLessThan(6);
  await interrupt(recorder);
});

usuallyOn("2.13", recordTest)("a refused recording leaves no directory behind", async (box) => {
  const refusal = (...args) => box.error(["record", "-o", "trace", ...args]);
  if (is213) {
    const prio = await refusal("-e", "syscall:write", "--context", "prio", "--", "true");
    expect(prio).toMatchObject({ status: 125, code: "UNSUPPORTED", message: expect.stringContaining("prio") });
  }
  expect(await refusal("-e", "syscall:wirte", "--", "true")).toMatchObject({ code: "NO_SUCH_PROBE" });
  expect(await refusal("-e", "kprobe:vfs_write", "--filter", "pid == 1", "--", "true")).toMatchObject({
    code: "UNSUPPORTED",
  });
  // The guest has no hardware counters, and the tracer crashes on a counter that it cannot open.
  expect(await refusal("-e", "syscall:write", "--context", "perf:cycles", "--", "true")).toMatchObject({
    code: "UNSUPPORTED",
  });
  expect(await refusal("-e", "syscall:write", "--", "no-such-program")).toMatchObject({ status: 127 });
  expect(existsSync(box.path("trace"))).toBe(false);

  const nowhere = await box.error(["record", "-e", "syscall:write", "-o", "/proc/trace", "--", "touch", "ran"]);
  expect(nowhere).toMatchObject({ status: 125, code: "NO_SUCH_FILE" });
  expect(existsSync(box.path("ran"))).toBe(false);
});
