import { bestInterleaved, execute, hitctl, peakMegabytes } from "./support/measure.js";

export default async function startUp({ rounds }) {
  const run = [hitctl, "run", "--backend", "bpf", "--", "true"];
  const node = () => execute([process.execPath, "-e", "0"]).ms;
  const running = await bestInterleaved(rounds, {
    node,
    run: () => execute(run).ms,
    perf: () => execute(["perf", "stat", "-e", "raw_syscalls:sys_enter", "--", "true"]).ms,
  });
  const peak = Math.max(...Array.from({ length: rounds }, () => peakMegabytes(run)));

  execute([hitctl, "counter", "create", "small", "-e", "syscall:*", "--pid", String(process.pid)]);
  const reading = await bestInterleaved(rounds, {
    node,
    aggregate: () => execute([hitctl, "counter", "aggregate", "small", "--json"]).ms,
  });

  const ofRun = { name: "`hitctl run -- true`", unit: "ms", value: running.run };
  return [
    { ...ofRun, peer: "node -e 0", peerValue: running.node, atMost: 2.4 },
    { ...ofRun, peer: "perf stat", peerValue: running.perf, atMost: 1 },
    { name: "Peak memory of `run`", unit: "MB", value: peak, atMost: 70 },
    {
      name: "`counter aggregate --json` of a small counter",
      unit: "ms",
      value: reading.aggregate,
      peer: "node -e 0",
      peerValue: reading.node,
      atMost: 2,
    },
  ];
}
