/**
 * A breakpoint raises SIGTRAP. If a thread has that blocked or ignored, the kernel unblocks it and takes its handler
 * away. So what the command has asked for is followed here, to be put back.
 */
import { fillCode } from "../../../sys/child/code-memory.ts";
import { injector } from "../../../sys/child/errand.ts";
import { eventMessage, PtraceEvent, readMemory, SIGTRAP } from "../../../sys/child/ptrace.ts";
import { setSignalMask, signalBit, signalMaskOf, type Registers } from "../../../sys/child/registers.ts";
import { readProc, statusBit } from "../../../sys/proc.ts";
import { fatalSignal } from "../../../workload/end.ts";
import type { Call } from "../call.ts";

export const returnsFromHandler = ["rt_sigreturn", "sigreturn"];
const changesMask = ["rt_sigprocmask", "sigprocmask", ...returnsFromHandler];
export const signalCalls = ["rt_sigaction", ...changesMask];

const TRAP_BIT = signalBit(SIGTRAP);
const SIG_IGN = 1n;
const SA_NODEFER = 0x40000000;
const SA_RESETHAND = 0x80000000;
const MASK_BYTES = 8;
/** Past what a function may use below its stack pointer. */
const BELOW_STACK = 256;

/** What a signal is set to do, if not its default. */
interface Action {
  isIgnored: boolean;
  flags: number;
  blocksTrap: boolean;
  /** The struct that set it, and the instruction of that call. Undefined in a 32-bit program. */
  again?: { bytes: Buffer; site: number };
}

/** The kernel's struct sigaction has three words, and then a mask. Null for the default. */
function actionOf(call: Call): Action | null | undefined {
  const word = call.syscall.abi === "compat" ? 4 : 8;
  const bytes = call.bytesAt("user", call.register(1), 3 * word + MASK_BYTES);
  if (bytes.length < 3 * word + MASK_BYTES) return undefined;
  const handler = BigInt.asUintN(8 * word, bytes.readBigUInt64LE());
  if (handler === 0n) return null;
  const site = call.entry.returnAddress - (process.arch === "x64" ? 2 : 4);
  const [flags, blocksTrap] = [bytes.readUInt32LE(word), (bytes.readBigUInt64LE(3 * word) & TRAP_BIT) !== 0n];
  return { isIgnored: handler === SIG_IGN, flags, blocksTrap, again: word === 8 ? { bytes, site } : undefined };
}

/** Of one thread. */
export class TrapSignal {
  isBlocked = false;
  /** The threads of a process share these. */
  private actions = new Map<number, Action>();
  private requested: Action | null | undefined;

  child(isThread: boolean): TrapSignal {
    const { isBlocked, actions } = this;
    return Object.assign(new TrapSignal(), { isBlocked, actions: isThread ? actions : new Map(actions) });
  }

  /** The kernel may have forgotten it, so the tracer discards the signal instead, and answers when it is asked. */
  get isIgnored(): boolean {
    return this.actions.get(SIGTRAP)?.isIgnored ?? false;
  }

  executed(tid: number): void {
    const isIgnored = this.isIgnored || statusBit(readProc(`${tid}/status`), "SigIgn", SIGTRAP - 1);
    this.actions = new Map(isIgnored ? [[SIGTRAP, { isIgnored, flags: 0, blocksTrap: false }]] : []);
    this.readMask(tid);
  }

  /** The old action may be written where the new one was. */
  entered(call: Call): void {
    this.requested = call.syscall.name === "rt_sigaction" && call.register(1) !== 0n ? actionOf(call) : undefined;
  }

  returned(call: Call): void {
    const signal = Number(BigInt.asUintN(32, call.register(0)));
    const asksForTrap = call.syscall.name === "rt_sigaction" && signal === SIGTRAP && call.register(2) !== 0n;
    if (asksForTrap && call.ret === 0n && this.isIgnored)
      fillCode(call.tid, Number(call.register(2)), Buffer.of(Number(SIG_IGN)));
    if (changesMask.includes(call.syscall.name)) this.readMask(call.tid);
    else if (call.ret === 0n && this.requested) this.actions.set(signal, this.requested);
    else if (call.ret === 0n && this.requested === null) this.actions.delete(signal);
  }

  /** The thread is about to get that signal. */
  deliver(tid: number, signal: number): void {
    const action = this.actions.get(signal);
    if (!action || action.isIgnored) return;
    // Only /proc shows the mask that a call such as sigsuspend has put in place for the time being.
    this.isBlocked = statusBit(readProc(`${tid}/status`), "SigBlk", SIGTRAP - 1);
    this.isBlocked ||= action.blocksTrap || (signal === SIGTRAP && !(action.flags & SA_NODEFER));
    if (action.flags & SA_RESETHAND) this.actions.delete(signal);
  }

  /** At the thread's last stop: whether it got SIGTRAP just when another thread's breakpoint had taken the handler away. */
  diedWithoutHandler(tid: number): boolean {
    const isHandled = this.actions.has(SIGTRAP) && !this.isIgnored;
    return isHandled && fatalSignal(eventMessage(tid, PtraceEvent.EXIT) ?? 0) === SIGTRAP;
  }

  /** After a breakpoint. False if a handler is lost. */
  repair({ tid, sp }: Registers, mayInject: boolean): boolean {
    if (!this.isBlocked) return true;
    setSignalMask(tid, signalMaskOf(tid) | TRAP_BIT);
    const action = this.actions.get(SIGTRAP);
    if (!action || action.isIgnored) return true;
    if (!action.again || !mayInject) return false;
    const { bytes, site } = action.again;
    const address = sp - BELOW_STACK;
    const own = readMemory(tid, BigInt(address), bytes.length);
    const isSet =
      fillCode(tid, address, bytes) && injector(tid, site)("rt_sigaction", SIGTRAP, address, 0, MASK_BYTES) === 0;
    fillCode(tid, address, own);
    return isSet;
  }

  private readMask(tid: number): void {
    this.isBlocked = (signalMaskOf(tid) & TRAP_BIT) !== 0n;
  }
}
