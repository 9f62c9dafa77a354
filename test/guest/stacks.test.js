/** Stacks on an older kernel, whose verifier and tree of mappings differ, and at the kernel's own functions. */
import { expect } from "vitest";
import { awkwardStacks, byStack, getppid, stacks } from "../stacks/support.js";
import { kernelTest } from "../support/index.js";

kernelTest("user stacks are whole", { guest: true }, async (box) => {
  const result = await box.json(["run", ...getppid, "--by", "ustack", "--", stacks(), "awkward"]);
  expect([Object.keys(byStack(result)).sort(), result.caveats]).toEqual([awkwardStacks.toSorted(), []]);
});

kernelTest("a kernel function's caller is the kernel's, whichever way it is probed", { guest: true }, async (box) => {
  const probes = ["kprobe", "kretprobe", "function"].flatMap((kind) => ["-e", `${kind}:__task_pid_nr_ns`]);
  const { rows } = await box.json(["run", ...probes, "--by", "event,caller,kstack", "--", stacks()]);
  const inCall = rows.filter(({ key }) => key.caller.includes("sys_getppid"));
  expect(inCall.map(({ key, value }) => [key.event, key.kstack.indexOf(key.caller), value])).toEqual([
    ["function:__task_pid_nr_ns", 1, 100],
    ["kprobe:__task_pid_nr_ns", 1, 100],
    ["kretprobe:__task_pid_nr_ns", 0, 100],
  ]);
});
