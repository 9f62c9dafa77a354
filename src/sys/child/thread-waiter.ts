import { constants } from "node:os";
import { addressOf, callUnchecked, lastErrno } from "../ffi.ts";
import { WALL } from "../process.ts";
import { SystemError } from "../system-error.ts";

/** Waits for any child or traced thread. It reuses one buffer, because a tracer waits twice for every system call. */
export class ThreadWaiter {
  private readonly buffer = Buffer.alloc(4);
  private readonly address = addressOf(this.buffer);

  /** The id of the next thread that has stopped or ended; 0 if there is none, or a signal interrupted the wait. */
  next(options: number): number {
    const tid = Number(callUnchecked("waitpid", "int", -1, this.address, WALL | options));
    if (tid >= 0) return tid;
    const errno = lastErrno();
    if (errno === constants.errno.EINTR || errno === constants.errno.ECHILD) return 0;
    throw new SystemError("waitpid", errno);
  }

  /** The wait status of the thread that `next` returned last. */
  get status(): number {
    return this.buffer.readInt32LE();
  }
}
