/**
 * What the fault tests need of a back end: `test` defines a test, and `target` starts a process to count, whose `rule`
 * is the flags that count it and whose `hit` makes it fire `n` times.
 */
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { isThorough, kernelTest, onDemand } from "../support/index.js";

export const entriesOf = (directory) => (existsSync(directory) ? readdirSync(directory) : []);

function kernelSubject(backend, probe, verb, hasNotifiers) {
  const target = async (box) => {
    const { scope, order } = await onDemand(box);
    return { rule: ["-e", probe, ...scope], hit: (n) => order(verb, n) };
  };
  return { backend, test: kernelTest, target, hasNotifiers };
}

export const bpf = kernelSubject("bpf", "syscall:lseek", "calls", true);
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
