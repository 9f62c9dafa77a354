/**
 * What the fault tests need of a back end: `test` defines a test, and `target` starts a process to count, whose `rule`
 * is the flags that count it and whose `hit` makes it fire `n` times.
 */
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { startPuppet } from "../kernel/puppet.js";
import { isThorough, kernelTest, onDemand } from "../support/index.js";

export const entriesOf = (directory) => (existsSync(directory) ? readdirSync(directory) : []);

function kernelSubject(backend, probe, verb, hasNotifiers) {
  const target = async (box) => {
    const { scope, order } = await onDemand(box);
    return { rule: ["-e", probe, ...scope], hit: (n) => order(verb, n) };
  };
  return { backend, test: kernelTest, target, hasNotifiers };
}

/** Counts a flood on two CPUs, in the pack that later rules join. The result ends it, and checks the count. */
async function flood(box) {
  const puppets = [await startPuppet(box), await startPuppet(box)];
  await box.ok(["counter", "create", "flood", "-e", "syscall:getppid", "--pid", puppets.map(({ pid }) => pid)]);
  for (const [cpu, puppet] of puppets.entries()) await puppet.tell(`cpu ${cpu}`, "flood");
  return async () => {
    const made = await Promise.all(puppets.map((puppet) => puppet.tell("calm")));
    expect(await totalOf(box, "flood")).toBe(Number(made[0]) + Number(made[1]));
  };
}

export const bpf = { ...kernelSubject("bpf", "syscall:lseek", "calls", true), detachesDisabled: true, flood };
export const lttng = kernelSubject("lttng", "syscall:lseek", "calls", true);
export const perf = kernelSubject("perf", "perf:page-faults", "faults", false);

/** How many objects the back end itself has, whatever the records say. */
export async function objectsInBackend(box, { backend }) {
  if (backend !== "bpf") return (await box.json(["holder", "status"])).holding.length;
  return ["counters", "notifiers"].flatMap((kind) => entriesOf(join(box.stateDir, "bpf/pins/hitctl", kind))).length;
}

export const totalOf = async (box, name, ...flags) => (await box.json(["counter", "aggregate", name, ...flags])).total;

/** The thorough sizes take an emulated guest many minutes each. */
export const FAULT_TIMEOUT_MS = isThorough ? 7_200_000 : 600_000;
