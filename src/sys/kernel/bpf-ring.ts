import { mapInfo, RINGBUF_BUSY_BIT, RINGBUF_HEADER_SIZE } from "../../abi/bpf.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import { BpfMap } from "./bpf.ts";
import { watchReadable } from "../descriptor.ts";
import { MemoryMap, pageSize } from "../memory-map.ts";

/** The kernel wants a power of two, and a page at least. */
export function ringSizeFor(bytes: number, recordSize: number): number {
  let size = pageSize();
  while (size < bytes || size <= recordSize + RINGBUF_HEADER_SIZE) size *= 2;
  return size;
}

export const createRing = (size: number): BpfMap =>
  BpfMap.create({ type: "RINGBUF", name: "ring", keySize: 0, valueSize: 0, entries: size });

/**
 * A ring buffer whose records all have one size. Its two positions only grow, so they alone say how many records were
 * ever delivered and how many are queued, however a reader ended.
 */
export class Ring {
  private readonly size: number;
  private readonly stride: number;
  private readonly consumed: BigUint64Array;
  private readonly produced: BigUint64Array;
  /** The kernel maps the ring twice in a row, so a record that wraps is still in one piece. */
  private readonly data: Buffer;
  private readonly headers: Int32Array;
  private stopWaiting: (() => void) | undefined;

  constructor(
    private readonly map: BpfMap,
    recordSize: number,
    cleanup: Cleanup,
  ) {
    const page = pageSize();
    this.size = map.info(mapInfo).max_entries;
    this.stride = RINGBUF_HEADER_SIZE + recordSize;
    const consumer = cleanup.own(new MemoryMap(map.fd, page));
    const producer = cleanup.own(new MemoryMap(map.fd, page + 2 * this.size, { offset: page, writable: false }));
    this.consumed = new BigUint64Array(consumer.memory, 0, 1);
    this.produced = new BigUint64Array(producer.memory, 0, 1);
    this.data = Buffer.from(producer.memory, page);
    this.headers = new Int32Array(producer.memory, page);
    cleanup.defer(() => this.stopWaiting?.());
  }

  counts(): { delivered: bigint; queued: bigint } {
    const consumed = Atomics.load(this.consumed, 0);
    const stride = BigInt(this.stride);
    return { delivered: consumed / stride, queued: (Atomics.load(this.produced, 0) - consumed) / stride };
  }

  /** Decodes the oldest finished records, which stay queued. */
  peek<T>(limit: number, decode: (data: Buffer, at: number) => T): T[] {
    const count = Math.min(limit, Number(this.counts().queued));
    const records: T[] = [];
    let at = Number(Atomics.load(this.consumed, 0) % BigInt(this.size));
    for (; records.length < count; at += this.stride) {
      if (Atomics.load(this.headers, at / 4) & RINGBUF_BUSY_BIT) break;
      records.push(decode(this.data, at + RINGBUF_HEADER_SIZE));
    }
    return records;
  }

  consume(count: number): void {
    Atomics.add(this.consumed, 0, BigInt(count * this.stride));
  }

  waitForRecord(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const end = (): void => {
        clearTimeout(timer);
        watch.close();
        this.stopWaiting = undefined;
        resolve();
      };
      this.stopWaiting = end;
      const timer = setTimeout(end, ms);
      const watch = watchReadable(this.map.fd, end);
    });
  }
}
