import { arm64JumpDistance } from "./entry-loop.ts";
import type { FileCode } from "./file-code.ts";
import { branchTarget, instructionsOf } from "./x86.ts";

/** For a return address: the call before it, and the jumps of its function that lead there too. */
export function otherWaysTo(code: FileCode, address: number): number[] {
  const range = code.rangeAt(address - 1);
  if (!range) return [];
  const [bytes, ways] = [code.bytes(range), [] as number[]];
  if (code.isX86) {
    for (const instruction of instructionsOf(bytes, range.start, code.elf.bits)) {
      const at = Number(instruction.ip);
      if (at + instruction.length === address || branchTarget(instruction) === address) ways.push(at);
    }
  }
  for (let at = range.start; !code.isX86 && at + 4 <= range.end; at += 4)
    if ([4, arm64JumpDistance(bytes.readInt32LE(at - range.start))].includes(address - at)) ways.push(at);
  return ways;
}
