import { setTimeout as sleep } from "node:timers/promises";
import { unlessErrno } from "../../common/errors.ts";
import { isStopStatus } from "../../sys/process.ts";
import {
  eventMessage,
  ptrace,
  PtraceEvent,
  PtraceRequest,
  setReturnValue,
  SIGTRAP,
  stopEvent,
  stopSignal,
  SYSCALL_TRAP,
} from "../../sys/child/ptrace.ts";
import { ThreadGone } from "../../sys/child/registers.ts";
import { readProc, statusBit } from "../../sys/proc.ts";
import { EINTR_RESULT } from "./call.ts";
import type { Memory, Tracee } from "./tracee.ts";
import type { ChangeHandler, WaitLoop } from "./wait-loop.ts";
import { SyscallStop } from "../../sys/child/syscall-stop.ts";

/** A thread in an uninterruptible sleep cannot stop. The kernel lets it go when hitctl exits. */
const PATIENCE_MS = 1000;
/** As the status of a stop. */
const NO_SIGNAL = 0;
const ERESTARTNOHAND_RESULT = -514n;
const forkEvents: number[] = [PtraceEvent.FORK, PtraceEvent.VFORK, PtraceEvent.CLONE];

export interface Survivors {
  running: number[];
  /** Waiting for their tracer. */
  stopped: number[];
  /** Threads in a call that may be made again if it fails with EINTR. */
  restartable: number[];
  /** Threads that wait in vfork. */
  suspended: number[];
  tracees: Map<number, Tracee>;
}

/** Detaches each of the `attached` threads at its next stop. Where there are probes, it first waits for all to stop. */
class Releaser implements ChangeHandler {
  private readonly stop = new SyscallStop();
  private readonly released = new Set<number>();
  /** The status of each thread's stop. */
  private readonly held: Map<number, number>;
  private readonly restored = new Set<Memory>();
  private readonly hasProbes: boolean;

  constructor(
    private readonly attached: Set<number>,
    private readonly survivors: Survivors,
  ) {
    this.held = new Map(survivors.stopped.map((tid) => [tid, NO_SIGNAL]));
    this.hasProbes = [...survivors.tracees.values()].some(({ patches }) => patches.some(({ remove }) => remove));
  }

  hasSeveral(): boolean {
    return true;
  }

  isDone(): boolean {
    return this.attached.size === 0;
  }

  handle(tid: number, status: number): void {
    if (isStopStatus(status)) {
      this.noteEvent(tid, stopEvent(status));
      // A thread that has just met a breakpoint stops for that next, and would die of it without a tracer.
      if (this.hasProbes && stopEvent(status) === PtraceEvent.STOP && awaitsTrap(tid))
        return void ptrace(PtraceRequest.CONT, tid);
      if (this.hasProbes) this.held.set(tid, status);
      else if (!this.detach(tid, status)) return;
    }
    this.attached.delete(tid);
    this.released.add(tid);
  }

  /** Whether every thread has stopped that can do so while others are held. */
  get hasAllStopped(): boolean {
    return [...this.attached].every((tid) => this.survivors.suspended.includes(tid));
  }

  /** Gives the command its own code back, and lets all that have stopped go. */
  letGo(): void {
    for (const [tid, status] of this.held) {
      try {
        this.restore(tid, status);
      } catch (error) {
        if (!(error instanceof ThreadGone)) throw error;
      }
    }
    for (const [tid, status] of this.held) this.detach(tid, status);
    this.held.clear();
  }

  private restore(tid: number, status: number): void {
    const tracee = this.survivors.tracees.get(tid);
    if (!tracee) return;
    const isTrap = stopEvent(status) === 0 && stopSignal(status) === SIGTRAP;
    if (tracee.patches.some((patches) => patches.leave?.(tid, isTrap))) this.held.set(tid, NO_SIGNAL);
    // A child that was made during the release goes by its parent, but may have a copy of that one's memory.
    const isNew = tracee.tid !== tid;
    if (isNew || !this.restored.has(tracee.memory)) for (const patches of tracee.patches) patches.remove?.(tid);
    if (!isNew) this.restored.add(tracee.memory);
  }

  private noteEvent(tid: number, event: number): void {
    const { tracees } = this.survivors;
    const other = forkEvents.includes(event) || event === PtraceEvent.EXEC ? eventMessage(tid, event) : undefined;
    if (other === undefined) return;
    if (event === PtraceEvent.EXEC) {
      this.attached.delete(other);
      tracees.delete(tid);
      return;
    }
    const parent = tracees.get(tid);
    if (parent) tracees.set(other, parent);
    if (!this.released.has(other) && !this.survivors.stopped.includes(other)) this.attached.add(other);
  }

  private detach(tid: number, status: number): boolean {
    const signal = stopSignal(status);
    // Being interrupted makes epoll_wait and its like fail. With this result the kernel restarts them.
    const hasReturned = signal === SYSCALL_TRAP && this.stop.read(tid) === "exit";
    if (hasReturned && this.stop.returnValue === EINTR_RESULT && this.survivors.restartable.includes(tid)) {
      setReturnValue(tid, ERESTARTNOHAND_RESULT);
    }
    return ptrace(PtraceRequest.DETACH, tid, 0, stopEvent(status) === 0 && signal !== SYSCALL_TRAP ? signal : 0);
  }
}

function awaitsTrap(tid: number): boolean {
  const status = readProc(`${tid}/status`);
  return statusBit(status, "SigPnd", SIGTRAP - 1) && !statusBit(status, "SigBlk", SIGTRAP - 1);
}

/** Lets threads go on untraced. */
export async function release(survivors: Survivors, waitLoop: WaitLoop): Promise<void> {
  const attached = new Set(survivors.running.filter((tid) => ptrace(PtraceRequest.INTERRUPT, tid)));
  const releaser = new Releaser(attached, survivors);
  for (const deadline = Date.now() + PATIENCE_MS; !releaser.isDone() && Date.now() < deadline;) {
    if (waitLoop.round(releaser, false) === 0) await sleep(1);
    if (releaser.hasAllStopped) releaser.letGo();
  }
  releaser.letGo();
}

/** For threads under the seccomp filter, whose counted calls would all fail without a tracer. */
export async function terminate({ running, stopped }: Survivors, waitLoop: WaitLoop): Promise<void> {
  const all = [...running, ...stopped];
  for (const tid of all) unlessErrno(["ESRCH", "EPERM"], () => process.kill(tid, "SIGKILL"));
  await release({ running: all, stopped: [], restartable: [], suspended: [], tracees: new Map() }, waitLoop);
}
