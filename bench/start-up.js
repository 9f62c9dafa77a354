import { execute, hitctl, inTurns, paired, peakMegabytes } from "./support/measure.js";

/** The lowest times would not do here: the shorter command more often falls wholly into one of a machine's quick spells. */
async function beside(rounds, command, peerCommand) {
  const { own, peer } = await inTurns(rounds, { peer: () => execute(peerCommand).ms, own: () => execute(command).ms });
  return paired(own, peer);
}

export default async function startUp({ rounds }) {
  const pairs = 10 * rounds;
  const run = [hitctl, "run", "--backend", "bpf", "--", "true"];
  const node = [process.execPath, "-e", "0"];
  const perf = ["perf", "stat", "-e", "raw_syscalls:sys_enter", "--", "true"];
  const ofRun = { name: "`hitctl run -- true`", unit: "ms" };
  const peaks = Array.from({ length: rounds }, () => peakMegabytes(run));
  const figures = [
    { ...ofRun, ...(await beside(pairs, run, node)), peer: "node -e 0", atMost: 2 },
    { ...ofRun, ...(await beside(rounds, run, perf)), peer: "perf stat", atMost: 1 },
    { name: "Peak memory of `run`", unit: "MB", value: Math.max(...peaks), atMost: 70 },
  ];

  execute([hitctl, "counter", "create", "small", "-e", "syscall:*", "--pid", String(process.pid)]);
  const reading = await beside(pairs, [hitctl, "counter", "aggregate", "small", "--json"], node);
  const name = "`counter aggregate --json` of a small counter";
  return [...figures, { name, unit: "ms", ...reading, peer: "node -e 0", atMost: 2 }];
}
