import { ptraceSyscallInfo, SyscallInfoOp, syscallInfoEntry } from "../../abi/ptrace.ts";
import { addressOf } from "../ffi.ts";
import { ptrace, PtraceRequest } from "./ptrace.ts";

const { offsets, size } = ptraceSyscallInfo;
const FIRST_ARGUMENT = (offsets.call + syscallInfoEntry.offsets.args) / 8;

/** The latest system call stop. One buffer, read in place, because this happens twice for every call. */
export class SyscallStop {
  private readonly info = Buffer.alloc(size);
  private readonly address = addressOf(this.info);
  private readonly words = new BigInt64Array(this.info.buffer, this.info.byteOffset, size / 8);

  /** "gone" if the thread has been killed since it stopped. */
  read(tid: number): "entry" | "exit" | "gone" {
    if (!ptrace(PtraceRequest.GET_SYSCALL_INFO, tid, size, this.address)) return "gone";
    const op = this.info[offsets.op];
    if (op === SyscallInfoOp.NONE) return "gone";
    return op === SyscallInfoOp.EXIT ? "exit" : "entry";
  }

  get architecture(): number {
    return this.info.readUInt32LE(offsets.arch);
  }

  get number(): number {
    return this.info.readInt32LE(offsets.call);
  }

  copyArguments(): BigInt64Array {
    return this.words.slice(FIRST_ARGUMENT, FIRST_ARGUMENT + 6);
  }

  get returnValue(): bigint {
    return this.info.readBigInt64LE(offsets.call);
  }
}
