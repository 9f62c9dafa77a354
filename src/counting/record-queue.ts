import type { Value } from "../query/value.ts";
import { GLOBAL_CPU } from "./counter.ts";

const DEFAULT_CAPACITY = 1024 * 1024;

/** A notifier's records between its tracer and its watcher, with the account of what was delivered and what lost. */
export class RecordQueue<Record = Value[]> {
  bytes = 0;
  delivered = 0n;
  lost = 0n;
  private records: { values: Record; size: number }[] = [];
  /** The records before it have been delivered, and are cut off once they are half of all. */
  private head = 0;
  private waiter: (() => void) | undefined;

  constructor(
    private readonly onLoss: (cpu: number, hits: bigint) => void,
    /** In bytes, as the tracer sends the records. */
    readonly capacity = DEFAULT_CAPACITY,
  ) {}

  get length(): number {
    return this.records.length - this.head;
  }

  /** Whether a watcher waits for a record. */
  get isAwaited(): boolean {
    return this.waiter !== undefined;
  }

  /** Queues a record of `size` bytes if it fits, as any does into an empty queue. Otherwise it is lost, on no CPU. */
  offer(size: number, decode: () => Record): void {
    if (this.bytes > 0 && this.bytes + size > this.capacity) return this.lose(GLOBAL_CPU, 1n);
    this.records.push({ values: decode(), size });
    this.bytes += size;
    this.wake();
  }

  lose(cpu: number, hits: bigint): void {
    this.lost += hits;
    this.onLoss(cpu, hits);
  }

  peek(limit: number): Record[] {
    return this.records.slice(this.head, this.head + limit).map(({ values }) => values);
  }

  acknowledge(count: number): void {
    const taken = this.records.slice(this.head, this.head + count);
    for (const { size } of taken) this.bytes -= size;
    this.delivered += BigInt(taken.length);
    this.head += taken.length;
    if (this.head * 2 >= this.records.length) [this.records, this.head] = [this.records.slice(this.head), 0];
  }

  /** Resolves at the next record or `wake`, or after `ms`. */
  wait(ms: number): Promise<void> {
    this.wake();
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.wake(), ms);
      this.waiter = () => resolve(clearTimeout(timer));
    });
  }

  wake(): void {
    this.waiter?.();
    this.waiter = undefined;
  }
}
