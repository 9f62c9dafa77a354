/**
 * Rules for arm64 code that has no table. The frame pointer leads past the caller wherever the function has no frame
 * record of its own: in a leaf, a prologue or an epilogue. There the caller is in the link register.
 *
 * Those places are found without knowing where functions begin. Instructions that lead to one another without changing
 * x29 or x30 form a region, throughout which the same rule holds, and some instructions show which rule that is.
 */
import { SHF_EXECINSTR } from "../../abi/elf.ts";
import type { UnwindRegisters } from "../../abi/unwind-registers.ts";
import type { ElfFile } from "../elf.ts";
import { entryRule, framePointerRule, RuleFlag, type RuleVisitor } from "./rule.ts";

const INSTRUCTION_BYTES = 4;
const LINK = 30;
/** What is known of a region. With both or neither, it is left to the frame pointer. */
const [IN_LINK, IN_FRAME] = [1, 2];

const matches = (word: number, mask: number, value: number): boolean => (word & mask) >>> 0 === value;

const isJump = (word: number): boolean => word >>> 26 === 0x05;
const isDirectCall = (word: number): boolean => word >>> 26 === 0x25;
/** These three have forms with pointer authentication too. */
const isIndirectCall = (word: number): boolean => matches(word, 0xfeff0000, 0xd63f0000);
const isIndirectJump = (word: number): boolean => matches(word, 0xfeff0000, 0xd61f0000);
const isReturn = (word: number): boolean => word === 0xd65f03c0 || matches(word, 0xfffffbff, 0xd65f0bff);
/** `brk`, `udf`, or a `ret` to any register. */
const endsFlow = (word: number): boolean => word >>> 21 === 0x6a1 || word >>> 16 === 0 || word >>> 16 === 0xd65f;
/** `stp x29, x30, [sp…]` and its `ldp`, with any addressing. */
const savesRecord = (word: number): boolean => matches(word, 0xfe407fff, 0xa8007bfd);
const restoresRecord = (word: number): boolean => matches(word, 0xfe407fff, 0xa8407bfd);
/** `add x29, sp, #N`, which is also `mov x29, sp`. */
const setsFramePointer = (word: number): boolean => matches(word, 0xff8003ff, 0x910003fd);

/** Whether an integer load or calculation puts its result in x30. */
function writesLink(word: number): boolean {
  const isFirst = (word & 31) === LINK;
  if (matches(word, 0x3e400000, 0x28400000)) return isFirst || ((word >>> 10) & 31) === LINK;
  const isLoad = matches(word, 0x3e000000, 0x38000000) && (word & 0x00c00000) !== 0;
  return isFirst && (isLoad || matches(word, 0x1c000000, 0x10000000) || matches(word, 0x0e000000, 0x0a000000));
}

/** In instructions, for a direct jump or call, `b.cond`, `cbz` or `tbz`. */
function branchDistance(word: number): number | undefined {
  if (isJump(word) || isDirectCall(word)) return (word << 6) >> 6;
  if (word >>> 24 === 0x54 || matches(word, 0x7e000000, 0x34000000)) return (word << 8) >> 13;
  return matches(word, 0x7e000000, 0x36000000) ? (word << 13) >> 18 : undefined;
}

/** Disjoint sets of instructions, by their indexes, with what is known of each set. */
class Regions {
  private readonly parents: Int32Array;
  private readonly facts: Uint8Array;

  constructor(count: number) {
    this.parents = new Int32Array(count).map((_, i) => i);
    this.facts = new Uint8Array(count);
  }

  known(index: number): number {
    return this.facts[this.rootOf(index)] ?? 0;
  }

  learn(index: number, fact: number): void {
    this.facts[this.rootOf(index)] = this.known(index) | fact;
  }

  join(index: number, other: number): void {
    this.learn(index, this.known(other));
    this.parents[this.rootOf(other)] = this.rootOf(index);
  }

  private rootOf(index: number): number {
    const { parents } = this;
    while (parents[index] !== index) index = parents[index] = parents[parents[index] ?? 0] ?? 0;
    return index;
  }
}

/** `isOtherFunction` is asked about indexes outside `code`. */
function regionsOf(code: Buffer, count: number, isOtherFunction: (index: number) => boolean): Regions {
  const regions = new Regions(count);
  for (let i = 0; i < count; i++) {
    const word = code.readUInt32LE(i * INSTRUCTION_BYTES);
    const target = i + (branchDistance(word) ?? NaN);
    const [isInside, hasNext] = [target >= 0 && target < count, i + 1 < count];
    if (isDirectCall(word) || isIndirectCall(word) || writesLink(word)) {
      // Nothing is joined to what follows a call, which may be another function if the call never returns.
      regions.learn(i, IN_FRAME);
      if (isInside) regions.learn(target, IN_LINK);
      if (restoresRecord(word) && hasNext) regions.learn(i + 1, IN_LINK);
      continue;
    }
    const isTailCall = isJump(word) && !isInside && isOtherFunction(target);
    if (isReturn(word) || savesRecord(word) || isTailCall) regions.learn(i, IN_LINK);
    if (isInside) regions.join(i, target);
    const goesOn = !isJump(word) && !isIndirectJump(word) && !endsFlow(word);
    if (hasNext && goesOn && !setsFramePointer(word)) regions.join(i, i + 1);
  }
  return regions;
}

/** Visits the rules of the code from `start` to `end`. `isCovered` tells whether an address has a rule of another kind. */
export function forEachInferredRule(
  elf: ElfFile,
  registers: UnwindRegisters,
  { start, end }: { start: number; end: number },
  isCovered: (address: number) => boolean,
  visit: RuleVisitor,
): void {
  const byFrame = framePointerRule(registers);
  // The function may have moved the stack pointer.
  const byLink = { ...entryRule(registers), flags: RuleFlag.RETURN_IN_REGISTER | RuleFlag.GUESSED };
  for (const { addr, offset, size } of codeSections(elf)) {
    const first = Math.ceil(Math.max(start, Number(addr)) / INSTRUCTION_BYTES) * INSTRUCTION_BYTES;
    const count = Math.floor((Math.min(end, Number(addr) + size) - first) / INSTRUCTION_BYTES);
    if (count <= 0) continue;
    const addressOf = (index: number): number => first + index * INSTRUCTION_BYTES;
    const code = elf.read(offset + first - Number(addr), count * INSTRUCTION_BYTES);
    const regions = regionsOf(code, count, (index) => isCovered(addressOf(index)));
    for (let i = 0, last = byFrame; i <= count; i++) {
      const rule = i < count && regions.known(i) === IN_LINK ? byLink : byFrame;
      if (rule !== last) visit(addressOf(i), (last = rule));
    }
  }
}

export const codeSections = (elf: ElfFile): ElfFile["sections"] =>
  elf.sections.filter(({ flags }) => Number(flags) & SHF_EXECINSTR);
