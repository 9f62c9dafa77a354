/** The registers and the signal state of a thread that is stopped under ptrace. */
import { iovec } from "../../abi/linux.ts";
import { registerLayouts, type RegisterLayout } from "../../abi/trace-registers.ts";
import { addressOf, type Word } from "../ffi.ts";
import { ptrace, PtraceRequest, SIGINFO_BYTES } from "./ptrace.ts";

/** The thread was killed while it was stopped. `status` is its next change, if that has been collected already. */
export class ThreadGone extends Error {
  constructor(readonly status?: number) {
    super("a traced thread has gone");
  }
}

export function ptraceStopped(request: number, tid: number, address: Word = 0, data: Word = 0): void {
  if (!ptrace(request, tid, address, data)) throw new ThreadGone();
}

/** For a failure that a thread's death would explain. */
export const throwIfGone = (tid: number): void => void signalMaskOf(tid);

const isX64 = process.arch === "x64";
const [PC, SP] = isX64 ? ["rip", "rsp"] : ["pc", "sp"];
const WORDS = 34;
const NT_PRSTATUS = 1;
const [SI_CODE, SI_ADDR] = [8, 16];

let layout: RegisterLayout | undefined;
const placeOf = (name: string): number => ((layout ??= registerLayouts[process.arch]?.())?.offsets[name] ?? NaN) / 8;

/** They go by their full-width names, in a 32-bit thread on x86-64 too. */
export class Registers {
  private readonly bytes = Buffer.alloc(WORDS * 8);
  private readonly words = new BigInt64Array(this.bytes.buffer, this.bytes.byteOffset, WORDS);

  constructor(readonly tid: number) {
    this.transfer(isX64 ? PtraceRequest.GETREGS : PtraceRequest.GETREGSET);
  }

  /** Signed. Undefined for a name that is no general register. */
  get(name: string): bigint | undefined {
    return this.words[placeOf(name)];
  }

  set(name: string, value: bigint | number): this {
    this.words[placeOf(name)] = BigInt(value);
    return this;
  }

  get pc(): number {
    return Number(this.get(PC));
  }

  set pc(address: number) {
    this.set(PC, address);
  }

  get sp(): number {
    return Number(this.get(SP));
  }

  set sp(address: number) {
    this.set(SP, address);
  }

  /** Writes all registers, for the thread to go on at that address. */
  moveTo(address: number): void {
    this.pc = address;
    this.write();
  }

  write(): void {
    this.transfer(isX64 ? PtraceRequest.SETREGS : PtraceRequest.SETREGSET);
  }

  private transfer(request: number): void {
    const { tid, bytes } = this;
    if (isX64) ptraceStopped(request, tid, 0, bytes);
    else ptraceStopped(request, tid, NT_PRSTATUS, iovec.encode({ iov_base: addressOf(bytes), iov_len: bytes.length }));
  }
}

export const signalBit = (signal: number): bigint => 1n << BigInt(signal - 1);

export function signalMaskOf(tid: number): bigint {
  const mask = Buffer.alloc(8);
  ptraceStopped(PtraceRequest.GETSIGMASK, tid, mask.length, mask);
  return mask.readBigUInt64LE();
}

export function setSignalMask(tid: number, blocked: bigint): void {
  const mask = Buffer.alloc(8);
  mask.writeBigUInt64LE(BigInt.asUintN(64, blocked));
  ptraceStopped(PtraceRequest.SETSIGMASK, tid, mask.length, mask);
}

/** The signal that a thread is about to be given. */
export class SignalInfo {
  private readonly bytes = Buffer.alloc(SIGINFO_BYTES);

  constructor(private readonly tid: number) {
    ptraceStopped(PtraceRequest.GETSIGINFO, tid, 0, this.bytes);
  }

  /** Its si_code, which is above 0 only if the kernel raised it. */
  get code(): number {
    return this.bytes.readInt32LE(SI_CODE);
  }

  /** For a fault whose instruction has run in another place. SIGFPE and SIGILL give the instruction's address. */
  relocate(from: number, to: number): void {
    if (this.bytes.readBigUInt64LE(SI_ADDR) !== BigInt(from)) return;
    this.bytes.writeBigUInt64LE(BigInt(to), SI_ADDR);
    this.write();
  }

  /** Puts it in the place of the signal for which the thread has stopped since. */
  write(): void {
    ptraceStopped(PtraceRequest.SETSIGINFO, this.tid, 0, this.bytes);
  }
}
