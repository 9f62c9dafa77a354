import { readSync } from "node:fs";
import type { IoctlRequest } from "../../../../abi/ioctl.ts";
import { Descriptor } from "../../../../sys/descriptor.ts";
import { call } from "../../../../sys/ffi.ts";
import { ioctl } from "../../../../sys/portable.ts";

const F_SETFD = 2;
const FD_CLOEXEC = 1;

/** One of the tracer's objects: its control file, a session, group, channel, counter, event or stream. */
export interface Handle {
  readonly fd: number;
  /** Throws a SystemError. */
  send(request: IoctlRequest, argument?: Uint8Array): void;
  /** Sends a request whose answer is a new object. */
  open(request: IoctlRequest, argument?: Uint8Array): Handle;
  close(): void;
}

export class KernelHandle extends Descriptor implements Handle {
  send(request: IoctlRequest, argument?: Uint8Array): void {
    ioctl(this.fd, request.number, argument);
  }

  open(request: IoctlRequest, argument?: Uint8Array): Handle {
    const handle = new KernelHandle(ioctl(this.fd, request.number, argument));
    // The tracer leaves this flag off, and a child that inherited the descriptor would keep its probes attached.
    call("fcntl", handle.fd, F_SETFD, FD_CLOEXEC);
    return handle;
  }
}

/** The text of a list that a request opens. Its reads are short, so only an empty one marks the end. */
export function readList(parent: Handle, request: IoctlRequest): string {
  const list = parent.open(request);
  try {
    const chunk = Buffer.alloc(65536);
    let text = "";
    for (let size; (size = readSync(list.fd, chunk)) > 0;) text += chunk.toString("latin1", 0, size);
    return text;
  } finally {
    list.close();
  }
}
