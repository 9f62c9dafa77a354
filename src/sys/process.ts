/** Processes on Linux: waiting for children, and other calls about a process. */
import { unlessErrno } from "../common/errors.ts";
import { Descriptor } from "./descriptor.ts";
import { call, syscall, callUnchecked } from "./ffi.ts";
import { ptrace, PtraceRequest, SIGINFO_BYTES } from "./child/ptrace.ts";
import { rlimit, RLIMIT_NOFILE, O_CLOEXEC } from "../abi/linux.ts";

export const WNOHANG = 1;
export const WUNTRACED = 2;
export const WCONTINUED = 8;
export const WALL = 0x40000000;
const WEXITED = 4;
const WNOWAIT = 0x1000000;
const WCLONE = 1 << 31;
const P_ALL = 0;
const P_PID = 1;
const PR_SET_CHILD_SUBREAPER = 36;

export const isStopStatus = (status: number): boolean => (status & 0xff) === 0x7f;
export const isContinueStatus = (status: number): boolean => status === 0xffff;

/** The next change of a child's state; "none" if there is no such child, and "running" under WNOHANG. */
export function waitFor(pid: number, options: number): { pid: number; status: number } | "none" | "running" {
  const status = Buffer.alloc(4);
  const changed = unlessErrno(["ECHILD"], () => call("waitpid", pid, status, options));
  if (changed === undefined) return "none";
  return changed === 0 ? "running" : { pid: changed, status: status.readInt32LE() };
}

/** Waits until a child stops, and gives its wait status. Undefined if it has ended instead. */
export function nextStop(pid: number): number | undefined {
  const change = waitFor(pid, WALL);
  return typeof change !== "string" && isStopStatus(change.status) ? change.status : undefined;
}

const hasWaitable = (idType: number, id: number, options: number): boolean =>
  unlessErrno(["ECHILD"], () =>
    call("waitid", idType, id, Buffer.alloc(SIGINFO_BYTES), WEXITED | WNOHANG | WNOWAIT | options),
  ) !== undefined;

/** Whether `pid` is a child or a traced thread whose end has not been collected. */
export const canWaitFor = (pid: number): boolean => hasWaitable(P_PID, pid, WALL);

/** Whether any thread is still traced. WCLONE passes over ordinary children, but never over traced ones. */
export const hasTracees = (): boolean => hasWaitable(P_ALL, 0, WCLONE);

/** Ends a child and collects it. */
export function killChild(pid: number): void {
  unlessErrno(["ESRCH"], () => process.kill(pid, "SIGKILL"));
  // A traced child may stop once more on its way out.
  while (nextStop(pid) !== undefined) ptrace(PtraceRequest.CONT, pid);
}

/** While `on`, descendants that lose their parent become children of this process. */
export const adoptOrphans = (on: boolean): void => void call("prctl", PR_SET_CHILD_SUBREAPER, Number(on), 0, 0, 0);

/** A descriptor that stays bound to the process, and polls readable once it has ended. Undefined if there is none. */
export const openPidfd = (pid: number): Descriptor | undefined =>
  unlessErrno(["ESRCH", "EINVAL", "ENOENT"], () => new Descriptor(syscall("pidfd_open", pid, 0)));

/** Makes the system call each time, so it serves to measure what a probe on one costs. */
export const parentPid = (): number => Number(callUnchecked("getppid", "int"));

/** 0 stands for this process. Undefined if the process has gone. */
export const processGroupOf = (pid: number): number | undefined => unlessErrno(["ESRCH"], () => call("getpgid", pid));

export function openFileLimit(): { rlim_cur: bigint; rlim_max: bigint } {
  const limit = rlimit.encode();
  call("getrlimit", RLIMIT_NOFILE, limit);
  return rlimit.decode(limit);
}

export function openPipe(): { reader: Descriptor; writer: Descriptor } {
  const ends = Buffer.alloc(8);
  call("pipe2", ends, O_CLOEXEC);
  return { reader: new Descriptor(ends.readInt32LE(0)), writer: new Descriptor(ends.readInt32LE(4)) };
}
