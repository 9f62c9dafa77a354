/** Counter memory. Programs only ever add to it; hitctl only reads, and passes on what each slot has gained. */
import { counterFileSize } from "../../../../abi/ust/structs.ts";
import { Cleanup, closingOnFailure } from "../../../../common/cleanup.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { createSealedFile } from "../../../../sys/ipc/shared-objects.ts";
import { possibleCpuCount } from "../../../../sys/kernel/cpus.ts";
import { MemoryMap } from "../../../../sys/memory-map.ts";

/** The slots that each counter or notifier has for each user. A multiple of 64, as the tracer's bitmaps need. */
export const SLOT_COUNT = 16384;
/** Never read: for tracepoints that must be given a slot, and are counted elsewhere or not at all. */
export const SCRATCH_SLOT = 0;

export type HitHandler = (hits: bigint, cpu: number) => void;

export interface Slot {
  readonly index: number;
  /** The slot's value on each CPU when it was last read. */
  readonly seen: bigint[];
  /** Slots of one owner are retired together. */
  owner: string;
  /** Without a handler, the slot's hits are discarded. */
  onHits?: HitHandler;
}

/** One user's files, one for each possible CPU. */
export class UserSlots {
  readonly files: Descriptor[] = [];
  private readonly values: BigInt64Array[] = [];
  private readonly slots: Slot[] = [];
  private readonly named = new Map<string, Slot>();
  private readonly spare: Slot[] = [];
  private readonly overflow: Slot;
  private readonly cleanup = new Cleanup();

  constructor(onOverflow: HitHandler) {
    closingOnFailure(this.cleanup, () => {
      for (let cpu = 0; cpu < possibleCpuCount(); cpu++) {
        const size = counterFileSize(SLOT_COUNT);
        const file = this.cleanup.own(createSealedFile("hitctl-ust", size));
        const { memory } = this.cleanup.own(new MemoryMap(file.fd, size, { writable: false }));
        this.files.push(file);
        this.values.push(new BigInt64Array(memory, 0, SLOT_COUNT));
      }
    });
    this.overflow = { index: SCRATCH_SLOT + 1, seen: [], owner: "overflow", onHits: onOverflow };
    this.slots.push(this.overflow);
  }

  /** The slot that all of this user's programs share for one purpose. With none left, hits count as dropped. */
  shared(owner: string, purpose: string, onHits: HitHandler): number {
    const name = `${owner}\0${purpose}`;
    const slot = this.named.get(name) ?? this.fresh();
    if (!slot) return this.overflow.index;
    this.named.set(name, Object.assign(slot, { owner, onHits }));
    return slot.index;
  }

  /** A slot for one program, which counts for nothing until it is adopted. */
  borrow(): Slot | undefined {
    return this.spare.pop() ?? this.fresh();
  }

  adopt(slot: Slot, owner: string, onHits: HitHandler): void {
    this.collectSlot(slot);
    Object.assign(slot, { owner, onHits });
  }

  giveBack(slot: Slot): void {
    this.collectSlot(slot);
    slot.onHits = undefined;
    this.spare.push(slot);
  }

  /** A forked child cannot be told to stop, so a retired slot is never used again. */
  retire(isRetired: (owner: string) => boolean): void {
    this.collect();
    for (const slot of this.slots) if (slot !== this.overflow && isRetired(slot.owner)) slot.onHits = undefined;
    for (const [name, slot] of this.named) if (!slot.onHits) this.named.delete(name);
  }

  collect(): void {
    for (const slot of this.slots) if (slot.onHits) this.collectSlot(slot);
  }

  close(): void {
    this.values.length = 0;
    this.cleanup.close();
  }

  private fresh(): Slot | undefined {
    const index = this.overflow.index + this.slots.length;
    if (index >= SLOT_COUNT) return undefined;
    const slot = { index, seen: [], owner: "" };
    this.slots.push(slot);
    return slot;
  }

  private collectSlot(slot: Slot): void {
    this.values.forEach((values, cpu) => {
      const value = Atomics.load(values, slot.index);
      const gain = BigInt.asIntN(64, value - (slot.seen[cpu] ?? 0n));
      slot.seen[cpu] = value;
      if (gain !== 0n) slot.onHits?.(gain, cpu);
    });
  }
}
