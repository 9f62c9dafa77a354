import { ptraceSyscallInfo, SyscallInfoOp, syscallInfoEntry, x64Arguments } from "../../abi/ptrace.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { addressOf } from "../ffi.ts";
import { ptrace, PtraceRequest } from "./ptrace.ts";
import { Registers } from "./registers.ts";

const { offsets, size } = ptraceSyscallInfo;
const FIRST_ARGUMENT = (offsets.call + syscallInfoEntry.offsets.args) / 8;

/** The latest system call stop. One buffer, read in place, because this happens twice for every call. */
export class SyscallStop {
  private readonly info = Buffer.alloc(size);
  private readonly address = addressOf(this.info);
  private readonly words = new BigInt64Array(this.info.buffer, this.info.byteOffset, size / 8);

  /** Tries the request on a thread in any stop. Without one, a kernel answers the same whether it knows the request or not. */
  ensureSupported(tid: number): void {
    if (unlessErrno(["EIO"], () => this.read(tid))) return;
    throw new HitctlError("BACKEND_UNAVAILABLE", "this kernel's ptrace lacks PTRACE_GET_SYSCALL_INFO", {
      hint: "use Linux 5.3 or later, or a kernel with that request backported",
    });
  }

  /** "gone" if the thread has been killed since it stopped. */
  read(tid: number): "entry" | "exit" | "gone" {
    if (!ptrace(PtraceRequest.GET_SYSCALL_INFO, tid, size, this.address)) return "gone";
    const op = this.info[offsets.op];
    if (op === SyscallInfoOp.NONE) return "gone";
    return op === SyscallInfoOp.EXIT ? "exit" : "entry";
  }

  /**
   * At a stop for a signal: reads the call that the thread has just left as if this were its entry, and gives its
   * result. Undefined if the thread was in none, and on arm64, which has set up any restart by then.
   */
  readLastCall(tid: number): bigint | undefined {
    if (process.arch !== "x64") return undefined;
    const registers = new Registers(tid);
    const number = registers.get("orig_rax") ?? -1n;
    if (number < 0n) return undefined;
    this.read(tid);
    this.words.set([number, ...x64Arguments.map((name) => registers.get(name) ?? 0n)], FIRST_ARGUMENT - 1);
    return registers.get("rax");
  }

  get architecture(): number {
    return this.info.readUInt32LE(offsets.arch);
  }

  get number(): number {
    return this.info.readInt32LE(offsets.call);
  }

  /** Of the instruction after the call's. */
  get returnAddress(): number {
    const at = offsets.instruction_pointer;
    return this.info.readUInt32LE(at) + this.info.readUInt32LE(at + 4) * 2 ** 32;
  }

  copyArguments(): BigInt64Array {
    return this.words.slice(FIRST_ARGUMENT, FIRST_ARGUMENT + 6);
  }

  get returnValue(): bigint {
    return this.info.readBigInt64LE(offsets.call);
  }
}
