import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { added, callCosts } from "./support/call-cost.js";
import { inTurns } from "./support/measure.js";
import { bpftraces } from "./support/peers.js";

const HISTOGRAM = `
  tracepoint:syscalls:sys_enter_getppid /pid == cpid/ { @start[tid] = nsecs; }
  tracepoint:syscalls:sys_exit_getppid /@start[tid]/ { @ns = hist(nsecs - @start[tid]); $gone = delete(@start, tid); }`;

export default async function durations({ quick, rounds, scratch }) {
  const { getppid, nsPerCall, underRun, underBpftrace } = callCosts({ quick, scratch });
  const { forky } = bpftraces();
  mkdirSync(join(scratch, "base/5"), { recursive: true });
  const write = [...getppid, "write", join(scratch, "base/5/16384")];
  const exits = ["-e", "syscall-exit:getppid"];
  const times = await inTurns(rounds, {
    alone: () => nsPerCall(getppid, false),
    histogram: () => underRun([...exits, "--by", "log2(duration)"], getppid),
    stats: () => underRun([...exits, "--stats", "duration"], getppid),
    forky: () => underBpftrace(forky, HISTOGRAM, getppid, false),
    writeAlone: () => nsPerCall(write, false),
    byNumber: () => underRun(["-e", "syscall:write", "--filter", "fd > 2", "--by", "fd"], write),
    byPath: () => underRun(["-e", "syscall:write", "--filter", "fd > 2", "--by", "path(fd)"], write),
  });
  return [
    added(
      "Time added to a system call by `--by 'log2(duration)'`",
      times.histogram,
      forky.name,
      times.forky,
      0.6,
      times.alone,
    ),
    added("The same by `--stats duration`", times.stats, forky.name, times.forky, 0.6, times.alone),
    added(
      "Time added to a `write` by `--by 'path(fd)'`",
      times.byPath,
      "`--by fd`",
      times.byNumber,
      undefined,
      times.writeAlone,
    ),
  ];
}
