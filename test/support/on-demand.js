import { createInterface } from "node:readline";
import { workload } from "./workloads.js";

/** A running test/workloads/on-demand.c. `order` resolves with the calls made so far; `rule` counts them. */
export async function onDemand(box) {
  const child = box.spawn(workload("on-demand"));
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const order = async (verb, argument = 0) => {
    child.stdin.write(`${verb} ${Buffer.isBuffer(argument) ? argument.toString("hex") || "00" : argument}\n`);
    return Number((await answers.next()).value);
  };
  // Takes the page faults of its own first steps.
  await order("faults", 100);
  await order("faults", 100);
  const scope = ["--pid", child.pid];
  return { pid: child.pid, scope, rule: ["-e", "syscall:lseek", ...scope], order };
}
