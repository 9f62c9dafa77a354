/** Durations of kernel functions, and pairs of tracepoints across the whole system. */
import { expect } from "vitest";
import { call, puppet, valuesOf } from "../kernel/puppet.js";
import { timed } from "../kernel/timed.js";
import { kernelTest } from "../support/index.js";

const guestTest = (name, body) => kernelTest(name, { guest: true }, body);

guestTest("a kernel function has its duration, and its parameters by name", async (box) => {
  const flags = ["-e", "kretprobe:hrtimer_nanosleep", "--by", "rqtp,duration >= rqtp"];
  const result = await box.json(["run", ...flags, "--", timed(), "functions"]);
  expect([valuesOf(result), result.unpaired]).toEqual([{ "2000000,1": 17 }, 0]);
});

guestTest("kernel functions that call each other each have their own entry", async (box) => {
  const probes = ["-e", "kretprobe:ksys_write", "-e", "kretprobe:vfs_write"];
  const flags = [...probes, "--by", "event,count", "--filter", "duration > 0"];
  const result = await box.json(["run", ...flags, "--", puppet(), call(5, "write", 1, 0, 0)]);
  expect([valuesOf(result), result.unpaired]).toEqual([{ "kretprobe:ksys_write,0": 5, "kretprobe:vfs_write,0": 5 }, 0]);
});

for (const probe of ["kprobe:ksys_write", "function:ksys_write", "tracepoint:syscalls:sys_enter_write"]) {
  guestTest(`${probe} since itself ends a pair before it starts the next`, async (box) => {
    const flags = ["-e", probe, "--since", probe, "--by", "start.fd,fd"];
    const result = await box.json([
      "run",
      ...flags,
      "--",
      puppet(),
      ...[90, 91, 92].map((fd) => call(1, "write", fd, 0, 0)),
    ]);
    expect([valuesOf(result), result.unpaired]).toEqual([{ "90,91": 1, "91,92": 1 }, 1]);
  });
}

guestTest("the idle threads of different CPUs are not taken for one", async (box) => {
  const pair = ["-e", "tracepoint:irq:softirq_exit", "--since", "tracepoint:irq:softirq_entry", "--match", "tid,vec"];
  const result = await box.json(["stat", ...pair, "--by", "cpu == start.cpu", "-a", "--duration", "1s"]);
  expect(Object.keys(valuesOf(result))).toEqual(["1"]);
});
