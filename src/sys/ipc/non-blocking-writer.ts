import { fstatSync, writeSync } from "node:fs";
import { unlessErrno } from "../../common/errors.ts";
import { call, callUnchecked } from "../ffi.ts";
import { pollfd, POLLOUT, F_GETPIPE_SZ, PIPE_BUF, F_SETPIPE_SZ } from "../../abi/linux.ts";

const FIONREAD = 0x541b;
const MSG_DONTWAIT = 0x40;
const NEWLINE = 10;

/**
 * Writes lines to a descriptor without ever blocking for long, and without making it non-blocking for the other
 * processes that share it. A pipe that polls writable takes PIPE_BUF bytes at once and whole; an empty one, its size.
 */
export class NonBlockingWriter {
  private readonly request: Buffer;
  private readonly unread = Buffer.alloc(4);
  private readonly kind: "file" | "pipe" | "socket" | "other";

  constructor(private readonly fd: number) {
    const stats = fstatSync(fd);
    this.kind = stats.isFile() ? "file" : stats.isFIFO() ? "pipe" : stats.isSocket() ? "socket" : "other";
    this.request = pollfd.encode({ fd, events: POLLOUT });
  }

  /** How many bytes can be written without blocking. */
  private room(waitMs: number): number {
    const isEmptyPipe =
      this.kind === "pipe" &&
      callUnchecked("ioctl", "int", this.fd, FIONREAD, this.unread) === 0 &&
      this.unread.readInt32LE() === 0;
    if (isEmptyPipe) return call("fcntl", this.fd, F_GETPIPE_SZ, 0);
    return Number(callUnchecked("poll", "int", this.request, 1, waitMs)) > 0 ? PIPE_BUF : 0;
  }

  /** Writes some whole lines of `bytes` from `at`, or a part of a very long one. 0 if there was no room in time. */
  writeSome(bytes: Buffer, at: number, waitMs: number): number {
    if (this.kind === "file") return writeSync(this.fd, bytes, at);
    const limit = Math.min(bytes.length, at + this.room(waitMs));
    if (limit === at) return 0;
    const lineEnd = bytes.lastIndexOf(NEWLINE, limit - 1) + 1;
    const length = (lineEnd > at ? lineEnd : limit) - at;
    return unlessErrno(["EAGAIN"], () => writeSync(this.fd, bytes, at, length)) ?? 0;
  }

  /** Gets the last lines to a stalled reader, by using room that was kept back. Returns how many bytes it wrote. */
  writeLast(bytes: Buffer, waitMs: number): number {
    let at = 0;
    if (this.kind === "pipe") {
      const size = call("fcntl", this.fd, F_GETPIPE_SZ, 0);
      callUnchecked("fcntl", "int", this.fd, F_SETPIPE_SZ, size + bytes.length + PIPE_BUF);
    } else if (this.kind === "socket") {
      // A socket stops polling writable well before it is full.
      at = Math.max(0, Number(callUnchecked("send", "long", this.fd, bytes, bytes.length, MSG_DONTWAIT)));
    }
    for (let written = -1; written !== 0 && at < bytes.length; at += written) {
      written = this.writeSome(bytes, at, waitMs);
    }
    return at;
  }
}
