import { constants } from "node:os";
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
import type { ChangeHandler, WaitLoop } from "./wait-loop.ts";
import { SyscallStop } from "../../sys/child/syscall-stop.ts";

/** A thread in an uninterruptible sleep cannot stop. The kernel lets it go when hitctl exits. */
const PATIENCE_MS = 1000;
const EINTR_RESULT = BigInt(-constants.errno.EINTR);
const ERESTARTNOHAND_RESULT = -514n;
const forkEvents: number[] = [PtraceEvent.FORK, PtraceEvent.VFORK, PtraceEvent.CLONE];

export interface Survivors {
  running: number[];
  /** Waiting for their tracer. */
  stopped: number[];
  /** Threads in a call that may be made again if it fails with EINTR. */
  restartable: number[];
}

/** Detaches each thread at its next stop. */
class Releaser implements ChangeHandler {
  private readonly stop = new SyscallStop();
  private readonly released = new Set<number>();

  constructor(
    private readonly attached: Set<number>,
    private readonly restartable: readonly number[],
  ) {}

  hasSeveral(): boolean {
    return true;
  }

  isDone(): boolean {
    return this.attached.size === 0;
  }

  handle(tid: number, status: number): void {
    if (isStopStatus(status) && !this.detach(tid, status)) return;
    this.attached.delete(tid);
    this.released.add(tid);
  }

  private detach(tid: number, status: number): boolean {
    const event = stopEvent(status);
    const signal = stopSignal(status);
    const other = forkEvents.includes(event) || event === PtraceEvent.EXEC ? eventMessage(tid, event) : undefined;
    if (other !== undefined && event === PtraceEvent.EXEC) this.attached.delete(other);
    else if (other !== undefined && !this.released.has(other)) this.attached.add(other);
    // Being interrupted makes epoll_wait and its like fail. With this result the kernel restarts them.
    const hasReturned = signal === SYSCALL_TRAP && this.stop.read(tid) === "exit";
    if (hasReturned && this.stop.returnValue === EINTR_RESULT && this.restartable.includes(tid)) {
      setReturnValue(tid, ERESTARTNOHAND_RESULT);
    }
    return ptrace(PtraceRequest.DETACH, tid, 0, event === 0 && signal !== SYSCALL_TRAP ? signal : 0);
  }
}

/** Lets threads go on untraced. */
export async function release({ running, stopped, restartable }: Survivors, waitLoop: WaitLoop): Promise<void> {
  for (const tid of stopped) ptrace(PtraceRequest.DETACH, tid);
  const releaser = new Releaser(new Set(running.filter((tid) => ptrace(PtraceRequest.INTERRUPT, tid))), restartable);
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
