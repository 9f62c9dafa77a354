/** Finds functions that jump back to their probed instruction, so that the probe fires more than once in a call. */
import { Machine } from "../../abi/elf.ts";
import { jumpsTo } from "./x86.ts";

const isShortJump = (opcode: number): boolean => opcode >> 4 === 0x7 || opcode >> 2 === 0xe0 >> 2 || opcode === 0xeb;

/** Whether some bytes would be such a jump if an instruction began there. This test spares most runs the disassembler. */
function mayJumpToStart(code: Buffer): boolean {
  for (let end = 2; end <= Math.min(code.length, 128); end++) {
    if (code.readInt8(end - 1) === -end && isShortJump(code.readUInt8(end - 2))) return true;
  }
  for (let end = 5; end <= code.length; end++) {
    if (code[end - 1] === 0xff && code.readInt32LE(end - 4) === -end) return true;
  }
  return false;
}

const x86JumpsToStart = (code: Buffer, bits: 32 | 64): boolean =>
  mayJumpToStart(code) && jumpsTo(code, bits, (distance) => distance === 0);

/** B, B.cond, CBZ and CBNZ, TBZ and TBNZ: the bits that tell each, and where its distance in instructions is. */
const arm64Jumps = [
  { mask: 0xfc000000, pattern: 0x14000000, lowestBit: 0, bits: 26 },
  { mask: 0xff000000, pattern: 0x54000000, lowestBit: 5, bits: 19 },
  { mask: 0x7e000000, pattern: 0x34000000, lowestBit: 5, bits: 19 },
  { mask: 0x7e000000, pattern: 0x36000000, lowestBit: 5, bits: 14 },
];

/** In bytes. Undefined for any other instruction. */
export function arm64JumpDistance(word: number): number | undefined {
  const jump = arm64Jumps.find(({ mask, pattern }) => (word & mask) === pattern);
  return jump && ((word << (32 - jump.lowestBit - jump.bits)) >> (32 - jump.bits)) * 4;
}

function arm64JumpsToStart(code: Buffer): boolean {
  for (let at = 0; at + 4 <= code.length; at += 4) if (arm64JumpDistance(code.readInt32LE(at)) === -at) return true;
  return false;
}

/** `code` runs from the probed instruction to the function's end. A call to itself is no jump. */
export const jumpsToStart = (code: Buffer, machine: number): boolean =>
  machine === Machine.AARCH64 ? arm64JumpsToStart(code) : x86JumpsToStart(code, machine === Machine.I386 ? 32 : 64);
