/** Marks on processes, as user space sets and reads them. */
import { HitctlError, unlessErrno } from "../../../common/errors.ts";
import { BpfMap, u32Bytes, using } from "../../../sys/kernel/bpf.ts";
import { allPids } from "../../../sys/proc.ts";
import { openPidfd } from "../../../sys/process.ts";
import { identify } from "../../../targets/processes.ts";

const MARK_BYTES = 4;

export const createMarks = (name: string): BpfMap => BpfMap.taskStorage(name, MARK_BYTES);

/** Runs `action` with a descriptor of the process. False if there is no such process, or it goes meanwhile. */
export const withPidfd = (pid: number, action: (pidfd: number) => unknown): boolean =>
  using(openPidfd(pid), ({ fd }) => unlessErrno(["ENOENT"], () => action(fd) !== false)) ?? false;

export const setMark = (marks: BpfMap, pidfd: number, mark: number): void =>
  marks.update(u32Bytes(pidfd), u32Bytes(mark));

export const notAProcess = (pid: number): HitctlError =>
  new HitctlError("NO_SUCH_PROCESS", `there is no process ${pid}`, {
    hint: "give the id of a running process, not of one of its threads",
  });

export function markProcess(marks: BpfMap, pid: number, mark: number): void {
  if (!withPidfd(pid, (pidfd) => setMark(marks, pidfd, mark))) throw notAProcess(pid);
}

export const isMarked = (marks: BpfMap, pid: number): boolean =>
  withPidfd(pid, (pidfd) => marks.lookup(u32Bytes(pidfd), Buffer.alloc(MARK_BYTES)));

/** The running processes that have a mark, but for this one. */
export function markedProcesses(marks: BpfMap): number[] {
  const seen = new Set([process.pid]);
  const found: number[] = [];
  // A daemon forks and ends, perhaps between the listing and the look at it. Its child is then in the next listing.
  for (let round = 0; round < 3 && found.length === 0; round++) {
    const fresh = allPids().filter((pid) => seen.size < seen.add(pid).size);
    found.push(...fresh.filter((pid) => isMarked(marks, pid) && identify(pid)));
  }
  return found;
}
