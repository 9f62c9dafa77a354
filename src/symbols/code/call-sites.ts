/**
 * Finds how to lead a thread away before it gets to a system call's instruction. Just one earlier instruction is
 * replaced, so every other stays a valid place to jump or return to, and the call's own stays as it is.
 */
import { endOf, INT3, JUMP_BYTES, SHORT_JUMP_BYTES, SYSCALL, type Moved } from "../../abi/x86-patches.ts";
import type { CodeRange } from "./call-frames.ts";
import { targetsIn } from "./detours.ts";
import type { FileCode } from "./file-code.ts";
import { flagsAreDead, movedOf } from "./moved.ts";
import { instructionsOf } from "./x86.ts";

export interface Approach {
  /** From the one that is replaced up to the call. */
  moved: Moved[];
  /** Where that one has no room for a long jump: padding that has, within reach of a short one. */
  hop?: number;
}

const MAX_APPROACH_BYTES = 48;
const SHORT_REACH = 127;

/** The last instructions before `site` through which a thread can only go on or branch away. */
function straightBefore(code: FileCode, { start }: CodeRange, site: number): Moved[] {
  const bytes = code.bytes({ start, end: site });
  let moved: Moved[] = [];
  for (const instruction of instructionsOf(bytes, start, 64)) {
    const next = Number(instruction.ip) >= site - MAX_APPROACH_BYTES ? movedOf(instruction, bytes, start) : undefined;
    moved = next?.flow === "next" || next?.flow === "branch" ? [...moved, next] : [];
  }
  return moved;
}

function paddingNear(code: FileCode, range: CodeRange, from: number): number | undefined {
  const isPadding = (start: number): boolean =>
    code.bytes({ start, end: start + JUMP_BYTES }).equals(Buffer.alloc(JUMP_BYTES, INT3)) &&
    [start, start + JUMP_BYTES - 1].every((at) => code.isExecutable(at) && !code.rangeAt(at));
  return [range.end, range.start - JUMP_BYTES].find(
    (at) => Math.abs(at - from - SHORT_JUMP_BYTES) <= SHORT_REACH && isPadding(at),
  );
}

/** Null where there is none. */
export function approachTo(code: FileCode, site: number): Approach | null {
  const range = code.rangeAt(site);
  const after = site + SYSCALL.length;
  if (!range || !code.bytes({ start: site, end: after }).equals(SYSCALL) || !flagsAreDead(code, after)) return null;
  const before = straightBefore(code, range, site);
  const approaches = before.flatMap((first, i): Approach[] => {
    const [moved, size] = [before.slice(i), endOf(first) - first.address];
    const hop = size >= SHORT_JUMP_BYTES && size < JUMP_BYTES ? paddingNear(code, range, first.address) : undefined;
    return size >= JUMP_BYTES || hop !== undefined ? [{ moved, hop }] : [];
  });
  // A branch past the patch is still counted, by the filter, but slowly.
  const targets = targetsIn(code, range)?.direct;
  const isBypassed = ({ moved }: Approach): boolean => moved.some((one) => targets?.has(endOf(one)));
  const direct = approaches.findLast((one) => one.hop === undefined && !isBypassed(one));
  return direct ?? approaches.at(-1) ?? null;
}
