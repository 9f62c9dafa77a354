/** Chooses the instruction that stands for a function's entry, since the kernel cannot probe every x86 instruction. */
import { iced, instructionsOf, jumpsTo, registersWritten } from "./x86.ts";

const MAX_INSTRUCTIONS_PASSED = 16;

/** The kernel refuses an instruction that starts with a lock prefix or one of four segment prefixes. */
const REFUSED_PREFIXES = [0xf0, 0x26, 0x2e, 0x36, 0x3e];
/** Segment and address-size prefixes may come before an AVX prefix. */
const HARMLESS_PREFIXES = [0x64, 0x65, 0x67];
/** By its first byte, the length of an AVX prefix. The opcode follows. */
const AVX_PREFIX_LENGTHS: Partial<Record<number, number>> = { 0xc5: 2, 0xc4: 3, 0x62: 4 };

/**
 * The kernel goes by an AVX instruction's opcode as if there were no prefix. It takes these for a jump, a call, a return
 * or a nop, so it skips the instruction or resumes in the wrong place.
 */
const isMistakenOpcode = (opcode: number): boolean =>
  opcode >> 4 === 0x7 || [0x90, 0x9a, 0x9d, 0xc2, 0xc3, 0xca, 0xcb, 0xe8, 0xe9, 0xea, 0xeb, 0xff].includes(opcode);

/** What a probe on the instruction at `at` may come to. The kernel also refuses many AVX instructions. */
function hazardAt(code: Buffer, at: number): "corrupts" | "refused" | undefined {
  while (HARMLESS_PREFIXES.includes(code[at] ?? 0)) at++;
  const prefixLength = AVX_PREFIX_LENGTHS[code[at] ?? 0];
  if (prefixLength !== undefined) return isMistakenOpcode(code[at + prefixLength] ?? 0) ? "corrupts" : "refused";
  return REFUSED_PREFIXES.includes(code[at] ?? 0) ? "refused" : undefined;
}

export const takesProbe = (code: Buffer): boolean => hazardAt(code, 0) === undefined;

/** The first instruction with no hazard, if every call gets there just once and with its arguments in their registers. */
function firstSafeInstruction(
  code: Buffer,
  bits: 32 | 64,
  holdsArgument: (name: string) => boolean,
): number | undefined {
  const { FlowControl, Register } = iced();
  let passed = 0;
  for (const instruction of instructionsOf(code, 0, bits)) {
    const at = Number(instruction.ip);
    if (!hazardAt(code, at)) return jumpsTo(code, bits, (target) => target <= at) ? undefined : at;
    if (instruction.flowControl !== FlowControl.Next || ++passed > MAX_INSTRUCTIONS_PASSED) break;
    const written = registersWritten(instruction).map((register) => Register[register].toLowerCase());
    if (written.some((name) => name === "rsp" || holdsArgument(name))) break;
  }
  return undefined;
}

/**
 * How far into `code`, which runs from a function's entry to its end, the probe goes. Undefined if a probe would corrupt
 * the program. Where the kernel may merely refuse, it is left to say so, which it does only for 64-bit code.
 */
export function probePoint(code: Buffer, bits: 32 | 64, holdsArgument: (name: string) => boolean): number | undefined {
  const hazard = hazardAt(code, 0);
  if (!hazard) return 0;
  return firstSafeInstruction(code, bits, holdsArgument) ?? (hazard === "refused" && bits === 64 ? 0 : undefined);
}
