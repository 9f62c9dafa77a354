/** Finds jumps into the middle of functions, by which hand-written code shares its return instructions. */
import { PF_X, SegmentType } from "../../abi/elf.ts";
import { lastAtOrBelow } from "../addresses/function-table.ts";
import type { CodeRange } from "./call-frames.ts";
import type { FileCode } from "./file-code.ts";
import { holds } from "./outline.ts";

const CHUNK_BYTES = 16 << 20;
const LONGEST_JUMP = 6;
const SHORT_REACH = 130;

/** Calls `visit` for all bytes that would be a jump if an instruction began there. */
function eachPossibleJump(bytes: Buffer, start: number, short: boolean, visit: (at: number, to: number) => void): void {
  const operandSize = short ? 1 : 4;
  for (let at = 0; at + operandSize < bytes.length; at++) {
    const opcode = bytes[at] ?? 0;
    const isJump = short
      ? opcode === 0xeb || opcode >> 4 === 0x7
      : opcode === 0xe9 || (opcode >> 4 === 0x8 && bytes[at - 1] === 0x0f);
    if (isJump) visit(start + at, start + at + 1 + operandSize + bytes.readIntLE(at + 1, operandSize));
  }
}

/**
 * By the start of each of `ranges`, the places outside it that may jump past its first instruction. Nothing is decoded,
 * as that would take too long for a whole file, so some of the places hold no jump.
 */
export function possibleInwardJumps(code: FileCode, ranges: readonly CodeRange[]): Map<number, number[]> {
  const sorted = ranges.toSorted((a, b) => a.start - b.start);
  const starts = sorted.map(({ start }) => start);
  const sources = new Map(starts.map((start) => [start, [] as number[]]));
  const visit = (at: number, to: number): void => {
    const range = sorted[lastAtOrBelow(starts, to - 1)];
    if (range && to < range.end && !holds(range, at)) sources.get(range.start)?.push(at);
  };
  for (const { type, flags, vaddr, filesz } of code.elf.segments) {
    if (type !== SegmentType.LOAD || !(flags & PF_X)) continue;
    const limit = Number(vaddr) + filesz;
    for (let start = Number(vaddr); start < limit; start += CHUNK_BYTES) {
      const bytes = code.bytes({ start, end: Math.min(limit, start + CHUNK_BYTES + LONGEST_JUMP) });
      eachPossibleJump(bytes, start, false, visit);
      let scanned = start;
      for (const range of sorted) {
        const [from, to] = [Math.max(scanned, range.start - SHORT_REACH), range.end + SHORT_REACH];
        if (from >= to) continue;
        eachPossibleJump(bytes.subarray(from - start, to - start), from, true, visit);
        scanned = to - 1;
      }
    }
  }
  return sources;
}
