/** The strings and stacks of a column. Plain strings are kept as bytes, at under half of what they take on the heap. */
import type { UnitAt } from "./text-sort.ts";
import type { Stack } from "../query/stack.ts";
import { flattened } from "../query/value.ts";

const CHUNK_BYTES = 1 << 20;
const MAX_PACKED_LENGTH = 0xffff;
/** So many texts stay on the heap in any case, which spares a short result its first chunk. */
const FEW = 1024;

/**
 * A text is known by two 32-bit numbers, which lie side by side in `handles`: where it starts, and then its chunk's
 * number, from 1, above its length. With 0 for the second, the first is its place among the texts on the heap.
 */
export class TextStore {
  private readonly objects: (string | Stack)[] = [];
  private readonly chunks: Buffer[] = [];
  private used = CHUNK_BYTES;

  add(text: string | Stack, handles: Uint32Array, at: number): void {
    if (this.objects.length >= FEW && typeof text === "string" && this.pack(text, handles, at)) return;
    handles[at] = this.objects.push(text) - 1;
    handles[at + 1] = 0;
  }

  /** Only ASCII is packed, since its bytes are its code units. */
  private pack(text: string, handles: Uint32Array, at: number): boolean {
    const { length } = text;
    if (length > MAX_PACKED_LENGTH) return false;
    if (this.used + length >= CHUNK_BYTES) {
      this.chunks.push(Buffer.allocUnsafeSlow(CHUNK_BYTES));
      this.used = 0;
    }
    const { chunks, used } = this;
    const chunk = chunks[chunks.length - 1] as Buffer;
    for (let i = 0; i < length; i++) {
      const code = text.charCodeAt(i);
      if (code > 0x7f) return false;
      chunk[used + i] = code;
    }
    handles[at] = used;
    handles[at + 1] = (chunks.length << 16) | length;
    this.used += length;
    return true;
  }

  get(handles: Uint32Array, at: number): string | Stack {
    const start = handles[at] as number;
    const packed = handles[at + 1] as number;
    if (packed === 0) return this.objects[start] as string | Stack;
    return (this.chunks[(packed >>> 16) - 1] as Buffer).toString("latin1", start, start + (packed & 0xffff));
  }

  /** The texts of rows that have two `handles` each. A stack counts as its one line of text. */
  unitsOf(handles: Uint32Array): UnitAt {
    const { chunks } = this;
    const lines = this.objects.map(flattened);
    return (row, at) => {
      const start = handles[2 * row] as number;
      const packed = handles[2 * row + 1] as number;
      if (packed !== 0)
        return at < (packed & 0xffff) ? ((chunks[(packed >>> 16) - 1] as Buffer)[start + at] as number) : -1;
      const line = lines[start] as string;
      return at < line.length ? line.charCodeAt(at) : -1;
    };
  }
}
