import { readSync } from "node:fs";
import { notificationParser, ProtocolError, type Notification, type Parser } from "../../../../abi/ust/messages.ts";
import type { Protocol } from "../../../../abi/ust/structs.ts";
import { unlessErrno } from "../../../../common/errors.ts";
import { watchReadable, type Descriptor } from "../../../../sys/descriptor.ts";
import { createLoopPipe } from "../../../../sys/ipc/shared-objects.ts";

/** The largest pipe that a user without privilege may ask for. */
const MAX_PIPE_BYTES = 1 << 20;

let scratch: Buffer | undefined;

/** The pipe on which one user's programs of one protocol send a notifier's records. */
export class NotificationPipe {
  readonly descriptor: Descriptor;
  readonly capacity: number;
  private readonly parse: Parser<Notification>;
  private partial = Buffer.alloc(0);
  private watch: { close(): void } | undefined;

  constructor(protocol: Protocol, capacity: number) {
    this.capacity = Math.min(capacity, MAX_PIPE_BYTES);
    this.descriptor = createLoopPipe(this.capacity);
    this.parse = notificationParser(protocol);
  }

  /** Passes on every record in the pipe. Damaged data throws a ProtocolError, and what follows it is discarded. */
  drain(onRecord: (record: Notification, size: number) => void): void {
    const buffer = (scratch ??= Buffer.allocUnsafeSlow(MAX_PIPE_BYTES));
    const size = unlessErrno(["EAGAIN"], () => readSync(this.descriptor.fd, buffer)) ?? 0;
    let input = Buffer.concat([this.partial, buffer.subarray(0, size)]);
    this.partial = Buffer.alloc(0);
    for (let parsed; (parsed = this.parse(input)); input = input.subarray(parsed.size)) {
      onRecord(parsed.message, parsed.size);
    }
    if (size === buffer.length) this.partial = input;
    else if (input.length > 0) throw new ProtocolError("it wrote part of a record");
  }

  /** With no callback, records stay in the pipe until it is full. */
  whenReadable(onReady: (() => void) | undefined): void {
    if (onReady) {
      this.watch ??= watchReadable(this.descriptor.fd, onReady);
      return;
    }
    this.watch?.close();
    this.watch = undefined;
  }

  close(): void {
    this.whenReadable(undefined);
    this.descriptor.close();
  }
}
