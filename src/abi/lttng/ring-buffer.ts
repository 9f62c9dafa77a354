/** The requests that take packets out of a stream. `unsigned long` has 64 bits on every target. */
import { u64 } from "../layout.ts";
import { io } from "./requests.ts";

export const ringBufferRequests = {
  RING_BUFFER_GET_NEXT_SUBBUF: io.none(0x05),
  RING_BUFFER_PUT_NEXT_SUBBUF: io.none(0x06),
  RING_BUFFER_GET_SUBBUF_SIZE: io.read(0x07, u64),
  RING_BUFFER_GET_PADDED_SUBBUF_SIZE: io.read(0x08, u64),
  RING_BUFFER_GET_MMAP_LEN: io.read(0x0a, u64),
  RING_BUFFER_GET_MMAP_READ_OFFSET: io.read(0x0b, u64),
  RING_BUFFER_FLUSH: io.none(0x0c),
  RING_BUFFER_FLUSH_EMPTY: io.none(0x0f),
};
