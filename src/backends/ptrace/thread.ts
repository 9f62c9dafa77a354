import { constants } from "node:os";
import { reportsChildReturn } from "../../abi/ptrace.ts";
import { returnValueAtDeath } from "../../sys/child/ptrace.ts";
import { Call, EINTR_RESULT, type CallEntry } from "./call.ts";
import { ignoresSignal } from "./contexts.ts";
import type { SideEffects } from "./side-effects.ts";
import type { CallTable } from "./call-table.ts";
import type { HitStacks } from "./hit.ts";
import type { HitSink, Totals } from "./planner.ts";
import type { Tracee } from "./tracee.ts";

/** ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND and ERESTART_RESTARTBLOCK. */
const restartResults = [-512n, -513n, -514n, -516n];
const callsWithoutReturn = ["exit", "exit_group"];
/** What a call's result is until the kernel has begun it. */
const NOT_BEGUN = BigInt(-constants.errno.ENOSYS);

export const isInterruption = (ret: bigint): boolean => ret === EINTR_RESULT || restartResults.includes(ret);

export interface TraceState {
  table: CallTable;
  counter: HitSink;
  totals: Totals | undefined;
  sideEffects: SideEffects;
  stacks: HitStacks | undefined;
}

/**
 * Turns the stops of one thread into the hits that the kernel's tracepoints would see if it were not traced.
 *
 * A traced thread is woken even by signals that it ignores, SIGCHLD above all, and the kernel then restarts its call.
 * So an interrupted call's exit is held back: it counts once a signal with some effect has arrived, and otherwise the
 * restart is taken as the same call.
 */
export class Thread {
  /** Between an entry and its exit. */
  call: Call | undefined;
  /** The thread is past its last call. */
  exiting = false;
  isJobStopped = false;
  private interrupted: Call | undefined;
  /** The call that has just failed with EINTR, for a signal that is yet to be seen. */
  private failed: Call | undefined;
  /** After an exec or a stop by job control, the next end of a call is needed. */
  private awaitsStop = false;

  constructor(
    readonly tracee: Tracee,
    private readonly state: TraceState,
    /** The call that made this thread, until `born` has counted its return. */
    private parentCall?: Call,
  ) {}

  /** Under a seccomp filter: whether the next entry or exit has to be seen, whatever the call. */
  get isMidCall(): boolean {
    return this.call !== undefined || this.interrupted !== undefined || this.awaitsStop;
  }

  /** With `maySkipExit`, the thread stops again only if that is needed. */
  entered(entry: CallEntry, maySkipExit: boolean): void {
    const { interrupted, tracee } = this;
    const { syscall } = entry;
    this.failed = undefined;
    if (interrupted && (syscall === interrupted.syscall || syscall.name === "restart_syscall")) {
      this.call = interrupted;
      this.interrupted = undefined;
      tracee.entered(interrupted);
      return;
    }
    this.passed();
    const call = (this.call = new Call(tracee.tid, entry, tracee.known));
    for (const plan of syscall.entry) this.state.counter.count(plan, call);
    // A signal may wake one thread and be taken by another. Only the exit then shows that the call is to be restarted.
    const needsExit = tracee.entered(call) || syscall.seen !== "entry" || tracee.process.threads > 1;
    if (maySkipExit && !needsExit) this.call = undefined;
  }

  /** The thread has gone on to another call. */
  passed(): void {
    this.settle();
    this.awaitsStop = false;
  }

  returned(ret: bigint | null): void {
    const { call } = this;
    this.call = undefined;
    this.awaitsStop = false;
    if (!call) return;
    call.returns(ret);
    if (this.state.stacks && call.hasMappedCode) this.state.stacks.forgetMappings();
    if (ret !== null && ret < 0n && restartResults.includes(ret)) {
      if (call.syscall.exit.length > 0) call.keepStacks();
      this.interrupted = call;
      return;
    }
    if (ret === EINTR_RESULT && call.isRestartable) this.failed = call;
    this.state.sideEffects.afterReturn(call);
    this.countExit(call);
  }

  /** Whether a call may have been interrupted without a stop at its exit. */
  get mayHaveMissedExit(): boolean {
    return !this.isMidCall && !this.failed;
  }

  /** For a call whose exit had no stop, and which the registers show to have been interrupted. */
  wasInterrupted(entry: CallEntry, ret: bigint): void {
    const { syscall } = entry;
    if (syscall.seen !== "entry" || (ret === EINTR_RESULT && syscall.entry.length === 0)) return;
    this.call = new Call(this.tracee.tid, entry, this.tracee.known);
    this.returned(ret);
  }

  /** The call that made this thread returns in it too, before it first stops. */
  born(): void {
    if (this.parentCall && reportsChildReturn)
      this.countExit(this.parentCall.inChild(this.tracee.tid, this.tracee.known));
    this.parentCall = undefined;
  }

  signalled(signal: number): void {
    if (!this.interrupted && !this.failed) return;
    if (!ignoresSignal(this.tracee.tid, signal)) this.settle();
    else if (this.failed) this.state.sideEffects.needlessEintr(this.failed);
  }

  /** The call that the stop has interrupted counts again when it is restarted. */
  jobStopped(): void {
    this.settle();
    this.awaitsStop = true;
  }

  /** A thread that execs takes over the id of its process. */
  executed(tid: number): void {
    this.tracee.tid = tid;
    if (this.call) this.call.tid = tid;
    this.tracee.executed();
    this.awaitsStop = true;
  }

  /** A call that is cut short by a fatal signal returns, but makes no stop. */
  dying({ isStopped }: { isStopped: boolean }): void {
    const { call, tracee } = this;
    this.exiting = true;
    if (call && !callsWithoutReturn.includes(call.syscall.name)) {
      this.returned(isStopped ? returnValueAtDeath(tracee.tid) : null);
      // Killed while it was stopped at the entry, the thread has not made the call.
      if (call.ret === NOT_BEGUN && call.syscall.isTallied)
        for (const plan of call.syscall.entry) this.state.totals?.add(plan, -1n);
    }
    this.call = undefined;
    this.settle();
    tracee.dying({ isStopped });
  }

  /** Something with a real effect has happened, so the interrupted call did return. */
  private settle(): void {
    if (this.interrupted) this.countExit(this.interrupted);
    this.interrupted = this.failed = undefined;
  }

  private countExit(call: Call): void {
    for (const plan of call.syscall.exit) this.state.counter.count(plan, call);
  }
}
