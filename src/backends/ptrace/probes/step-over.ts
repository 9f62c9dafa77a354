/**
 * Runs the instruction under a breakpoint that has no stub. The breakpoint stays, or other threads would slip by. The
 * instruction is copied to a few spare bytes of its file's code, which one thread uses at a time.
 */
import { addressTaken, BRK, canRunElsewhere, isRelativeBranch } from "../../../abi/arm64-step.ts";
import { PF_X, SegmentType } from "../../../abi/elf.ts";
import { alignUp } from "../../../abi/layout.ts";
import { endOf, INT3, Stub } from "../../../abi/x86-patches.ts";
import type { FileCode } from "../../../symbols/code/file-code.ts";
import { firstMoved, LONGEST_INSTRUCTION } from "../../../symbols/code/moved.ts";
import type { ElfFile } from "../../../symbols/elf.ts";
import { editCode, readCode, writeCode } from "../../../sys/child/code-memory.ts";
import { stepWhile } from "../../../sys/child/errand.ts";
import { SignalInfo, type Registers } from "../../../sys/child/registers.ts";
import { pageSize } from "../../../sys/memory-map.ts";

const isX86 = process.arch === "x64";

export const BREAKPOINT = isX86 ? Buffer.of(INT3) : BRK;
/** How far past a breakpoint its thread is when it stops. */
export const PAST_BREAKPOINT = isX86 ? 1 : 0;

/** For a push, pop or nop of one byte, what it adds to the stack pointer. Undefined for any other instruction. */
export function stackChangeOf([opcode = 0]: Buffer, bits: 32 | 64): number | undefined {
  if (!isX86 || (opcode !== 0x90 && opcode >> 4 !== 0x5)) return undefined;
  return opcode === 0x90 ? 0 : ((opcode < 0x58 ? -1 : 1) * bits) / 8;
}

/** For the longest instruction, made into a push and a jump. */
const ROOM_BYTES = 32;

export interface StepRoom {
  /** Undefined if the file has no such bytes. */
  address: number | undefined;
  bits: 32 | 64;
}

/** The rest of the code's last page, or else the code that runs just once, as the file is loaded. */
export function stepRoomOf(elf: ElfFile): StepRoom {
  const code = elf.segments.findLast(({ type, flags }) => type === SegmentType.LOAD && flags & PF_X);
  const end = Number(code?.vaddr) + Number(code?.memsz);
  const rest = alignUp(end, 8) + ROOM_BYTES;
  const once = Number(elf.section(".init")?.addr ?? elf.header.entry) || undefined;
  return { address: rest + ROOM_BYTES <= alignUp(end, pageSize()) ? rest : once, bits: elf.bits };
}

/** An instruction cannot be copied over itself. */
export const servesFor = ({ address: room }: StepRoom, address: number): boolean =>
  room !== undefined && Math.abs(address - room) >= ROOM_BYTES;

export function canStepOver(code: FileCode, address: number): boolean {
  const bytes = code.bytes({ start: address, end: address + LONGEST_INSTRUCTION });
  return isX86 ? firstMoved(bytes, address, code.elf.bits) !== undefined : canRunElsewhere(bytes.readUInt32LE());
}

interface Copy {
  code: Buffer;
  /** Makes the registers what they would be had the instruction run, or faulted, in its own place. */
  correct(registers: Registers): void;
}

function x86Copy(bytes: Buffer, address: number, room: number, bits: 32 | 64): Copy | undefined {
  const moved = firstMoved(bytes, address, bits);
  if (!moved) return undefined;
  const stub = new Stub(room, bits).move([moved], 0).as(endOf(moved));
  const correct = (registers: Registers): void => {
    const { origin = registers.pc, pushed = 0 } = stub.points.get(registers.pc) ?? {};
    registers.pc = origin;
    registers.sp += pushed;
  };
  return { code: stub.bytes, correct };
}

function arm64Copy(bytes: Buffer, address: number, room: number): Copy {
  const word = bytes.readUInt32LE();
  const correct = (registers: Registers): void => {
    const { pc } = registers;
    const taken = pc === room ? undefined : addressTaken(word, room, address);
    if (taken) registers.set(taken.register, (registers.get(taken.register) ?? 0n) + BigInt(taken.error));
    if (pc === room || pc === room + BRK.length || isRelativeBranch(word)) registers.pc += address - room;
  };
  return { code: bytes.subarray(0, BRK.length), correct };
}

/**
 * For a thread at a breakpoint, which is written over `original`. Gives the signal that the instruction has raised, or
 * 0. Undefined if the thread's memory is closed to hitctl, so that it could not be run.
 */
export function stepOver(
  registers: Registers,
  original: Buffer,
  { address: room = 0, bits }: StepRoom,
): number | undefined {
  const { tid, pc: address } = registers;
  const bytes = readCode(tid, address, LONGEST_INSTRUCTION);
  if (bytes.length < BREAKPOINT.length) return undefined;
  original.copy(bytes, 0, 0, BREAKPOINT.length);
  const copy = isX86 ? x86Copy(bytes, address, room, bits) : arm64Copy(bytes, address, room);
  if (!copy) return undefined;
  const [{ code }, own] = [copy, Buffer.from(copy.code)];
  if (!editCode(tid, room, code.length, (there) => void (there.copy(own), there.set(code)))) return undefined;
  registers.moveTo(room);
  const after = stepWhile(tid, (pc) => pc >= room && pc < room + code.length);
  copy.correct(after.registers);
  after.registers.write();
  if (after.signal !== 0) new SignalInfo(tid).relocate(room, address);
  writeCode(tid, room, own);
  return after.signal;
}
