import { AttrFlag, dummyEvent, perfRequests, RingPage, USER_MODE } from "../../abi/perf-event.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { watchReadable } from "../ffi.ts";
import { MemoryMap, pageSize } from "../memory-map.ts";
import { openPerfEvent } from "./event.ts";
import { ioctl } from "../portable.ts";

/** Events that share a ring must share a clock; this one can be compared across CPUs. */
export const monotonicClock = { clockid: 1, flags: AttrFlag.use_clockid };

/** No record is longer than a path and its header. */
const LARGEST_RECORD = 4224;

/** One CPU's mapped ring. The ring belongs to an idle event on hitctl itself, so it outlives the threads that fill it. */
export class Ring {
  /** Whether the latest `take` found no room for another record. */
  wasFull = false;
  private readonly cleanup = new Cleanup();
  private readonly fd: number;
  private readonly control: BigUint64Array;
  private readonly data: Uint8Array;

  /** `size` is a power of two, and a page at least. */
  constructor(
    readonly cpu: number,
    size: number,
  ) {
    try {
      const flags = monotonicClock.flags | USER_MODE | AttrFlag.disabled | AttrFlag.watermark;
      const attributes = { ...dummyEvent, ...monotonicClock, flags, wakeup_events: size / 4 };
      this.fd = this.cleanup.own(openPerfEvent(attributes, { pid: 0, cpu })).fd;
      const page = pageSize();
      const { memory } = this.cleanup.own(new MemoryMap(this.fd, page + size));
      this.control = new BigUint64Array(memory, 0, page / 8);
      this.data = new Uint8Array(memory, page, size);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  receiveFrom(eventFd: number): void {
    ioctl(eventFd, perfRequests.SET_OUTPUT.number, this.fd);
  }

  /** Calls `onFilling` whenever another quarter has been written. */
  watch(onFilling: () => void): void {
    this.cleanup.own(watchReadable(this.fd, onFilling));
  }

  /** Copies out all whole records, and frees their room. */
  take(): Buffer {
    const head = Atomics.load(this.control, RingPage.data_head / 8);
    const tail = Atomics.load(this.control, RingPage.data_tail / 8);
    const records = Buffer.allocUnsafeSlow(Number(head - tail));
    const start = Number(tail % BigInt(this.data.length));
    const beforeWrap = this.data.subarray(start, start + records.length);
    records.set(beforeWrap);
    records.set(this.data.subarray(0, records.length - beforeWrap.length), beforeWrap.length);
    Atomics.store(this.control, RingPage.data_tail / 8, head);
    if (records.length > 0) this.wasFull = records.length + LARGEST_RECORD > this.data.length;
    return records;
  }

  close(): void {
    this.cleanup.close();
  }
}
