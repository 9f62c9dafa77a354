/** Serves one thread's breakpoints, and hides the stubs from its signal handlers. */
import { execCalls } from "../../../abi/ptrace.ts";
import type { Stub } from "../../../abi/x86-patches.ts";
import { holds } from "../../../symbols/code/outline.ts";
import { faultSignals, raiseAgain, stepWhile } from "../../../sys/child/errand.ts";
import { SIGTRAP } from "../../../sys/child/ptrace.ts";
import { Registers, SignalInfo, throwIfGone } from "../../../sys/child/registers.ts";
import type { Call } from "../call.ts";
import type { HitSink } from "../planner.ts";
import { closesMemory } from "../restrictions.ts";
import type { SideEffects } from "../side-effects.ts";
import type { Patches, Tracee } from "../tracee.ts";
import { countHits } from "./count-hits.ts";
import type { ProbeLoader } from "./loader.ts";
import { OpenCalls } from "./open-calls.ts";
import { PlacedProbes, type Breakpoint } from "./placed.ts";
import { PAST_BREAKPOINT, stackChangeOf, stepOver } from "./step-over.ts";
import { returnsFromHandler, TrapSignal } from "./trap-signal.ts";

/** The si_code of a breakpoint's signal. */
const BREAKPOINT_CODE = process.arch === "x64" ? 0x80 : 1;
const MAX_REMEMBERED = 64;

function remember(addresses: Map<number, number>, sp: number, address: number): void {
  if (addresses.size >= MAX_REMEMBERED) addresses.clear();
  addresses.set(sp, address);
}

interface Run {
  loader: ProbeLoader;
  counter: HitSink;
  sideEffects: SideEffects;
}

export class ProbedThread implements Patches {
  private isNewProgram = false;
  /** By the stack pointer, the probed instruction that has faulted. Its hit has counted, and must not when it is retried. */
  private readonly faults = new Map<number, number>();
  /**
   * By the stack pointer afterwards, the instructions of one byte that the thread has run. Only then can it be just
   * past a breakpoint without having met it anew.
   */
  private readonly passed = new Map<number, number>();
  /** The stack pointer of a retry that is about to meet its breakpoint. */
  private retrying: number | undefined;

  constructor(
    private readonly tracee: Tracee,
    private readonly run: Run,
    private shared = { placed: new PlacedProbes(), calls: new OpenCalls() },
    private readonly trap = new TrapSignal(),
  ) {}

  child(child: Tracee): Patches {
    const { tracee, shared } = this;
    const own = child.memory === tracee.memory ? shared : { placed: shared.placed.copy(), calls: shared.calls.copy() };
    return new ProbedThread(child, this.run, own, this.trap.child(child.process === tracee.process));
  }

  executed(): void {
    this.shared = { placed: new PlacedProbes(), calls: new OpenCalls() };
    this.faults.clear();
    this.isNewProgram = true;
  }

  entered(call: Call): boolean {
    const { tid, memory } = this.tracee;
    this.trap.entered(call);
    // Afterwards a breakpoint could be neither stepped over nor taken out.
    if (memory.isClosed && closesMemory(call) && this.shared.placed.remove(tid, { jumps: false }) > 0)
      this.run.sideEffects.notDumpable(tid);
    if (execCalls.includes(call.syscall.name)) this.checkKept();
    return false;
  }

  returned(call: Call | undefined): void {
    const { tracee, shared, run } = this;
    if (this.isNewProgram) {
      this.isNewProgram = false;
      this.trap.executed(tracee.tid);
      run.loader.afterExec(tracee, shared.placed);
    } else if (call) {
      this.trap.returned(call);
      run.loader.afterCall(tracee, shared.placed, call);
      if (this.faults.size > 0 && returnsFromHandler.includes(call.syscall.name)) this.afterHandler();
    }
  }

  stopped(signal: number): number {
    if (signal === 0) return 0;
    const registers = new Registers(this.tracee.tid);
    const breakpoint = signal === SIGTRAP ? this.backToBreakpoint(registers) : undefined;
    if (breakpoint) return this.toHandler(this.atBreakpoint(registers, breakpoint));
    if (signal === SIGTRAP && this.trap.isIgnored && new SignalInfo(registers.tid).code <= 0) return 0;
    this.faults.delete(registers.sp);
    const stub = this.shared.placed.stubAt(registers.pc);
    if (stub) this.leaveStub(registers, stub, signal);
    else this.leavePadding(registers);
    return this.toHandler(signal);
  }

  dying(): void {
    const { tracee, run } = this;
    if (this.trap.diedWithoutHandler(tracee.tid)) run.sideEffects.lostTrapHandler(tracee.tid);
    if (tracee.memory.threads === 0) this.checkKept();
  }

  leave(tid: number, isTrap: boolean): boolean {
    const registers = new Registers(tid);
    this.leavePadding(registers);
    return isTrap && this.backToBreakpoint(registers) !== undefined;
  }

  remove(tid: number): void {
    this.shared.placed.remove(tid, { jumps: true });
  }

  private checkKept(): void {
    const { tid, memory } = this.tracee;
    if (!memory.isClosed) this.run.loader.checkKept(tid, this.shared.placed);
  }

  private toHandler(signal: number): number {
    this.trap.deliver(this.tracee.tid, signal);
    return signal;
  }

  /** At a SIGTRAP: if it is a breakpoint's, undoes all that the kernel has done for it. */
  private backToBreakpoint(registers: Registers): Breakpoint | undefined {
    const { tid, sp } = registers;
    const address = registers.pc - PAST_BREAKPOINT;
    const breakpoint = this.shared.placed.breakpointAt(address);
    if (!breakpoint) return undefined;
    // A SIGTRAP that was sent to the thread takes the place of the breakpoint's, if it is waiting at that moment.
    const isOwn = new SignalInfo(tid).code === BREAKPOINT_CODE;
    if (!isOwn && this.passed.get(sp) === address) {
      if (stackChangeOf(breakpoint.original, breakpoint.stepRoom.bits) === 0) this.run.sideEffects.doubtfulHit(tid);
      return undefined;
    }
    registers.moveTo(address);
    if (!this.trap.repair(registers, !this.tracee.memory.isSandboxed)) this.run.sideEffects.lostTrapHandler(tid);
    if (!isOwn) raiseAgain(tid, SIGTRAP);
    return breakpoint;
  }

  /** Gives the signal that the instruction under it has raised, or 0. */
  private atBreakpoint(registers: Registers, breakpoint: Breakpoint): number {
    const { tracee, run } = this;
    const { pc, sp } = registers;
    const { original, stub, stepRoom } = breakpoint;
    if (this.retrying !== sp) countHits(registers, breakpoint, { ...run, ...this.shared, known: tracee.known });
    this.retrying = undefined;
    const change = stackChangeOf(original, stepRoom.bits);
    if (change !== undefined) remember(this.passed, sp + change, pc);
    if (stub !== undefined) registers.moveTo(stub);
    // The breakpoints in closed memory have been taken out since this one was met.
    if (stub !== undefined || tracee.memory.isClosed) return 0;
    const signal = stepOver(registers, original, stepRoom);
    if (signal) remember(this.faults, sp, pc);
    if (signal !== undefined) return signal;
    throwIfGone(tracee.tid);
    run.sideEffects.stuckAtBreakpoint(tracee.tid);
    return SIGTRAP;
  }

  private leavePadding(registers: Registers): void {
    const entry = this.shared.placed.entryAfter(registers.pc);
    if (entry !== undefined) registers.moveTo(entry);
  }

  /**
   * A handler must find the thread in the command's own code. The instructions that a jump has displaced have no place
   * there to return to, so they are run first. One that has faulted cannot be, and is dealt with in `afterHandler`.
   */
  private leaveStub(registers: Registers, stub: Stub, signal: number): void {
    const info = new SignalInfo(registers.tid);
    const point = stub.points.get(registers.pc);
    if (point && info.code > 0 && faultSignals.includes(signal)) {
      info.relocate(registers.pc, point.origin);
      registers.sp += point.pushed;
      registers.moveTo(point.origin);
      return remember(this.faults, registers.sp, point.origin);
    }
    stepWhile(registers.tid, (pc) => holds(stub, pc));
    info.write();
  }

  private afterHandler(): void {
    const registers = new Registers(this.tracee.tid);
    const { pc, sp } = registers;
    const isRetry = this.faults.get(sp) === pc;
    this.faults.delete(sp);
    const moved = this.shared.placed.movedTo(pc);
    if (moved && (isRetry || !moved.isFirst)) registers.moveTo(moved.address);
    else if (isRetry && this.shared.placed.breakpointAt(pc)) this.retrying = sp;
  }
}
