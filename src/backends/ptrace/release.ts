import { setTimeout as sleep } from "node:timers/promises";
import { unlessErrno } from "../../common/errors.ts";
import { isStopStatus } from "../../sys/process.ts";
import {
  eventMessage,
  ptrace,
  PtraceEvent,
  PtraceRequest,
  setReturnValue,
  stopEvent,
  stopSignal,
  SYSCALL_TRAP,
} from "../../sys/child/ptrace.ts";
import { EINTR_RESULT } from "./call.ts";
import type { ChangeHandler, WaitLoop } from "./wait-loop.ts";
import { SyscallStop } from "../../sys/child/syscall-stop.ts";

/** A thread in an uninterruptible sleep cannot stop. The kernel lets it go when hitctl exits. */
const PATIENCE_MS = 1000;
const ERESTARTNOHAND_RESULT = -514n;
const forkEvents: number[] = [PtraceEvent.FORK, PtraceEvent.VFORK, PtraceEvent.CLONE];

export interface Survivors {
  running: number[];
  /** Waiting for their tracer. */
  stopped: number[];
  /** Threads in a call that may be made again if it fails with EINTR. */
  restartable: number[];
}

/** Detaches each of the `attached` threads at its next stop. */
function releaserOf(attached: Set<number>, restartable: readonly number[]): ChangeHandler {
  const stop = new SyscallStop();
  const released = new Set<number>();

  function detach(tid: number, status: number): boolean {
    const event = stopEvent(status);
    const signal = stopSignal(status);
    const other = forkEvents.includes(event) || event === PtraceEvent.EXEC ? eventMessage(tid, event) : undefined;
    if (other !== undefined && event === PtraceEvent.EXEC) attached.delete(other);
    else if (other !== undefined && !released.has(other)) attached.add(other);
    // Being interrupted makes epoll_wait and its like fail. With this result the kernel restarts them.
    const hasReturned = signal === SYSCALL_TRAP && stop.read(tid) === "exit";
    if (hasReturned && stop.returnValue === EINTR_RESULT && restartable.includes(tid)) {
      setReturnValue(tid, ERESTARTNOHAND_RESULT);
    }
    return ptrace(PtraceRequest.DETACH, tid, 0, event === 0 && signal !== SYSCALL_TRAP ? signal : 0);
  }

  function handle(tid: number, status: number): void {
    if (isStopStatus(status) && !detach(tid, status)) return;
    attached.delete(tid);
    released.add(tid);
  }

  return { handle, hasSeveral: () => true, isDone: () => attached.size === 0 };
}

/** Lets threads go on untraced. */
export async function release({ running, stopped, restartable }: Survivors, waitLoop: WaitLoop): Promise<void> {
  for (const tid of stopped) ptrace(PtraceRequest.DETACH, tid);
  const releaser = releaserOf(new Set(running.filter((tid) => ptrace(PtraceRequest.INTERRUPT, tid))), restartable);
  for (const deadline = Date.now() + PATIENCE_MS; !releaser.isDone() && Date.now() < deadline;) {
    if (waitLoop.round(releaser, false) === 0) await sleep(1);
  }
}

/** For threads under the seccomp filter, whose counted calls would all fail without a tracer. */
export async function terminate({ running, stopped }: Survivors, waitLoop: WaitLoop): Promise<void> {
  const all = [...running, ...stopped];
  for (const tid of all) unlessErrno(["ESRCH"], () => process.kill(tid, "SIGKILL"));
  await release({ running: all, stopped: [], restartable: [] }, waitLoop);
}
