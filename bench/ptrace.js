import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bestInterleaved, compile, execute, hitctl } from "./support/measure.js";

export default async function ptrace({ quick, rounds, scratch }) {
  const program = compile("bench/support/common-and-rare-calls.c", scratch);
  const report = join(scratch, "report.json");
  const [stoppedCalls, filteredCalls] = quick ? [5000, 100_000] : [100_000, 2_000_000];
  const nsPerCall = (prefix, calls) => Number(execute([...prefix, program, String(calls)]).stdout);

  function underHitctl(flags, calls, expectedTotal) {
    const ns = nsPerCall([hitctl, "run", "--backend", "ptrace", "--json", "-o", report, ...flags, "--"], calls);
    const { total } = JSON.parse(readFileSync(report, "utf8"));
    if (total < expectedTotal) throw new Error(`ptrace counted ${total} of ${expectedTotal} calls`);
    return ns;
  }

  const best = await bestInterleaved(rounds, {
    every: () => underHitctl([], stoppedCalls, stoppedCalls),
    strace: () => nsPerCall(["strace", "-f", "-c", "-o", "/dev/null"], stoppedCalls),
    rare: () => underHitctl(["--wait-tree", "-e", "syscall:getsid"], filteredCalls, filteredCalls / 100_000),
    untraced: () => nsPerCall([], filteredCalls),
  });
  return [
    {
      name: "ptrace: time of a system call, all counted",
      unit: "ns",
      value: best.every,
      peer: "strace -f -c",
      peerValue: best.strace,
      atMost: 1.5,
    },
    {
      name: "ptrace: time of a system call, a rare one counted with --wait-tree",
      unit: "ns",
      value: best.rare,
      peer: "untraced",
      peerValue: best.untraced,
      atMost: 1.25,
    },
  ];
}
