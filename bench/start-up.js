import { execute, hitctl, peakMegabytes } from "./support/measure.js";

/**
 * Of many pairs of runs, the one with the median ratio. A machine's speed drifts, but seldom within a pair. The lowest times
 * would not do: the shorter command more often falls wholly into a quick spell.
 */
function medianPair(count, command, peerCommand) {
  const pairs = Array.from({ length: count }, () => ({
    peerValue: execute(peerCommand).ms,
    value: execute(command).ms,
  }));
  return pairs.sort((a, b) => a.value / a.peerValue - b.value / b.peerValue)[pairs.length >> 1];
}

export default async function startUp({ rounds }) {
  const pairs = 10 * rounds;
  const run = [hitctl, "run", "--backend", "bpf", "--", "true"];
  const node = [process.execPath, "-e", "0"];
  const perf = ["perf", "stat", "-e", "raw_syscalls:sys_enter", "--", "true"];
  const ofRun = { name: "`hitctl run -- true`", unit: "ms" };
  const peaks = Array.from({ length: rounds }, () => peakMegabytes(run));
  const figures = [
    { ...ofRun, ...medianPair(pairs, run, node), peer: "node -e 0", atMost: 2 },
    { ...ofRun, ...medianPair(rounds, run, perf), peer: "perf stat", atMost: 1 },
    { name: "Peak memory of `run`", unit: "MB", value: Math.max(...peaks), atMost: 70 },
  ];

  execute([hitctl, "counter", "create", "small", "-e", "syscall:*", "--pid", String(process.pid)]);
  const reading = medianPair(pairs, [hitctl, "counter", "aggregate", "small", "--json"], node);
  const name = "`counter aggregate --json` of a small counter";
  return [...figures, { name, unit: "ms", ...reading, peer: "node -e 0", atMost: 2 }];
}
