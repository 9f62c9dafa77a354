import { closingOnFailure } from "../../common/cleanup.ts";
import type { WorkloadBeforeExec } from "../../workload/workload.ts";
import { canWaitFor, hasTracees, isStopStatus } from "../../sys/process.ts";
import {
  eventMessage,
  ptrace,
  PtraceEvent,
  PtraceRequest,
  SIGTRAP,
  stopEvent,
  stopSignal,
  SYSCALL_TRAP,
} from "../../sys/child/ptrace.ts";
import { NewTracees, type Fork } from "./new-tracees.ts";
import type { ChangeHandler } from "./wait-loop.ts";
import { forkCalls } from "../../abi/ptrace.ts";
import type { Survivors } from "./release.ts";
import { SyscallStop } from "../../sys/child/syscall-stop.ts";
import { isInterruption, Thread, type TraceState } from "./thread.ts";
import { isInGates } from "../../abi/x86-gates.ts";
import { ThreadGone } from "../../sys/child/registers.ts";
import type { CallEntry } from "./call.ts";
import { answerGate } from "./patch/gates.ts";
import type { StopCost } from "./stop-cost.ts";
import { Tracee, type Patcher } from "./tracee.ts";

const JOB_STOP_PATIENCE_MS = 500;

export interface TracerOptions {
  patchers: readonly Patcher[];
  cost: StopCost | undefined;
  waitTree: boolean;
}

/** Follows a command's threads and descendants through their stops, and sends each on its way again. */
export class Tracer implements ChangeHandler {
  private readonly threads = new Map<number, Thread>();
  private readonly newTracees = new NewTracees();
  private readonly stop = new SyscallStop();
  /** Until the first exec the process is hitctl's own trampoline. */
  private counting = false;
  private stopsAtEveryCall = false;
  private commandEnded = false;
  private jobTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly command: WorkloadBeforeExec,
    private readonly state: TraceState,
    private readonly options: TracerOptions,
  ) {
    this.adopt(command.pid, undefined, undefined);
  }

  hasSeveral(): boolean {
    return this.threads.size > 1;
  }

  isDone(): boolean {
    const overtime = this.command.overtime();
    if (overtime === "given-up") return true;
    if (!this.commandEnded) return false;
    // The child of a thread that was killed as it forked is unknown until its first stop.
    return this.threads.size === 0 ? !hasTracees() : !this.options.waitTree && !overtime;
  }

  stopWaitingForTree(): void {
    this.options.waitTree = false;
  }

  /** The threads that could still make calls. */
  survivors(): Survivors {
    const running = [...this.threads].filter(([, thread]) => !thread.exiting).map(([tid]) => tid);
    const restartable = running.filter((tid) => this.threads.get(tid)?.call?.isRestartable);
    const tracees = new Map([...this.threads].map(([tid, { tracee }]) => [tid, tracee]));
    const suspended = running.filter((tid) => this.threads.get(tid)?.call?.awaitsChild);
    return { running, stopped: this.newTracees.heldThreads, restartable, suspended, tracees };
  }

  handle(tid: number, status: number): void {
    const thread = this.threads.get(tid);
    if (!thread) this.unannounced(tid, status);
    else if (isStopStatus(status)) this.stopped(tid, thread, status);
    else this.ended(tid, thread, status);
    for (const orphan of this.newTracees.takeOrphans()) this.adopt(orphan.tid, orphan.fork, orphan.status);
  }

  private stopped(tid: number, thread: Thread, status: number): void {
    try {
      this.atStop(tid, thread, status);
    } catch (error) {
      if (!(error instanceof ThreadGone)) throw error;
      if (error.status !== undefined) this.handle(tid, error.status);
    }
  }

  private atStop(tid: number, thread: Thread, status: number): void {
    const signal = stopSignal(status);
    const event = stopEvent(status);
    if (signal === SYSCALL_TRAP) {
      this.atCall(tid, thread, false);
    } else if (event === 0) {
      const delivered = this.atSignal(tid, thread, signal);
      if (delivered !== 0) thread.signalled(delivered);
      return this.resume(tid, thread, delivered);
    } else if (event === PtraceEvent.STOP) {
      return this.atJobStop(tid, thread, signal);
    } else if (event === PtraceEvent.SECCOMP) {
      // A thread that was resumed to stop at every call has shown this entry already.
      if (this.counting && !thread.call) this.atCall(tid, thread, true);
    } else if (event === PtraceEvent.EXEC) {
      // The command has yet to run an instruction, so on a kernel that cannot count it, it never does.
      if (!this.counting)
        closingOnFailure({ close: () => this.command.abandon() }, () => this.stop.ensureSupported(tid));
      return this.atExec(tid, thread);
    } else if (event === PtraceEvent.EXIT) {
      this.dying(thread, { isStopped: true });
    } else {
      return this.atFork(tid, thread, event);
    }
    this.resume(tid, thread);
  }

  private resume(tid: number, thread: Thread, signal = 0): void {
    ptrace(this.stopsAtEveryCall || thread.isMidCall ? PtraceRequest.SYSCALL : PtraceRequest.CONT, tid, 0, signal);
  }

  private callAtStop(): CallEntry | undefined {
    const { stop } = this;
    const { number, returnAddress } = stop;
    const syscall = this.state.table.find(stop.architecture, number);
    return syscall && { syscall, number, registers: stop.copyArguments(), returnAddress };
  }

  private atCall(tid: number, thread: Thread, isFilterStop: boolean): void {
    const side = this.stop.read(tid);
    if (side === "entry") {
      const entry = this.callAtStop();
      if (!entry) return this.state.sideEffects.unknownAbi(tid);
      if (!this.stopsAtEveryCall && isInGates(entry.returnAddress))
        return isFilterStop ? answerGate(tid) : thread.passed();
      thread.entered(entry, isFilterStop && !this.stopsAtEveryCall);
      if (thread.call && forkCalls.has(entry.syscall.name)) this.newTracees.began(thread, thread.call);
    } else if (side === "exit") {
      const { call } = thread;
      this.newTracees.finished(thread);
      const entered = call?.time ?? 0n;
      thread.returned(this.stop.returnValue);
      if (call) this.options.cost?.add(call.syscall, call.time - entered);
      thread.tracee.returned(call);
    }
  }

  /** At a signal, or with 0 at a stop for job control. Gives the signal that the thread is to get, or 0. */
  private atSignal(tid: number, thread: Thread, signal: number): number {
    if (!this.counting) return signal;
    const delivered = thread.tracee.stopped(signal);
    if (this.stopsAtEveryCall || delivered !== signal || !thread.mayHaveMissedExit) return delivered;
    const ret = this.stop.readLastCall(tid);
    const entry = ret !== undefined && isInterruption(ret) ? this.callAtStop() : undefined;
    if (entry) thread.wasInterrupted(entry, ret as bigint);
    return delivered;
  }

  /** A thread's first stop, a stop by job control (with that signal), or the end of one (with SIGTRAP). */
  private atJobStop(tid: number, thread: Thread, signal: number): void {
    thread.born();
    this.atSignal(tid, thread, 0);
    const isStopping = signal !== SIGTRAP;
    if (isStopping) {
      thread.jobStopped();
      ptrace(PtraceRequest.LISTEN, tid);
    } else {
      this.resume(tid, thread);
    }
    if (thread.isJobStopped === isStopping) return;
    thread.isJobStopped = isStopping;
    this.reportJobState();
  }

  /** hitctl may suspend itself on this news, which freezes every thread. So those that still run get time to stop. */
  private reportJobState(): void {
    clearTimeout(this.jobTimer);
    if (this.commandEnded) return;
    if (!this.threads.get(this.command.pid)?.isJobStopped) return this.command.noteStopped(false);
    if ([...this.threads.values()].every((thread) => thread.isJobStopped)) return this.command.noteStopped(true);
    this.jobTimer = setTimeout(() => this.command.noteStopped(true), JOB_STOP_PATIENCE_MS).unref();
  }

  private atExec(tid: number, leader: Thread): void {
    const formerTid = eventMessage(tid, PtraceEvent.EXEC) ?? tid;
    const thread = this.threads.get(formerTid) ?? leader;
    if (thread !== leader) {
      this.dying(leader, { isStopped: false });
      this.threads.delete(formerTid);
      this.threads.set(tid, thread);
    }
    thread.executed(tid);
    this.state.sideEffects.afterExec(tid, this.counting ? (thread.call?.execPath ?? null) : this.command.path);
    this.state.stacks?.forgetMappings();
    if (!this.counting) this.stopsAtEveryCall = !this.command.isFiltered();
    this.counting = true;
    this.resume(tid, thread);
  }

  private atFork(tid: number, parent: Thread, event: number): void {
    const child = eventMessage(tid, event);
    // Killed since, it is on its way to its last stop.
    if (child === undefined) return;
    this.newTracees.finished(parent);
    if (parent.call) parent.call.forked = true;
    const status = this.newTracees.take(child);
    if (!this.threads.has(child) && canWaitFor(child)) this.adopt(child, { parent, call: parent.call }, status);
    this.resume(tid, parent);
  }

  /** A change of a thread that no fork event has named yet, or the end of another child of hitctl. */
  private unannounced(tid: number, status: number): void {
    this.newTracees.take(tid);
    if (!isStopStatus(status)) return;
    if (stopEvent(status) === PtraceEvent.EXIT) ptrace(PtraceRequest.CONT, tid);
    else this.newTracees.hold(tid, status);
  }

  private adopt(tid: number, fork: Fork | undefined, firstStop: number | undefined): void {
    const tracee =
      fork?.parent.tracee.child(tid, fork.call?.cloneFlags ?? 0) ??
      Tracee.first(tid, { stacks: this.state.stacks }, this.options.patchers);
    const thread = new Thread(tracee, this.state, fork?.call);
    this.threads.set(tid, thread);
    if (firstStop !== undefined) this.stopped(tid, thread, firstStop);
  }

  private dying(thread: Thread, state: { isStopped: boolean }): void {
    this.newTracees.died(thread);
    thread.dying(state);
  }

  private ended(tid: number, thread: Thread, status: number): void {
    this.dying(thread, { isStopped: false });
    this.threads.delete(tid);
    if (tid !== this.command.pid || this.commandEnded) return;
    this.commandEnded = true;
    clearTimeout(this.jobTimer);
    this.command.noteEnded(status);
  }
}
