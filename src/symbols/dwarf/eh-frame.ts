/** Reads `.eh_frame`: where each function lies, and at each of its instructions where its caller's registers are. */
import { SegmentType } from "../../abi/elf.ts";
import type { ElfFile } from "../elf.ts";
import { Cursor } from "./cursor.ts";

/** What several functions' entries have in common. */
interface CommonEntry {
  codeAlignment: number;
  dataAlignment: number;
  returnRegister: number;
  pointerEncoding: number;
  hasAugmentationData: boolean;
  isSignalFrame: boolean;
  programStart: number;
  programEnd: number;
}

export interface FrameEntry {
  start: number;
  end: number;
  common: CommonEntry;
  programStart: number;
  programEnd: number;
}

/** Where the caller's value of a register is. An offset counts from the frame's address. */
export type Saved =
  | { in: "place" | "nowhere" | "unknown" }
  | { in: "frame"; offset: number }
  | { in: "register"; register: number }
  | { in: "expression"; expression: Buffer };

/** Registers go by DWARF's numbers. */
export interface FrameRow {
  /** The frame's address is this register plus the offset, unless there is an expression. */
  register: number;
  offset: number;
  expression: Buffer | undefined;
  /** One for each of the registers that were asked for. */
  saved: Saved[];
}

const PC_RELATIVE = 0x10;
const SIGNED = 0x08;
const MAX_REMEMBERED = 64;
const IN_PLACE: Saved = { in: "place" };

/** The number as it is stored, whatever it is relative to. */
function readPointer(cursor: Cursor, encoding: number, word: number): number {
  const form = encoding & 0x07;
  if (form > 4) throw cursor.damaged("has an unknown kind of pointer");
  if (form === 1) return cursor.leb128((encoding & SIGNED) !== 0);
  const size = form === 0 ? word : 2 ** (form - 1);
  return encoding & SIGNED ? cursor.signed(size) : cursor.unsigned(size);
}

function readBlock(cursor: Cursor): Buffer {
  const size = cursor.leb128();
  cursor.skip(size);
  return cursor.data.subarray(cursor.at - size, cursor.at);
}

/** A file that has lost its section headers still has the index, which begins with the table's address. */
function locate(elf: ElfFile): { address: number; data: Buffer } {
  const section = elf.section(".eh_frame");
  if (section) return { address: Number(section.addr), data: elf.data(section) };
  const index = elf.segments.find(({ type }) => type === SegmentType.GNU_EH_FRAME);
  if (!index) return { address: 0, data: Buffer.alloc(0) };
  const address = index.vaddr + 4n + BigInt(elf.read(index.offset, 8).readInt32LE(4));
  const segment = elf.segmentAt(address);
  const data = segment && elf.bytesAt(address, segment.filesz - Number(address - segment.vaddr));
  return { address: Number(address), data: data ?? Buffer.alloc(0) };
}

/** It stays usable after the file is closed. Damage throws BAD_BINARY. */
export class EhFrame {
  /** In the order of their addresses. */
  readonly entries: FrameEntry[] = [];
  private readonly table: Cursor;

  constructor(private readonly elf: ElfFile) {
    const { address, data } = locate(elf);
    this.table = new Cursor(elf, "call frame table", data);
    const commons = new Map<number, CommonEntry>();
    for (const cursor = this.table.from(0); cursor.at + 4 <= data.length;) {
      const start = cursor.at;
      const end = start + 4 + cursor.unsigned(4);
      if (end === start + 4 && elf.sections.length === 0) break;
      if (end === start + 4) continue;
      if (end > data.length) throw cursor.damaged("is cut short");
      const distance = cursor.unsigned(4);
      const common = commons.get(start + 4 - distance);
      if (distance === 0) commons.set(start, this.readCommon(cursor, end));
      else if (!common) throw cursor.damaged("refers to an entry that is not there");
      else this.entries.push(this.readEntry(cursor, end, common, address));
      cursor.at = end;
    }
    this.entries.sort((a, b) => a.start - b.start);
  }

  /** Visits each row with the address from which it holds. The row is changed afterwards. False at an unknown instruction. */
  run(entry: FrameEntry, wanted: readonly number[], visit: (address: number, row: FrameRow) => void): boolean {
    const { common } = entry;
    const { dataAlignment } = common;
    const remembered: FrameRow[] = [];
    let row: FrameRow = { register: -1, offset: 0, expression: undefined, saved: wanted.map(() => IN_PLACE) };
    let initial = row.saved;
    let address = entry.start;
    const advance = (steps: number): void => {
      visit(address, row);
      address += steps * common.codeAlignment;
    };
    const save = (register: number, saved: Saved | undefined): void => {
      const at = wanted.indexOf(register);
      if (at >= 0) row.saved = row.saved.with(at, saved ?? initial[at] ?? IN_PLACE);
    };
    const findFrameBy = (register: number, offset: number): void => {
      row.register = register;
      row.offset = offset;
      row.expression = undefined;
    };
    for (const part of [common, entry]) {
      this.elf.spend(part.programEnd - part.programStart);
      initial = row.saved;
      for (const cursor = this.table.from(part.programStart); cursor.at < part.programEnd;) {
        const code = cursor.byte();
        if (code >> 6 === 1) advance(code & 0x3f);
        else if (code === 0x0e) row.offset = cursor.leb128();
        else if (code >> 6 === 2) save(code & 0x3f, { in: "frame", offset: cursor.leb128() * dataAlignment });
        else if (code >> 6 === 3) save(code & 0x3f, undefined);
        // Padding, and arm64's note that the return address is signed.
        else if (code === 0x00 || code === 0x2d) continue;
        else if (code >= 0x02 && code <= 0x04) advance(cursor.unsigned(2 ** (code - 2)));
        else if (code === 0x0a && remembered.length < MAX_REMEMBERED) remembered.push({ ...row });
        else if (code === 0x0b && remembered.length > 0) row = remembered.pop() as FrameRow;
        else if (code === 0x0c) findFrameBy(cursor.leb128(), cursor.leb128());
        else if (code === 0x0d) findFrameBy(cursor.leb128(), row.offset);
        else if (code === 0x0f) row.expression = readBlock(cursor);
        else if (code === 0x12) findFrameBy(cursor.leb128(), cursor.leb128(true) * dataAlignment);
        else if (code === 0x13) row.offset = cursor.leb128(true) * dataAlignment;
        else if (code === 0x2e) cursor.leb128();
        else if (code === 0x06) save(cursor.leb128(), undefined);
        else {
          const [register, saved] = [cursor.leb128(), readSaved(code, cursor, dataAlignment)];
          if (!saved) return false;
          save(register, saved);
        }
      }
    }
    advance(0);
    return true;
  }

  private readCommon(cursor: Cursor, programEnd: number): CommonEntry {
    const version = cursor.byte();
    const letters = cursor.string().toString("latin1");
    const [codeAlignment, dataAlignment] = [cursor.leb128(), cursor.leb128(true)];
    const returnRegister = version === 1 ? cursor.byte() : cursor.leb128();
    const hasAugmentationData = letters.startsWith("z");
    const size = hasAugmentationData ? cursor.leb128() : 0;
    const programStart = Math.min(cursor.at + size, programEnd);
    let pointerEncoding = 0;
    for (const letter of letters) {
      if (letter === "R") pointerEncoding = cursor.byte();
      else if (letter === "P") readPointer(cursor, cursor.byte(), this.elf.bits / 8);
      else if (letter === "L") cursor.byte();
    }
    const traits = { hasAugmentationData, isSignalFrame: letters.includes("S") };
    return { codeAlignment, dataAlignment, returnRegister, pointerEncoding, ...traits, programStart, programEnd };
  }

  private readEntry(cursor: Cursor, programEnd: number, common: CommonEntry, tableAddress: number): FrameEntry {
    const { pointerEncoding: encoding } = common;
    const word = this.elf.bits / 8;
    const start = (encoding & PC_RELATIVE ? tableAddress + cursor.at : 0) + readPointer(cursor, encoding, word);
    const end = start + readPointer(cursor, encoding, word);
    if (common.hasAugmentationData) cursor.skip(cursor.leb128());
    return { start, end, common, programStart: Math.min(cursor.at, programEnd), programEnd };
  }
}

/** The rest of an instruction that says where a register is. Undefined for any other. */
function readSaved(code: number, cursor: Cursor, dataAlignment: number): Saved | undefined {
  switch (code) {
    case 0x05:
    case 0x11:
      return { in: "frame", offset: cursor.leb128(code === 0x11) * dataAlignment };
    case 0x2f:
      return { in: "frame", offset: -cursor.leb128() * dataAlignment };
    case 0x07:
      return { in: "nowhere" };
    case 0x08:
      return IN_PLACE;
    case 0x09:
      return { in: "register", register: cursor.leb128() };
    case 0x10:
      return { in: "expression", expression: readBlock(cursor) };
    case 0x14:
    case 0x15:
      cursor.leb128();
      return { in: "unknown" };
    case 0x16:
      readBlock(cursor);
      return { in: "unknown" };
    default:
      return undefined;
  }
}
