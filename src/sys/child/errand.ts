/** Makes a stopped thread do something for hitctl, while the stops of all others wait. */
import { constants } from "node:os";
import { x64Arguments } from "../../abi/ptrace.ts";
import { SYSCALL } from "../../abi/x86-patches.ts";
import { unlessErrno } from "../../common/errors.ts";
import { syscall } from "../ffi.ts";
import { isStopStatus } from "../process.ts";
import { editCode, writeCode } from "./code-memory.ts";
import { PtraceEvent, PtraceRequest, SIGTRAP, stopEvent, stopSignal, SYSCALL_TRAP } from "./ptrace.ts";
import {
  ptraceStopped,
  Registers,
  setSignalMask,
  signalBit,
  SignalInfo,
  signalMaskOf,
  ThreadGone,
} from "./registers.ts";
import { ThreadWaiter } from "./thread-waiter.ts";

const { SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL } = constants.signals;

/** What an instruction can raise. */
export const faultSignals = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP];

/** The sixth argument of every call that hitctl makes in a command's name, by which another observer can tell it. */
const INJECTED = 0x686974000;
const TRAP_TRACE = 2;

const isX64 = process.arch === "x64";
const convention = isX64
  ? { number: "rax", result: "rax", args: x64Arguments }
  : { number: "x8", result: "x0", args: ["x0", "x1", "x2", "x3", "x4", "x5"] };
/** Their numbers on x86-64 and arm64. */
const injectedCalls = { mmap: [9, 222], rt_sigaction: [13, 134], mremap: [25, 216], shmat: [30, 196] } as const;

let waiter: ThreadWaiter | undefined;

/**
 * Runs `action` while the thread blocks the signals of `blocked`, so that no handler runs meanwhile. Each `go` resumes
 * the thread with a request, such as SINGLESTEP, waits for its next stop, and gives the signal of that stop.
 */
function errand<T>(tid: number, blocked: (own: bigint) => bigint, action: (go: (request: number) => number) => T): T {
  const mask = signalMaskOf(tid);
  let wasJobStopped = false;
  setSignalMask(tid, blocked(mask));
  const result = action((request) => {
    for (let signal = 0; ;) {
      ptraceStopped(request, tid, 0, signal);
      const status = (waiter ??= new ThreadWaiter()).nextOf(tid);
      if (status === undefined || !isStopStatus(status)) throw new ThreadGone(status);
      const event = stopEvent(status);
      if (event === PtraceEvent.EXIT || event === PtraceEvent.EXEC) throw new ThreadGone(status);
      if (event === 0 && stopSignal(status) !== SIGSTOP) return stopSignal(status);
      wasJobStopped ||= event === PtraceEvent.STOP;
      signal = event === 0 ? SIGSTOP : 0;
    }
  });
  setSignalMask(tid, mask);
  // The thread stops once more, and shows then whether job control still holds it.
  if (wasJobStopped) ptraceStopped(PtraceRequest.INTERRUPT, tid);
  return result;
}

/** Makes a system call, and gives its result. */
export type Inject = (name: keyof typeof injectedCalls, ...args: number[]) => number;

/**
 * For a 64-bit thread that is not in a call, and has no signal to be given. `site` is the address of a system call's
 * instruction. On x86-64 a process of one thread needs none, as one can be written where the thread stands.
 */
export const injector =
  (tid: number, site: number | undefined): Inject =>
  (name, ...args) => {
    const [saved, registers] = [new Registers(tid), new Registers(tid)];
    const own = Buffer.from(SYSCALL);
    const borrow = (bytes: Buffer): void => void (bytes.copy(own), bytes.set(SYSCALL));
    if (site === undefined && !editCode(tid, saved.pc, own.length, borrow)) return -constants.errno.EPERM;
    registers.pc = site ?? saved.pc;
    registers.set(convention.number, injectedCalls[name][isX64 ? 0 : 1]);
    convention.args.forEach((register, i) => registers.set(register, i === 5 ? INJECTED : (args[i] ?? 0)));
    registers.write();
    const isMade = errand(
      tid,
      () => -1n,
      (go) => go(PtraceRequest.SYSCALL) === SYSCALL_TRAP && go(PtraceRequest.SYSCALL) === SYSCALL_TRAP,
    );
    const result = isMade ? Number(new Registers(tid).get(convention.result)) : -constants.errno.EPERM;
    saved.write();
    if (site === undefined) writeCode(tid, saved.pc, own);
    return result;
  };

/**
 * Runs a thread, an instruction at a time, until it is outside some code that makes no system call. It is then stopped
 * for a signal, which is 0 unless an instruction has raised one.
 */
export function stepWhile(tid: number, isInside: (pc: number) => boolean): { registers: Registers; signal: number } {
  const faults = faultSignals.reduce((mask, signal) => mask | signalBit(signal), 0n);
  const sent: number[] = [];
  const after = errand(
    tid,
    // The kernel takes a program's handler away if it must raise a signal that is blocked.
    (own) => (own | ~faults) & ~signalBit(SIGTRAP),
    (go) => {
      for (;;) {
        const signal = go(PtraceRequest.SINGLESTEP);
        const [registers, { code }] = [new Registers(tid), new SignalInfo(tid)];
        if (code <= 0) sent.push(signal);
        else if (signal !== SIGTRAP || code !== TRAP_TRACE) return { registers, signal };
        if (!isInside(registers.pc)) return { registers, signal: 0 };
      }
    },
  );
  for (const signal of sent) raiseAgain(tid, signal);
  return after;
}

/** For a signal that some process had sent the thread, and that came while it could not be given. */
export const raiseAgain = (tid: number, signal: number): void =>
  void unlessErrno(["ESRCH"], () => syscall("tkill", tid, signal));
