import { AttrFlag, dummyEvent, perfRequests, RingPage, USER_MODE } from "../../abi/perf-event.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { watchReadable } from "../ffi.ts";
import { MemoryMap, pageSize } from "../memory-map.ts";
import { openPerfEvent } from "./event.ts";
import { ioctl } from "../portable.ts";

/** Events that share a ring must share a clock; this one can be compared across CPUs. */
export const monotonicClock = { clockid: 1, flags: AttrFlag.use_clockid };

/** No record is longer than a path and its header, but for a copy of a stack. */
const LARGEST_RECORD = 4224;

/** One CPU's mapped ring. The ring belongs to an idle event on hitctl itself, so it outlives the threads that fill it. */
export class Ring {
  /** Whether the latest reading found no room for another record. */
  wasFull = false;
  /** How much of a stack its samples copy. */
  copyBytes = 0;
  private readonly cleanup = new Cleanup();
  private readonly fd: number;
  private readonly control: BigUint64Array;
  private readonly data: Buffer;
  /** For records that go on at the ring's start. */
  private joined = Buffer.alloc(0);

  /** `size` is a power of two, and a page at least. `watch` hears of every `wakeAfter` bytes. */
  constructor(
    readonly cpu: number,
    readonly size: number,
    wakeAfter = size / 4,
  ) {
    try {
      const flags = monotonicClock.flags | USER_MODE | AttrFlag.disabled | AttrFlag.watermark;
      const attributes = { ...dummyEvent, ...monotonicClock, flags, wakeup_events: wakeAfter };
      this.fd = this.cleanup.own(openPerfEvent(attributes, { pid: 0, cpu })).fd;
      const page = pageSize();
      const { memory } = this.cleanup.own(new MemoryMap(this.fd, page + size));
      this.control = new BigUint64Array(memory, 0, page / 8);
      this.data = Buffer.from(memory, page, size);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  receiveFrom(eventFd: number): void {
    ioctl(eventFd, perfRequests.SET_OUTPUT.number, this.fd);
  }

  watch(onFilling: () => void): void {
    this.cleanup.own(watchReadable(this.fd, onFilling));
  }

  /** Shows `copy` all whole records, and then frees their room. */
  read(copy: (records: Buffer) => Buffer): Buffer {
    const head = Atomics.load(this.control, RingPage.data_head / 8);
    const tail = Atomics.load(this.control, RingPage.data_tail / 8);
    const [start, length] = [Number(tail % BigInt(this.data.length)), Number(head - tail)];
    const records = copy(
      start + length <= this.data.length ? this.data.subarray(start, start + length) : this.join(start, length),
    );
    Atomics.store(this.control, RingPage.data_tail / 8, head);
    if (length > 0) this.wasFull = length + LARGEST_RECORD + this.copyBytes > this.data.length;
    return records;
  }

  take(): Buffer {
    return this.read((records) => Buffer.from(records));
  }

  close(): void {
    this.cleanup.close();
  }

  private join(start: number, length: number): Buffer {
    if (this.joined.length < length) this.joined = Buffer.allocUnsafeSlow(Math.min(2 * length, this.data.length));
    const beforeWrap = this.data.copy(this.joined, 0, start);
    this.data.copy(this.joined, beforeWrap, 0, length - beforeWrap);
    return this.joined.subarray(0, length);
  }
}
