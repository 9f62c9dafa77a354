import { nextStop } from "../sys/process.ts";
import {
  ptrace,
  PtraceEvent,
  PtraceOption,
  PtraceRequest,
  stopEvent,
  stopSignal,
  SYSCALL_TRAP,
} from "../sys/child/ptrace.ts";

/** EXITKILL: should hitctl die while it holds the command, the command does not run uncounted. */
export const STOP_AT_EXEC = PtraceOption.TRACEEXEC | PtraceOption.TRACESYSGOOD | PtraceOption.EXITKILL;

/**
 * Runs a child that was seized with `STOP_AT_EXEC` until its execve has returned. That stop comes after the kernel's
 * tracepoint for the return. False if the child ended instead.
 */
export function runThroughExec(pid: number): boolean {
  for (let status = nextStop(pid); status !== undefined; status = nextStop(pid)) {
    const event = stopEvent(status);
    const signal = stopSignal(status);
    if (signal === SYSCALL_TRAP) return true;
    if (event === PtraceEvent.EXEC) ptrace(PtraceRequest.SYSCALL, pid);
    else ptrace(PtraceRequest.CONT, pid, 0, event === 0 ? signal : 0);
  }
  return false;
}
