import { returnValueAtDeath } from "../../sys/child/ptrace.ts";
import { Call, EINTR_RESULT, type CallStacks } from "./call.ts";
import { ignoresSignal } from "./contexts.ts";
import type { SideEffects } from "./side-effects.ts";
import type { CallPlan, CallTable } from "./call-table.ts";
import type { SyscallStop } from "../../sys/child/syscall-stop.ts";

/** ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND and ERESTART_RESTARTBLOCK. */
const restartResults = [-512n, -513n, -514n, -516n];
const callsWithoutReturn = ["exit", "exit_group"];

export interface CallSink {
  count(plan: CallPlan, call: Call): void;
}

export interface TraceState {
  table: CallTable;
  counter: CallSink;
  sideEffects: SideEffects;
  stacks: CallStacks | undefined;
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
  private readonly process: Call["known"];
  private interrupted: Call | undefined;
  /** The call that has just failed with EINTR, for a signal that is yet to be seen. */
  private failed: Call | undefined;

  constructor(
    private tid: number,
    private readonly state: TraceState,
    /** The call that made this thread, until `born` has counted its return. */
    private parentCall?: Call,
  ) {
    this.process = { stacks: state.stacks };
  }

  /** Under a seccomp filter: whether the next entry or exit has to be seen, whatever the call. */
  get isMidCall(): boolean {
    return this.call !== undefined || this.interrupted !== undefined;
  }

  entered(stop: SyscallStop): void {
    const { interrupted, state } = this;
    const syscall = state.table.find(stop.architecture, stop.number);
    if (!syscall) return state.sideEffects.unknownAbi(this.tid);
    this.failed = undefined;
    if (interrupted && (syscall === interrupted.syscall || syscall.name === "restart_syscall")) {
      this.call = interrupted;
      this.interrupted = undefined;
      return;
    }
    this.settle();
    this.call = new Call(this.tid, syscall, stop.number, stop.copyArguments(), this.process);
    for (const plan of syscall.entry) state.counter.count(plan, this.call);
  }

  returned(ret: bigint | null): void {
    const { call } = this;
    if (!call) return;
    this.call = undefined;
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

  /** The call that made this thread returns in it too, before it first stops. */
  born(): void {
    if (this.parentCall) this.countExit(this.parentCall.inChild(this.tid, this.process));
    this.parentCall = undefined;
  }

  signalled(signal: number): void {
    if (!this.interrupted && !this.failed) return;
    if (!ignoresSignal(this.tid, signal)) this.settle();
    else if (this.failed) this.state.sideEffects.needlessEintr(this.failed);
  }

  /** Something with a real effect has happened, so the interrupted call did return. */
  settle(): void {
    if (this.interrupted) this.countExit(this.interrupted);
    this.interrupted = this.failed = undefined;
  }

  /** A thread that execs takes over the id of its process. */
  renumber(tid: number): void {
    this.tid = tid;
    if (this.call) this.call.tid = tid;
  }

  /** A call that is cut short by a fatal signal returns, but makes no stop. */
  dying({ isStopped }: { isStopped: boolean }): void {
    this.exiting = true;
    if (this.call && !callsWithoutReturn.includes(this.call.syscall.name)) {
      this.returned(isStopped ? returnValueAtDeath(this.tid) : null);
    }
    this.call = undefined;
    this.settle();
  }

  private countExit(call: Call): void {
    for (const plan of call.syscall.exit) this.state.counter.count(plan, call);
  }
}
