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

/** Version 1, with the table's address relative to here, a 32-bit count, and 32-bit pairs that are relative to the index. */
const USUAL_INDEX = 0x3b031b01;
const INDEX_HEADER_BYTES = 12;

/** Where each function starts, in ascending order, and where its entry is in the table. */
type Index = Record<"starts" | "entries", Float64Array>;

/** `.eh_frame_hdr`, which spares reading every entry of a large program. */
function linkersIndex(elf: ElfFile): (Index & { tableAddress: number }) | undefined {
  const segment = elf.segments.find(({ type }) => type === SegmentType.GNU_EH_FRAME);
  const data = segment && segment.filesz >= INDEX_HEADER_BYTES ? elf.read(segment.offset, segment.filesz) : undefined;
  if (!segment || data?.readUInt32LE() !== USUAL_INDEX) return undefined;
  const [base, count] = [Number(segment.vaddr), data.readUInt32LE(8)];
  if (INDEX_HEADER_BYTES + 8 * count > data.length) throw elf.damaged("its index of call frames is cut short");
  const view = new DataView(data.buffer, data.byteOffset + INDEX_HEADER_BYTES);
  const tableAddress = base + 4 + data.readInt32LE(4);
  const [starts, entries] = [new Float64Array(count), new Float64Array(count)];
  for (let i = 0, last = -Infinity; i < count; last = starts[i++] ?? 0) {
    starts[i] = base + view.getInt32(8 * i, true);
    entries[i] = base + view.getInt32(8 * i + 4, true) - tableAddress;
    if ((starts[i] ?? 0) < last) throw elf.damaged("its index of call frames is out of order");
  }
  return { starts, entries, tableAddress };
}

/** A file that has lost its section headers does not say where the table ends. */
function restOfSegment(elf: ElfFile, address: bigint): Buffer | undefined {
  const segment = elf.segmentAt(address);
  return segment && elf.bytesAt(address, segment.filesz - Number(address - segment.vaddr));
}

/** It stays usable after the file is closed. Damage throws BAD_BINARY, in an entry only when that is read. */
export class EhFrame {
  /** Of the functions, in ascending order. */
  readonly starts: Float64Array;
  private readonly entries: Float64Array;
  private readonly address: number;
  private readonly table: Cursor;
  private readonly commons = new Map<number, CommonEntry>();

  constructor(private readonly elf: ElfFile) {
    const [section, index] = [elf.section(".eh_frame"), linkersIndex(elf)];
    this.address = index?.tableAddress ?? Number(section?.addr ?? 0);
    const data = section ? elf.data(section) : index && restOfSegment(elf, BigInt(this.address));
    this.table = new Cursor(elf, "call frame table", data ?? Buffer.alloc(0));
    ({ starts: this.starts, entries: this.entries } = index ?? this.makeIndex());
  }

  entry(index: number): FrameEntry {
    const entry = this.readEntry(this.entries[index] ?? -1);
    if (entry?.start !== this.starts[index] || !entry) throw this.table.damaged("contradicts its index");
    return entry;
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

  private makeIndex(): Index {
    const found: { start: number; at: number }[] = [];
    for (let at = 0; at + 4 <= this.table.data.length; at = this.open(at).end) {
      const start = this.readEntry(at)?.start;
      if (start !== undefined) found.push({ start, at });
    }
    found.sort((a, b) => a.start - b.start);
    return {
      starts: Float64Array.from(found, ({ start }) => start),
      entries: Float64Array.from(found, ({ at }) => at),
    };
  }

  /** Reads the start of a record. `distance` leads back to its common entry, and is 0 unless it is a function's. */
  private open(at: number): { cursor: Cursor; end: number; distance: number } {
    const cursor = this.table.from(at);
    const end = at + 4 + cursor.unsigned(4);
    if (end > cursor.data.length) throw cursor.damaged("is cut short");
    return { cursor, end, distance: end === at + 4 ? 0 : cursor.unsigned(4) };
  }

  private readCommon(at: number): CommonEntry {
    const { cursor, end: programEnd, distance } = this.open(at);
    if (distance !== 0) throw cursor.damaged("refers to an entry that is not there");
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

  private readEntry(at: number): FrameEntry | undefined {
    const { cursor, end: programEnd, distance } = this.open(at);
    if (distance === 0) return undefined;
    const common = this.commons.get(at + 4 - distance) ?? this.readCommon(at + 4 - distance);
    this.commons.set(at + 4 - distance, common);
    const { pointerEncoding: encoding } = common;
    const word = this.elf.bits / 8;
    const start = (encoding & PC_RELATIVE ? this.address + cursor.at : 0) + readPointer(cursor, encoding, word);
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
