/** What /proc says about a stopped thread. Each value is null once the thread has gone. */
import { statSync } from "node:fs";
import { constants } from "node:os";
import { unlessErrno } from "../../common/errors.ts";
import type { IntegerContext } from "../../query/expression/typed.ts";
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

let cgroupMounts: { root: string; point: string }[] | undefined;

function findCgroupMounts(): { root: string; point: string }[] {
  const unescaped = (path: string): string =>
    path.replace(/\\(\d{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  const lines = (readProc("self/mountinfo") ?? "").split("\n").filter((line) => line.includes(" - cgroup2 "));
  return lines.map((line) => {
    const [, , , root = "", point = ""] = line.split(" ").map(unescaped);
    return { root: root.replace(/\/$/, ""), point };
  });
}

/** A cgroup's id is the inode number of its directory. */
export function cgroupId(tid: number): bigint | null {
  const path = /^0::(.*)$/m.exec(readProc(`${tid}/cgroup`) ?? "")?.[1];
  const mount = (cgroupMounts ??= findCgroupMounts()).find(({ root }) => `${path}/`.startsWith(`${root}/`));
  if (path === undefined || !mount) return null;
  const directory = Buffer.from(mount.point + path.slice(mount.root.length), "latin1");
  return unlessErrno(["ENOENT", "EACCES"], () => statSync(directory, { bigint: true }).ino) ?? null;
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
      return cgroupId(tid);
    default: {
      const stat = readStat(`${tid}/task/${tid}`);
      return stat ? BigInt({ ...stat, prio: stat.priority + MAX_RT_PRIO, cpu: stat.processor }[name]) : null;
    }
  }
}

export function readComm(tid: number): Buffer | null {
  const line = readProc(`${tid}/comm`);
  return line === undefined ? null : Buffer.from(line.slice(0, -1), "latin1");
}

/** Whether the kernel would have discarded `signal`, had the thread not been traced. */
export function ignoresSignal(tid: number, signal: number): boolean {
  const text = procMatchesPids() ? readProc(`${tid}/status`) : undefined;
  if (text === undefined) return false;
  const isIn = (set: string): boolean => statusBit(text, set, signal - 1);
  return isIn("SigIgn") || (ignoredByDefault.includes(signal) && !isIn("SigCgt"));
}
