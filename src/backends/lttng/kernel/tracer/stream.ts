import type { IoctlRequest } from "../../../../abi/ioctl.ts";
import { u64 } from "../../../../abi/layout.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { ringBufferRequests } from "../../../../abi/lttng/ring-buffer.ts";
import { unlessErrno } from "../../../../common/errors.ts";
import { MemoryMap } from "../../../../sys/memory-map.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";

/** The ring buffer of one CPU, or of the metadata, of a channel with mmap output. */
export class Stream {
  private readonly answer = Buffer.alloc(u64.size);
  private readonly handle: Handle;
  private readonly map: MemoryMap;

  /** Opens the channel's next stream. Fails with ENOENT once all are open. */
  constructor(channel: Handle, cleanup: Cleanup) {
    this.handle = cleanup.own(channel.open(requests.STREAM));
    const length = Number(this.ask(ringBufferRequests.RING_BUFFER_GET_MMAP_LEN));
    this.map = cleanup.own(new MemoryMap(this.fd, length, { writable: false }));
  }

  get fd(): number {
    return this.handle.fd;
  }

  /** The metadata's stream has no CPU, and must not be asked. */
  get cpu(): number {
    return Number(this.ask(requests.RING_BUFFER_INSTANCE_ID));
  }

  /** Inside `takePacket`, and not for the metadata: the events discarded from the start to this packet's end. */
  get discarded(): bigint {
    return this.ask(requests.RING_BUFFER_GET_EVENTS_DISCARDED);
  }

  /** Lends the oldest finished CTF packet, padded to whole pages, to `use`. False if there is none. */
  takePacket(use: (packet: Buffer) => void): boolean {
    const taken = unlessErrno(["EAGAIN", "ENODATA"], () => {
      this.handle.send(ringBufferRequests.RING_BUFFER_GET_NEXT_SUBBUF);
      return true;
    });
    if (!taken) return false;
    try {
      const offset = Number(this.ask(ringBufferRequests.RING_BUFFER_GET_MMAP_READ_OFFSET));
      const size = Number(this.ask(ringBufferRequests.RING_BUFFER_GET_PADDED_SUBBUF_SIZE));
      use(Buffer.from(this.map.memory, offset, size));
    } finally {
      this.handle.send(ringBufferRequests.RING_BUFFER_PUT_NEXT_SUBBUF);
    }
    return true;
  }

  /** Finishes the current packet, even an empty one. Does nothing while the buffer is full. */
  finishPacket(): void {
    this.handle.send(ringBufferRequests.RING_BUFFER_FLUSH_EMPTY);
  }

  private ask(request: IoctlRequest): bigint {
    this.handle.send(request, this.answer);
    return u64.read(this.answer, 0);
  }
}
