import { constants } from "node:os";
import { array, encodeValue } from "../../abi/layout.ts";
import { addressOf, callUnchecked, lastErrno, type Word } from "../ffi.ts";
import { SystemError } from "../system-error.ts";
import { iovec } from "../../abi/linux.ts";

export const PtraceRequest = {
  PEEKTEXT: 1,
  POKETEXT: 4,
  CONT: 7,
  SINGLESTEP: 9,
  GETREGS: 12,
  SETREGS: 13,
  DETACH: 17,
  SYSCALL: 24,
  GETEVENTMSG: 0x4201,
  GETSIGINFO: 0x4202,
  SETSIGINFO: 0x4203,
  GETREGSET: 0x4204,
  SETREGSET: 0x4205,
  SEIZE: 0x4206,
  INTERRUPT: 0x4207,
  LISTEN: 0x4208,
  GETSIGMASK: 0x420a,
  SETSIGMASK: 0x420b,
  GET_SYSCALL_INFO: 0x420e,
} as const;

export const PtraceOption = {
  TRACESYSGOOD: 0x1,
  TRACEFORK: 0x2,
  TRACEVFORK: 0x4,
  TRACECLONE: 0x8,
  TRACEEXEC: 0x10,
  TRACEEXIT: 0x40,
  TRACESECCOMP: 0x80,
  EXITKILL: 0x100000,
} as const;

export const PtraceEvent = { FORK: 1, VFORK: 2, CLONE: 3, EXEC: 4, EXIT: 6, SECCOMP: 7, STOP: 128 } as const;

export const SIGTRAP = 5;

/** The stop signal at a system call's entry or exit, under TRACESYSGOOD. */
export const SYSCALL_TRAP = 0x85;

export const stopSignal = (status: number): number => (status >> 8) & 0xff;
export const stopEvent = (status: number): number => status >> 16;

/** False if the thread is no longer stopped, which means that it was killed: its end is still to be reported. */
export function ptrace(request: number, tid: number, address: Word = 0, data: Word = 0): boolean {
  if (callUnchecked("ptrace", "long", request, tid, address, data) !== -1) return true;
  const errno = lastErrno();
  if (errno === constants.errno.ESRCH) return false;
  throw new SystemError("ptrace", errno);
}

const { GETREGS, GETREGSET, SETREGSET } = PtraceRequest;
const POKEUSER = 6;
const NT_PRSTATUS = 1;
const REGISTERS_BYTES = 272;
const X64_RAX_OFFSET = 80;
const SI_CODE_OFFSET = 8;
export const SIGINFO_BYTES = 128;

/** What the last call of a dying thread returned. Null on arm64, which has overwritten it by then. */
export function returnValueAtDeath(tid: number): bigint | null {
  const registers = Buffer.alloc(REGISTERS_BYTES);
  return process.arch === "x64" && ptrace(GETREGS, tid, 0, registers) ? registers.readBigInt64LE(X64_RAX_OFFSET) : null;
}

/** A stopped thread's general registers; none if it has been killed since. */
export function readRegisters(tid: number): DataView {
  const registers = Buffer.alloc(REGISTERS_BYTES);
  const vector = iovec.encode({ iov_base: addressOf(registers), iov_len: registers.length });
  const size = ptrace(GETREGSET, tid, NT_PRSTATUS, vector) ? Number(iovec.decode(vector).iov_len) : 0;
  return new DataView(registers.buffer, registers.byteOffset, size);
}

/** For a thread that is stopped at a system call's exit. */
export function setReturnValue(tid: number, value: bigint): void {
  if (process.arch === "x64") return void ptrace(POKEUSER, tid, X64_RAX_OFFSET, value);
  const registers = Buffer.alloc(REGISTERS_BYTES);
  const vector = iovec.encode({ iov_base: addressOf(registers), iov_len: registers.length });
  if (!ptrace(GETREGSET, tid, NT_PRSTATUS, vector)) return;
  registers.writeBigInt64LE(value);
  ptrace(SETREGSET, tid, NT_PRSTATUS, vector);
}

/**
 * The new thread's id at a fork event, or the former id of the thread at an exec event. Undefined if the thread has been
 * killed since: it may then be at its exit stop, whose message is its status.
 */
export function eventMessage(tid: number, event: number): number | undefined {
  const [message, info] = [Buffer.alloc(8), Buffer.alloc(SIGINFO_BYTES)];
  const isStopped =
    ptrace(PtraceRequest.GETEVENTMSG, tid, 0, message) && ptrace(PtraceRequest.GETSIGINFO, tid, 0, info);
  return isStopped && info.readInt32LE(SI_CODE_OFFSET) >> 8 === event ? message.readInt32LE() : undefined;
}

const SMALLEST_PAGE = 4096n;

/** Up to `size` bytes of a thread's memory: fewer where the mapping ends, and none if it may not be read. */
export function readMemory(tid: number, address: bigint, size: number): Buffer {
  const bytes = Buffer.alloc(size);
  // A read is only promised to stop short between two pieces.
  const first = Math.min(size, Number(SMALLEST_PAGE - (address % SMALLEST_PAGE)));
  const rest = { iov_base: BigInt.asUintN(64, address + BigInt(first)), iov_len: size - first };
  const remote = encodeValue(array(iovec, 2), [{ iov_base: address, iov_len: first }, rest]);
  const local = iovec.encode({ iov_base: addressOf(bytes), iov_len: size });
  return bytes.subarray(0, Math.max(0, Number(callUnchecked("process_vm_readv", "long", tid, local, 1, remote, 2, 0))));
}
