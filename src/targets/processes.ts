/** Processes by their ids and their ancestry. */
import { groupBy } from "../common/collections.ts";
import { errnoOf, HitctlError } from "../common/errors.ts";
import type { ProcessIdentity } from "../query/scope.ts";
import { allPids, childrenOf, procMatchesPids, readProc, readStat } from "../sys/proc.ts";

export function exists(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return errnoOf(error) === "EPERM";
  }
}

/** Undefined once the process has ended, though its parent has yet to collect it. */
export function identify(pid: number): ProcessIdentity | undefined {
  const stat = process.platform === "linux" && procMatchesPids() ? readStat(pid) : undefined;
  if (!stat) return exists(pid) ? { pid } : undefined;
  // A process whose first thread has ended shows as a zombie while its other threads go on.
  return stat.state === "Z" && stat.threads <= 1 ? undefined : { pid, startTicks: stat.startTicks };
}

export function isRunning({ pid, startTicks }: ProcessIdentity): boolean {
  const now = identify(pid);
  return now !== undefined && (startTicks === undefined || (now.startTicks ?? startTicks) === startTicks);
}

export const commOf = (pid: number): Buffer | undefined => {
  const line = readProc(`${pid}/comm`);
  return line === undefined ? undefined : Buffer.from(line.slice(0, -1), "latin1");
};

/** The roots and their descendants, parents first. */
export function treeOf(roots: readonly number[]): number[] {
  if (!procMatchesPids()) {
    throw new HitctlError(
      "UNSUPPORTED",
      "--tree finds descendants in /proc, which is not mounted for this PID namespace",
      {
        hint: "mount it (unshare --mount-proc), or list the processes with --pid",
      },
    );
  }
  const children = groupBy(allPids(), (pid) => readStat(pid)?.ppid);
  const tree = new Set(roots);
  for (const pid of tree) for (const child of children.get(pid) ?? []) tree.add(child);
  return [...tree];
}

/** The process and its ancestors. */
export function lineOf(pid: number): number[] {
  const line = new Set([pid]);
  for (const one of line) line.add(readStat(one)?.ppid || one);
  return [...line];
}

/** The running children of `pids` that are not among them. The one that leads to this very command does not count. */
export function otherChildren(pids: readonly number[]): number[] {
  const children = process.platform === "linux" && procMatchesPids() ? pids.flatMap(childrenOf) : [];
  const known = new Set(children.length > 0 ? [...pids, ...lineOf(process.pid)] : []);
  return children.filter((child) => !known.has(child) && identify(child));
}
