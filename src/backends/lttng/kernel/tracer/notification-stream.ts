import { readSync } from "node:fs";
import { notification } from "../../../../abi/lttng/structs.ts";
import { unlessErrno } from "../../../../common/errors.ts";
import { watchReadable } from "../../../../sys/descriptor.ts";
import { type Handle, setNonBlocking } from "../../../../sys/kernel/lttng.ts";

/** A group's buffer: 16 pages of 4,096 bytes, fixed in the tracer. */
export const KERNEL_BUFFER_BYTES = 65536;

export interface Notification {
  token: number;
  captures: Buffer;
  size: number;
}

/** The whole records at the start of `bytes`, and what is left of the next one. */
export function splitNotifications(bytes: Buffer): { records: Notification[]; rest: Buffer } {
  const records: Notification[] = [];
  let at = 0;
  while (at + notification.size <= bytes.length) {
    const { token, capture_buf_size } = notification.decode(bytes, at);
    const size = notification.size + capture_buf_size;
    if (at + size > bytes.length) break;
    records.push({ token: Number(token), captures: bytes.subarray(at + notification.size, at + size), size });
    at += size;
  }
  return { records, rest: bytes.subarray(at) };
}

let chunk: Buffer | undefined;

export class NotificationStream {
  private rest: Buffer = Buffer.alloc(0);

  constructor(private readonly handle: Handle) {
    setNonBlocking(handle);
  }

  /** At least every record that was in the buffer when the call began. */
  take(): Notification[] {
    const into = (chunk ??= Buffer.alloc(KERNEL_BUFFER_BYTES));
    const size = unlessErrno(["EAGAIN"], () => readSync(this.handle.fd, into, 0, into.length, null)) ?? 0;
    const { records, rest } = splitNotifications(Buffer.concat([this.rest, into.subarray(0, size)]));
    this.rest = rest;
    return records;
  }

  /** A buffer that is completely full does not poll as readable, so this alone is not enough to wait on. */
  watch(onReadable: () => void): { close(): void } {
    return watchReadable(this.handle.fd, onReadable);
  }
}
