import { compile, execute, hitctl, paired } from "./measure.js";

const CALLS_PER_BATCH = 2000;

/** Times the loop of calls.c, alone and under each tool. */
export function callCosts({ quick, scratch }) {
  const batches = quick ? 5 : 200;
  const getppid = [compile("bench/support/calls.c", scratch), String(batches)];

  /** With `counts`, the output must show that every call was counted. */
  function nsPerCall(command, counts = true) {
    const { stdout, stderr } = execute(command);
    if (counts && !(stdout + stderr).includes(String(batches * CALLS_PER_BATCH))) {
      throw new Error(`${command.join(" ")} missed calls`);
    }
    return Number(/ns per call: ([\d.]+)/.exec(stdout + stderr)[1]);
  }

  return {
    getppid,
    nsPerCall,
    underRun: (flags, workload) => nsPerCall([hitctl, "run", "--backend", "bpf", ...flags, "--", ...workload]),
    underBpftrace: ({ command }, program, workload, counts) =>
      nsPerCall([...command, "-e", program, "-c", workload.join(" ")], counts),
  };
}

/** Round by round, what was added to `baseline`. */
export const beyond = (times, baseline) => times.map((time, round) => time - baseline[round]);

/** A busy neighbour only ever slows a loop, and slows a peer's longer probe more than hitctl's. */
const bestOfThrees = (times) => times.flatMap((_, i) => (i % 3 ? [] : Math.min(...times.slice(i, i + 3))));

/** What hitctl and a peer add to `baseline`. Each of the three has a time for each round. */
export const added = (name, own, peer, theirs, atMost, baseline) => ({
  ...{ name, unit: "ns", peer, atMost },
  ...paired(...[own, theirs].map((times) => beyond(bestOfThrees(times), bestOfThrees(baseline)))),
});
