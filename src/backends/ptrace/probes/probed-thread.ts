/** Serves one thread's breakpoints, and hides the stubs from its signal handlers. */
import type { Stub } from "../../../abi/x86-patches.ts";
import { holds } from "../../../symbols/code/outline.ts";
import { faultSignals, raiseAgain, stepWhile } from "../../../sys/child/errand.ts";
import { SIGTRAP } from "../../../sys/child/ptrace.ts";
import { Registers, SignalInfo } from "../../../sys/child/registers.ts";
import type { Call } from "../call.ts";
import type { HitPlace } from "../hit.ts";
import type { HitSink } from "../planner.ts";
import type { SideEffects } from "../side-effects.ts";
import type { Patches, Tracee } from "../tracee.ts";
import type { Hook } from "./file-probes.ts";
import type { ProbeLoader } from "./loader.ts";
import { OpenCalls, returnAddressOf, type Ended } from "./open-calls.ts";
import { PlacedProbes, type Breakpoint } from "./placed.ts";
import { ProbeHit } from "./probe-hit.ts";
import { watchReturnTo } from "./return-watch.ts";
import { PAST_BREAKPOINT, stepOver } from "./step-over.ts";
import { returnsFromHandler, TrapSignal } from "./trap-signal.ts";

/** The si_code of a breakpoint's signal. */
const BREAKPOINT_CODE = process.arch === "x64" ? 0x80 : 1;
const MAX_FAULTS = 64;

interface Run {
  loader: ProbeLoader;
  counter: HitSink;
  sideEffects: SideEffects;
}

export class ProbedThread implements Patches {
  private isNewProgram = false;
  /** By the stack pointer, the probed instruction that has faulted. Its hit has counted, and must not when it is retried. */
  private readonly faults = new Map<number, number>();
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
    if (memory.isClosed && call.syscall.name === "prctl" && this.shared.placed.remove(tid, { jumps: false }) > 0)
      this.run.sideEffects.notDumpable(tid);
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
    const entry = this.shared.placed.entryAfter(registers.pc);
    if (stub) this.leaveStub(registers, stub, signal);
    if (entry !== undefined) registers.moveTo(entry);
    return this.toHandler(signal);
  }

  dying(): void {}

  remove(tid: number): void {
    this.shared.placed.remove(tid, { jumps: true });
  }

  undoTrap(tid: number): boolean {
    return this.backToBreakpoint(new Registers(tid)) !== undefined;
  }

  private toHandler(signal: number): number {
    this.trap.deliver(signal);
    return signal;
  }

  /** At a SIGTRAP: if it is a breakpoint's, undoes all that the kernel has done for it. */
  private backToBreakpoint(registers: Registers): Breakpoint | undefined {
    const { tid } = registers;
    const breakpoint = this.shared.placed.breakpointAt(registers.pc - PAST_BREAKPOINT);
    const isOwn = breakpoint && new SignalInfo(tid).code === BREAKPOINT_CODE;
    // A blocked SIGTRAP that was waiting takes the place of the breakpoint's.
    if (!breakpoint || !(isOwn || this.trap.isBlocked)) return undefined;
    registers.moveTo(registers.pc - PAST_BREAKPOINT);
    if (!this.trap.repair(registers, !this.tracee.memory.isSandboxed)) this.run.sideEffects.lostTrapHandler(tid);
    if (!isOwn) raiseAgain(tid, SIGTRAP);
    return breakpoint;
  }

  /** Gives the signal that the instruction under it has raised, or 0. */
  private atBreakpoint(registers: Registers, breakpoint: Breakpoint): number {
    const { pc, sp } = registers;
    if (this.retrying !== sp) this.count(registers, breakpoint);
    this.retrying = undefined;
    if (breakpoint.stub !== undefined) {
      registers.moveTo(breakpoint.stub);
      return 0;
    }
    const signal = stepOver(registers, breakpoint.original, breakpoint.stepRoom);
    if (signal !== 0) this.noteFault(sp, pc);
    return signal;
  }

  private count(registers: Registers, { probe, stepRoom: { bits } }: Breakpoint): void {
    const { tracee, run } = this;
    const { placed, calls } = this.shared;
    const { tid, pc } = registers;
    const hitOf = ({ site }: Hook, place: HitPlace): ProbeHit =>
      new ProbeHit(registers, site, tracee.known, place, bits);
    const count = ({ hook, start }: Ended, place: HitPlace): void => {
      const hit = hitOf(hook, place);
      hit.start = start;
      for (const plan of hook.plans) run.counter.count(plan, hit);
    };
    for (const address of placed.planted.get(pc)?.watches ?? []) {
      const ended = calls.take(registers, address, bits);
      if (address === pc) for (const call of ended) count(call, "left");
    }
    const { bias = 0, site } = probe ?? {};
    for (const hook of site?.hooks ?? []) {
      const { exit, shortName } = hook.site;
      if (hook.isEntry) {
        const hit = hitOf(hook, "inside");
        calls.begin(registers, hook, bias, { time: hit.time, values: hit.keptArguments() });
      } else if (!exit) {
        count({ hook, start: null }, "inside");
      } else {
        const ended = calls.pass(registers, hook, bias, bits);
        if (ended) count(ended, "leaving");
        if (exit.role === "swap" && !watchReturnTo(tid, returnAddressOf(registers, bits), placed))
          run.sideEffects.unseenReturn(tid, shortName);
      }
    }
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
      return this.noteFault(registers.sp, point.origin);
    }
    stepWhile(registers.tid, (pc) => holds(stub, pc));
    info.write();
  }

  private noteFault(sp: number, address: number): void {
    if (this.faults.size >= MAX_FAULTS) this.faults.clear();
    this.faults.set(sp, address);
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
