/** Decides where a jump may be written over x86-64 code: only where nothing leads into the middle of it. */
import { PF_X, SegmentType } from "../../abi/elf.ts";
import { endOf, JUMP_BYTES, SHORT_JUMP_BYTES, type Moved } from "../../abi/x86-patches.ts";
import { isGoProgram } from "../calling-convention.ts";
import type { CodeRange } from "./call-frames.ts";
import type { FileCode } from "./file-code.ts";
import { possibleInwardJumps } from "./inward-jumps.ts";
import { flagsAreDead, LONGEST_INSTRUCTION, movedOf } from "./moved.ts";
import { holds } from "./outline.ts";
import { branchTarget, iced, instructionsOf, type Instruction } from "./x86.ts";

export interface Detour {
  /** What the jump would displace. Empty if not even the first instruction can be moved. */
  moved: Moved[];
  /** Otherwise only a breakpoint may be put there. */
  takesJump: boolean;
  /** Where only a short jump is safe: the padding before the function, which takes the long one. */
  hop?: number;
}

/** Where one function's instructions may lead. */
export interface Targets {
  direct: Set<number>;
  /** The addresses that it puts in registers, if it also has an indirect jump. */
  taken: number[] | undefined;
}

const MAX_PADDING = 64;
const MAX_CASES = 1 << 16;
const CHUNK_BYTES = 16 << 20;

/** Undefined if the range holds something else than instructions. */
export function targetsIn(code: FileCode, range: CodeRange): Targets | undefined {
  const { FlowControl, Mnemonic, OpKind } = iced();
  const [direct, taken] = [new Set<number>(), [] as number[]];
  let jumpsIndirectly = false;
  for (const instruction of instructionsOf(code.bytes(range), range.start, 64)) {
    const flow = instruction.flowControl;
    if (flow === FlowControl.Next) {
      const { mnemonic } = instruction;
      if (mnemonic === Mnemonic.Lea && instruction.isIpRelMemoryOperand)
        taken.push(Number(instruction.ipRelMemoryAddress));
      else if (mnemonic === Mnemonic.Mov && [OpKind.Immediate32, OpKind.Immediate32to64].includes(instruction.op1Kind))
        taken.push(...[instruction.immediate32].filter((value) => holds(range, value)));
    } else if (instruction.isInvalid) return undefined;
    else if (flow === FlowControl.IndirectBranch) jumpsIndirectly = true;
    else direct.add(branchTarget(instruction) ?? 0);
  }
  return { direct, taken: jumpsIndirectly ? taken : undefined };
}

const isPadding = ({ mnemonic }: Instruction): boolean =>
  [iced().Mnemonic.Nop, iced().Mnemonic.Int3].includes(mnemonic);

/** The instructions in the `size` bytes at `address`. A shorter function must be followed by padding. */
function displaced(code: FileCode, address: number, size: number): Detour {
  const bytes = code.bytes({ start: address, end: address + size + LONGEST_INSTRUCTION });
  const range = code.rangeAt(address);
  const moved: Moved[] = [];
  for (const instruction of instructionsOf(bytes, address, 64)) {
    const [at, last] = [Number(instruction.ip), moved.at(-1)];
    if (at >= address + size) return { moved, takesJump: flagsAreDead(code, address) };
    if (last && !range) break;
    if (last?.flow === "end" || last?.flow === "jump") {
      if (code.rangeAt(at) || !isPadding(instruction)) break;
      continue;
    }
    const next = movedOf(instruction, bytes, address);
    if (next && !last) moved.push(next);
    // A call would return into the jump, and so would the handler of a trap.
    if (!next || last?.flow.endsWith("call") || instruction.flowControl === iced().FlowControl.Interrupt) break;
    // Every goroutine returns to the second byte of a function that begins with a nop.
    if (last && range && (!holds(range, at) || (last.bytes === "90" && isGoProgram(code.elf)))) break;
    if (last) moved.push(next);
  }
  return { moved, takesJump: false };
}

/** Code that runs through the padding before a function gets to its entry, so a jump to its stub there changes nothing. */
function paddingBefore(code: FileCode, address: number): number | undefined {
  let start = address;
  while (start > address - MAX_PADDING && code.isExecutable(start - 1) && !code.rangeAt(start - 1)) start--;
  if (address - start < JUMP_BYTES || !code.rangeAt(start - 1)) return undefined;
  for (const instruction of instructionsOf(code.bytes({ start, end: address }), start, 64))
    if (!isPadding(instruction)) return undefined;
  return start;
}

/** Where code could be entered within the jump. */
function innerPlaces(moved: readonly Moved[], size: number): number[] {
  const [{ address }, last] = [moved[0] as Moved, moved.at(-1) as Moved];
  const padding = Array.from({ length: address + size - endOf(last) }, (_, i) => endOf(last) + i);
  return [...moved.slice(1).map((one) => one.address), ...padding];
}

/** The cases of a switch, were there a table of distances at `table`. It ends before the first that is no code. */
function* casesAt(code: FileCode, table: number): Generator<number> {
  for (let at = table; at < table + 4 * MAX_CASES; at += 4) {
    const entry = code.data(at, 4);
    if (entry.length < 4 || !code.isExecutable(table + entry.readInt32LE())) return;
    yield table + entry.readInt32LE();
  }
}

/** Those of `addresses` that the file's data or relocations mention, as a table of labels does. */
function mentionedInData(code: FileCode, addresses: ReadonlySet<number>): Set<number> {
  const mentioned = new Set<number>();
  const { segments, sections } = code.elf;
  const isData = ({ type, flags }: (typeof segments)[number]): boolean => type === SegmentType.LOAD && !(flags & PF_X);
  // An older linker puts constants into the segment of the code.
  const constants = sections.filter(({ name }) => /^\.(rodata|rela)/.test(name));
  const places = [
    ...segments.filter(isData).map(({ offset, filesz }) => ({ offset, size: filesz })),
    ...constants.filter(({ addr }) => code.isExecutable(Number(addr))),
  ];
  for (const { offset, size } of addresses.size > 0 ? places : []) {
    for (let done = offset % 4 === 0 ? 0 : 4 - (offset % 4); done < size; done += CHUNK_BYTES) {
      const data = code.elf.readUpTo(offset + done, Math.min(CHUNK_BYTES, size - done));
      for (let at = 0; at + 4 <= data.length; at += 4)
        if (addresses.has(data.readUInt32LE(at))) mentioned.add(data.readUInt32LE(at));
    }
  }
  return mentioned;
}

class InwardPaths {
  private readonly targets = new Map<number, Targets | undefined>();
  private readonly functionStarts: Set<number>;
  private readonly sources: Map<number, number[]>;

  constructor(
    private readonly code: FileCode,
    addresses: readonly number[],
  ) {
    this.functionStarts = new Set(code.functions.map(({ address }) => Number(address)));
    const jumps = addresses.map((start) => ({ start, end: start + JUMP_BYTES }));
    this.sources = jumps.length > 0 ? possibleInwardJumps(code, jumps) : new Map();
  }

  targetsAround(address: number): Targets | undefined {
    const range = this.code.rangeAt(address);
    if (range && !this.targets.has(range.start)) this.targets.set(range.start, targetsIn(this.code, range));
    return range && this.targets.get(range.start);
  }

  /** Whether any code may lead to `inner`, which are places in the jump at `address`. */
  mayReach(address: number, inner: readonly number[]): boolean {
    const { code } = this;
    const leadsIn = (source: number): boolean => inner.some((at) => this.targetsAround(source)?.direct.has(at) ?? true);
    const wouldLeadIn = (source: number): boolean => {
      const bytes = code.bytes({ start: source, end: source + JUMP_BYTES });
      const size = bytes[0] === 0xeb || (bytes[0] ?? 0) >> 4 === 7 ? 1 : 4;
      return inner.includes(source + 1 + size + bytes.readIntLE(1, size));
    };
    if (inner.some((at) => this.functionStarts.has(at))) return true;
    if ([address, ...(this.sources.get(address) ?? []).filter(wouldLeadIn)].some(leadsIn)) return true;
    const range = code.rangeAt(address) as CodeRange;
    // From an address of its own code, a function could compute any other.
    return (this.targetsAround(address)?.taken ?? []).some(
      (taken) => holds(range, taken) || [...casesAt(code, taken)].some((target) => inner.includes(target)),
    );
  }
}

function provenDetours(code: FileCode, addresses: readonly number[], size: number): Detour[] {
  const detours = addresses.map((address) => displaced(code, address, size));
  // A jump over a single instruction needs no proof.
  const unproven = detours
    .map((detour, i) => ({
      detour,
      address: addresses[i] ?? 0,
      inner: detour.takesJump ? innerPlaces(detour.moved, size) : [],
    }))
    .filter(({ inner }) => inner.length > 0);
  const paths = new InwardPaths(
    code,
    unproven.map(({ address }) => address),
  );
  const withTables = unproven.filter(({ address }) => paths.targetsAround(address)?.taken);
  const mentioned = mentionedInData(code, new Set(withTables.flatMap(({ inner }) => inner)));
  for (const { detour, address, inner } of unproven)
    detour.takesJump = !inner.some((at) => mentioned.has(at)) && !paths.mayReach(address, inner);
  return detours;
}

/** One for each address. */
export function detoursAt(code: FileCode, addresses: readonly number[]): Detour[] {
  const detours = provenDetours(code, addresses, JUMP_BYTES);
  const others = addresses.flatMap((address, i) => {
    const hop = detours[i]?.takesJump ? undefined : paddingBefore(code, address);
    return hop === undefined ? [] : { address, hop, i };
  });
  const short = provenDetours(
    code,
    others.map(({ address }) => address),
    SHORT_JUMP_BYTES,
  );
  others.forEach(({ hop, i }, at) => short[at]?.takesJump && (detours[i] = { ...short[at], hop }));
  return detours;
}
