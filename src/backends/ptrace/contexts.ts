/** What /proc says about a stopped thread. Each value is null once the thread has gone. */
import { constants } from "node:os";
import type { IntegerContext } from "../../query/expression/typed.ts";
import { readClock } from "../../sys/clock.ts";
import { cgroupIdOf } from "../../sys/kernel/cgroups.ts";
import { procMatchesPids, readProc, statusBit, statusField, readStat } from "../../sys/proc.ts";

/** /proc shows a priority less this. */
const MAX_RT_PRIO = 100;

const { SIGCHLD, SIGCONT, SIGURG, SIGWINCH } = constants.signals;
const ignoredByDefault = [SIGCHLD, SIGCONT, SIGURG, SIGWINCH];

const integer = (text: string | undefined): bigint | null => (text === undefined ? null : BigInt(text));
const status = (tid: number | string, name: string): string[] => statusField(readProc(`${tid}/status`), name);

/** As getppid gives it: 0 if the parent is outside the thread's PID namespace. */
function virtualParent(tid: number): bigint | null {
  const own = readProc(`${tid}/status`);
  const [parent] = statusField(own, "PPid");
  if (parent === undefined) return null;
  return BigInt(status(parent, "NStgid")[statusField(own, "NStgid").length - 1] ?? 0);
}

export function readContext(tid: number, name: IntegerContext): bigint | null {
  switch (name) {
    case "tid":
      return BigInt(tid);
    case "pid":
      return integer(status(tid, "Tgid")[0]);
    case "vpid":
      return integer(status(tid, "NStgid").at(-1));
    case "vtid":
      return integer(status(tid, "NSpid").at(-1));
    case "vppid":
      return virtualParent(tid);
    case "uid":
      return integer(status(tid, "Uid")[0]);
    case "cgroup":
      return cgroupIdOf(tid) ?? null;
    case "time":
      return readClock("realtime");
    default: {
      const stat = readStat(`${tid}/task/${tid}`);
      return stat ? BigInt({ ...stat, prio: stat.priority + MAX_RT_PRIO, cpu: stat.processor }[name]) : null;
    }
  }
}

/** Whether the kernel would have discarded `signal`, had the thread not been traced. */
export function ignoresSignal(tid: number, signal: number): boolean {
  const text = procMatchesPids() ? readProc(`${tid}/status`) : undefined;
  if (text === undefined) return false;
  const isIn = (set: string): boolean => statusBit(text, set, signal - 1);
  return isIn("SigIgn") || (ignoredByDefault.includes(signal) && !isIn("SigCgt"));
}
