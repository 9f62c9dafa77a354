/** Adds memory to a command: for stubs, and for the counters that it shares with hitctl. */
import { alignUp } from "../../../abi/layout.ts";
import { MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ } from "../../../abi/linux.ts";
import { errnoOf } from "../../../common/errors.ts";
import type { Inject } from "../../../sys/child/errand.ts";
import { SharedSegment } from "../../../sys/ipc/shared-segment.ts";
import { namespaceOf, type MemoryMapping } from "../../../sys/proc.ts";

/** Only x86-64 is patched. */
export const PAGE = 4096;
/** A jump reaches 2 GiB, which leaves a quarter of that for the size of a file. */
export const REACH = 1.5 * 2 ** 30;
const LOWEST_ADDRESS = 1 << 16;
/** A cache line, so that threads in different functions do not slow each other down. */
const COUNTER_BYTES = 64;

/** The free place that is closest to `near`. It is at the top of its gap, since a heap may grow from the bottom. */
export function roomNear(mappings: readonly MemoryMapping[], near: number, size: number): number | undefined {
  const places = mappings.flatMap(({ start, path }, i) => {
    const place = Math.min(Number(start), alignUp(near + REACH - PAGE, PAGE)) - size;
    const isFree = place >= Number(mappings[i - 1]?.end ?? LOWEST_ADDRESS) && path !== "[stack]";
    return isFree && near - place < REACH ? place : [];
  });
  return places.sort((a, b) => Math.abs(a - near) - Math.abs(b - near))[0];
}

export const mapCode = (inject: Inject, address: number, size: number): boolean =>
  inject("mmap", address, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1) ===
  address;

export class SharedCounters {
  private readonly words: BigInt64Array;

  private constructor(private readonly segment: SharedSegment) {
    this.words = new BigInt64Array(segment.memory);
  }

  /** Undefined where the system has no shared memory to give. */
  static create(count: number, owner: number | undefined): SharedCounters | undefined {
    try {
      return new SharedCounters(new SharedSegment(alignUp(count * COUNTER_BYTES, PAGE), owner));
    } catch (error) {
      if (errnoOf(error) === undefined) throw error;
      return undefined;
    }
  }

  static offsetOf = (index: number): number => index * COUNTER_BYTES;

  get size(): number {
    return this.words.byteLength;
  }

  /** In another IPC namespace the id would be that of some other memory, or of none. */
  attach(tid: number, inject: Inject, address: number): boolean {
    return (
      namespaceOf(tid, "ipc") === namespaceOf("self", "ipc") && inject("shmat", this.segment.id, address, 0) === address
    );
  }

  read(index: number): bigint {
    return Atomics.load(this.words, SharedCounters.offsetOf(index) / 8);
  }

  takeBack(index: number): void {
    Atomics.sub(this.words, SharedCounters.offsetOf(index) / 8, 1n);
  }

  close(): void {
    this.segment.close();
  }
}
