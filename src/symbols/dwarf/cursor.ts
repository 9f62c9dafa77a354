import type { ElfFile } from "../elf.ts";

/** Reads one table from front to back. Numbers are exact below 2^53, and whatever is out of bounds throws BAD_BINARY. */
export class Cursor {
  constructor(
    private readonly elf: ElfFile,
    /** What errors call the table. */
    private readonly table: string,
    readonly data: Buffer,
    public at = 0,
  ) {}

  /** Another cursor on the same table. */
  from(at: number): Cursor {
    return new Cursor(this.elf, this.table, this.data, at);
  }

  damaged(fault: string): Error {
    return this.elf.damaged(`its ${this.table} ${fault}`);
  }

  byte(): number {
    const value = this.data[this.at++];
    if (value === undefined) throw this.damaged("is cut short");
    return value;
  }

  unsigned(size: number): number {
    let value = 0;
    for (let weight = 1; size > 0; size--, weight *= 256) value += this.byte() * weight;
    return value;
  }

  signed(size: number): number {
    const low = this.unsigned(size - 1);
    const high = (this.byte() << 24) >> 24;
    return size === 8 ? Number(this.data.readBigInt64LE(this.at - size)) : high * 256 ** (size - 1) + low;
  }

  leb128(signed = false): number {
    const first = this.byte();
    if (first < 0x40) return first;
    for (let byte = first, value = 0, weight = 1; ; byte = this.byte()) {
      value += (byte & 0x7f) * weight;
      weight *= 128;
      if (byte < 0x80) return signed && byte & 0x40 ? value - weight : value;
      if (weight > 2 ** 133) throw this.damaged("has an endless number");
    }
  }

  skip(size: number): void {
    this.at += size;
    if (this.at > this.data.length) throw this.damaged("is cut short");
  }

  /** The bytes before the next NUL. */
  string(): Buffer {
    const start = this.at;
    this.skipString();
    return this.data.subarray(start, this.at - 1);
  }

  skipString(): void {
    const start = this.at;
    while (this.byte() !== 0);
    this.spend(this.at - start);
  }

  /** Counts against the file's limit on work, for bytes that many entries may refer to. */
  spend(bytes: number): void {
    this.elf.spend(bytes);
  }
}
