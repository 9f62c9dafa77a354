/** What `.eh_frame` says of x86 code: where each function lies, with or without a symbol, and where it has a frame. */
import { lastAtOrBelow } from "../addresses/function-table.ts";
import type { ElfFile } from "../elf.ts";

export interface CodeRange {
  start: number;
  end: number;
}

/** What several functions' entries have in common. */
interface CommonEntry {
  codeAlignment: number;
  dataAlignment: number;
  pointerEncoding: number;
  hasAugmentationData: boolean;
  program: CodeRange;
}

interface FunctionEntry extends CodeRange {
  common: CommonEntry;
  program: CodeRange;
}

/** From `address` on, whether anything but the return address is on the function's stack. */
interface FrameRow {
  address: number;
  hasFrame: boolean;
}

const PC_RELATIVE = 0x10;
const SIGNED = 0x08;

/** The operands of the instructions that do not bear on the frame's size: unsigned or signed numbers, or a block. */
const otherOperands: Partial<Record<number, string>> = {
  ...{ 0x00: "", 0x05: "uu", 0x06: "u", 0x07: "u", 0x08: "u", 0x09: "uu", 0x10: "ub", 0x11: "us" },
  ...{ 0x14: "uu", 0x15: "us", 0x16: "ub", 0x2e: "u", 0x2f: "uu" },
};

class Cursor {
  constructor(
    private readonly elf: ElfFile,
    private readonly data: Buffer,
    public at: number,
  ) {}

  integer(size: number, signed = false): number {
    if (this.at + size > this.data.length) throw this.elf.damaged("its call frame table is cut short");
    const start = (this.at += size) - size;
    if (size === 8) return Number(this.data.readBigInt64LE(start));
    return signed ? this.data.readIntLE(start, size) : this.data.readUIntLE(start, size);
  }

  leb128(signed = false): number {
    for (let value = 0, weight = 1; ;) {
      const byte = this.integer(1);
      value += (byte & 0x7f) * weight;
      weight *= 128;
      if (weight > 2 ** 70) throw this.elf.damaged("its call frame table has an endless number");
      if (byte < 0x80) return signed && byte & 0x40 ? value - weight : value;
    }
  }

  /** The number as it is stored, whatever it is relative to. */
  pointer(encoding: number): number {
    const form = encoding & 0x07;
    if (form > 4) throw this.elf.damaged("its call frame table has an unknown kind of pointer");
    const signed = (encoding & SIGNED) !== 0;
    return form === 1 ? this.leb128(signed) : this.integer(form === 0 ? this.elf.bits / 8 : 2 ** (form - 1), signed);
  }

  skipBlock(): void {
    const size = this.leb128();
    this.at += size;
  }
}

export class CallFrames {
  private readonly data: Buffer;
  private readonly entries: FunctionEntry[] = [];
  private readonly starts: number[];
  private readonly rows = new Map<FunctionEntry, FrameRow[]>();

  constructor(private readonly elf: ElfFile) {
    const section = elf.section(".eh_frame");
    this.data = section ? elf.data(section) : Buffer.alloc(0);
    const commons = new Map<number, CommonEntry>();
    for (const cursor = this.cursor(0); cursor.at + 4 <= this.data.length;) {
      const start = cursor.at;
      const end = start + 4 + cursor.integer(4);
      if (end === start + 4) continue;
      if (end > this.data.length) throw elf.damaged("its call frame table is cut short");
      const distance = cursor.integer(4);
      const common = commons.get(start + 4 - distance);
      if (distance === 0) commons.set(start, this.readCommon(cursor, end));
      else if (!common) throw elf.damaged("a call frame refers to an entry that is not there");
      else this.entries.push(this.readFunction(cursor, end, common, Number(section?.addr)));
      cursor.at = end;
    }
    this.starts = this.entries.sort((a, b) => a.start - b.start).map(({ start }) => start);
  }

  rangeAt(address: number): CodeRange | undefined {
    return this.entryAt(address);
  }

  /** Undefined where the table says nothing. */
  hasFrameAt(address: number): boolean | undefined {
    return this.rowsAround(address).findLast((row) => row.address <= address)?.hasFrame;
  }

  /** Whether the function around `address` has a frame at any point. */
  makesFrame(address: number): boolean {
    return this.rowsAround(address).some(({ hasFrame }) => hasFrame);
  }

  private cursor(at: number): Cursor {
    return new Cursor(this.elf, this.data, at);
  }

  private entryAt(address: number): FunctionEntry | undefined {
    const entry = this.entries[lastAtOrBelow(this.starts, address)];
    return entry && address < entry.end ? entry : undefined;
  }

  private readCommon(cursor: Cursor, end: number): CommonEntry {
    const version = cursor.integer(1);
    const letters: string[] = [];
    for (let byte; cursor.at < end && (byte = cursor.integer(1)) !== 0;) letters.push(String.fromCharCode(byte));
    const [codeAlignment, dataAlignment] = [cursor.leb128(), cursor.leb128(true)];
    if (version === 1) cursor.integer(1);
    else cursor.leb128();
    const hasAugmentationData = letters[0] === "z";
    const size = hasAugmentationData ? cursor.leb128() : 0;
    const program = { start: cursor.at + size, end };
    let pointerEncoding = 0;
    for (const letter of letters) {
      if (letter === "R") pointerEncoding = cursor.integer(1);
      else if (letter === "P") cursor.pointer(cursor.integer(1));
      else if (letter === "L") cursor.integer(1);
    }
    return { codeAlignment, dataAlignment, pointerEncoding, hasAugmentationData, program };
  }

  private readFunction(cursor: Cursor, end: number, common: CommonEntry, sectionAddress: number): FunctionEntry {
    const { pointerEncoding } = common;
    const start = (pointerEncoding & PC_RELATIVE ? sectionAddress + cursor.at : 0) + cursor.pointer(pointerEncoding);
    const size = cursor.pointer(pointerEncoding);
    if (common.hasAugmentationData) cursor.skipBlock();
    return { start, end: start + size, common, program: { start: cursor.at, end } };
  }

  private rowsAround(address: number): FrameRow[] {
    const entry = this.entryAt(address);
    if (entry && !this.rows.has(entry)) this.rows.set(entry, this.run(entry));
    return (entry && this.rows.get(entry)) ?? [];
  }

  /** Follows the rule for the frame's address, which is the stack pointer plus one word where there is no frame. */
  private run({ start, common, program }: FunctionEntry): FrameRow[] {
    const [stackPointer, word] = this.elf.bits === 64 ? [7, 8] : [4, 4];
    const rows: FrameRow[] = [];
    const remembered: [register: number, offset: number][] = [];
    let [address, register, offset] = [start, -1, 0];
    const advance = (steps: number): void => {
      rows.push({ address, hasFrame: register !== stackPointer || offset !== word });
      address += steps * common.codeAlignment;
    };
    for (const { start: first, end } of [common.program, program]) {
      for (const cursor = this.cursor(first); cursor.at < end;) {
        const code = cursor.integer(1);
        if (code >> 6 === 1) advance(code & 0x3f);
        else if (code >> 6 === 2) cursor.leb128();
        else if (code >> 6 === 3) continue;
        else if (code >= 0x02 && code <= 0x04) advance(cursor.integer(2 ** (code - 2)));
        else if (code === 0x0a) remembered.push([register, offset]);
        else if (code === 0x0b) [register, offset] = remembered.pop() ?? [-1, 0];
        else if (code === 0x0c) [register, offset] = [cursor.leb128(), cursor.leb128()];
        else if (code === 0x0d) register = cursor.leb128();
        else if (code === 0x0e) offset = cursor.leb128();
        else if (code === 0x12) [register, offset] = [cursor.leb128(), cursor.leb128(true) * common.dataAlignment];
        else if (code === 0x13) offset = cursor.leb128(true) * common.dataAlignment;
        else {
          if (code === 0x0f) register = -1;
          const operands = code === 0x0f ? "b" : otherOperands[code];
          if (operands === undefined) return [];
          for (const operand of operands) {
            if (operand === "b") cursor.skipBlock();
            else cursor.leb128();
          }
        }
      }
    }
    advance(0);
    return rows;
  }
}
