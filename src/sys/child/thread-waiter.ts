import { constants } from "node:os";
import { addressOf, callUnchecked, lastErrno } from "../ffi.ts";
import { readStat } from "../proc.ts";
import { WALL } from "../process.ts";
import { SystemError } from "../system-error.ts";

/** Waits for any child or traced thread. It reuses one buffer, because a tracer waits twice for every system call. */
export class ThreadWaiter {
  private readonly buffer = Buffer.alloc(4);
  private readonly address = addressOf(this.buffer);

  /** The id of the next thread that has stopped or ended; 0 if there is none, or a signal interrupted the wait. */
  next(options: number, wanted = -1): number {
    const tid = Number(callUnchecked("waitpid", "int", wanted, this.address, WALL | options));
    if (tid >= 0) return tid;
    const errno = lastErrno();
    if (errno === constants.errno.EINTR || errno === constants.errno.ECHILD) return 0;
    throw new SystemError("waitpid", errno);
  }

  /** The next wait status of one thread. Undefined if it is dead, and that is not told until its other threads are. */
  nextOf(tid: number): number | undefined {
    while (this.next(0, tid) === 0) if ((readStat(`${tid}/task/${tid}`)?.state ?? "Z") === "Z") return undefined;
    return this.status;
  }

  /** The wait status of the thread that `next` returned last. */
  get status(): number {
    return this.buffer.readInt32LE();
  }
}
