/** Tables for millions of entries, which objects in a Map would need ten times the memory for. */
import { HitctlError } from "../../../common/errors.ts";

const MAX_ENTRIES = 2 ** 24;

const PAGE_BITS = 14;
const PAGE_MASK = (1 << PAGE_BITS) - 1;

/** Numbers by index, 0 until they are set. It grows a page at a time, and a page is narrow until it must be wide. */
export class NumberList {
  private readonly pages: (Uint16Array | Float64Array | undefined)[] = [];

  get(index: number): number {
    return this.pages[index >>> PAGE_BITS]?.[index & PAGE_MASK] ?? 0;
  }

  add(index: number, amount: number): void {
    const page = (this.pages[index >>> PAGE_BITS] ??= new Uint16Array(1 << PAGE_BITS));
    const at = index & PAGE_MASK;
    const value = (page[at] ?? 0) + amount;
    page[at] = value;
    if (page[at] !== value) (this.pages[index >>> PAGE_BITS] = new Float64Array(page))[at] = value;
  }
}

function hashOf(words: Uint32Array, at: number, width: number): number {
  let hash = 0;
  for (let i = 0; i < width; i++) {
    hash = Math.imul(hash ^ (words[at + i] ?? 0), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash;
}

/** Numbers distinct keys from 0 up. A key is a fixed count of 32-bit words. */
export class KeyTable {
  /** Fill this in, then call `intern`. */
  readonly key: Uint32Array;
  size = 0;
  private readonly pages: Uint32Array[] = [];
  /** Open addressing: an entry's number plus 1, or 0 for a free slot. */
  private slots = new Uint32Array(1024);

  /** `noun` and `hint` word the error for too many keys. */
  constructor(
    private readonly width: number,
    private readonly limit: { noun: string; hint: string },
  ) {
    this.key = new Uint32Array(width);
  }

  word(entry: number, position: number): number {
    return this.pageOf(entry)[(entry & PAGE_MASK) * this.width + position] ?? 0;
  }

  intern(): number {
    const { key, slots, width } = this;
    const mask = slots.length - 1;
    for (let slot = hashOf(key, 0, width) & mask; ; slot = (slot + 1) & mask) {
      const entry = (slots[slot] ?? 0) - 1;
      if (entry < 0) return this.insert(slot);
      const page = this.pageOf(entry);
      const at = (entry & PAGE_MASK) * width;
      let same = 0;
      while (same < width && page[at + same] === key[same]) same++;
      if (same === width) return entry;
    }
  }

  /** Gives the hash index's memory away for reuse, a word for each entry. `intern` cannot be called afterwards. */
  surrenderIndex(): Uint32Array {
    return this.slots.subarray(0, this.size);
  }

  private pageOf(entry: number): Uint32Array {
    return (this.pages[entry >>> PAGE_BITS] ??= new Uint32Array(this.width << PAGE_BITS));
  }

  private insert(slot: number): number {
    if (this.size === MAX_ENTRIES) {
      const { noun, hint } = this.limit;
      throw new HitctlError("LIMIT_EXCEEDED", `the profile has more than ${MAX_ENTRIES} distinct ${noun}`, { hint });
    }
    const entry = this.size++;
    this.pageOf(entry).set(this.key, (entry & PAGE_MASK) * this.width);
    this.slots[slot] = entry + 1;
    if (this.size > this.slots.length * 0.6) this.grow();
    return entry;
  }

  private grow(): void {
    const slots = new Uint32Array(this.slots.length * 2);
    const mask = slots.length - 1;
    for (let entry = 0; entry < this.size; entry++) {
      let slot = hashOf(this.pageOf(entry), (entry & PAGE_MASK) * this.width, this.width) & mask;
      while (slots[slot] !== 0) slot = (slot + 1) & mask;
      slots[slot] = entry + 1;
    }
    this.slots = slots;
  }
}
