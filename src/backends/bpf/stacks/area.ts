/**
 * What the routines that take a stack share. Each is given one area in r1, keeps it in r9, and answers with a number.
 * All are global, so that the verifier follows each once, however many frames a stack has.
 */
import { callRoutine, exit, jumpIf, Label, load, mov, store } from "../../../abi/bpf-instructions.ts";
import type { Instruction, Listing, Operand, Register } from "../../../abi/bpf-instructions.ts";
import { array, bytes, struct, u64 } from "../../../abi/layout.ts";
import { MAX_STACK_FRAMES } from "../../../common/limits.ts";
import { WORD } from "../maps/rows.ts";
import { CHUNK_FRAMES, packedRule } from "./maps.ts";

export const MAX_REGISTERS = 34;
export const WINDOW_BYTES = 512;
/** An odd number by which a word is multiplied, for a hash in its high bits. */
export const SCATTER = 0x9e3779b97f4a7c15n;
/** The last frame may take two words, and two marks may follow it. */
export const MAX_WORDS = MAX_STACK_FRAMES + 4;

/** An address plus `shift` is the offset in the file. */
export const knownMapping = struct({ start: u64, end: u64, shift: u64, file: u64 });
export const KNOWN_MAPPINGS = 4;

export const stackArea = struct({
  registers: bytes(MAX_REGISTERS * WORD),
  /** Where these two registers are on the stack, until they are needed; 0 if `registers` has them. */
  ...{ fpAt: u64, baseAt: u64 },
  /** Each is 0 or not, as in symbols/unwind/unwinder.ts. */
  ...{ hasAll: u64, isExact: u64, wasGuessed: u64 },
  ...{ wanted: u64, skip: u64, pid: u64 },
  /** What is looked up, and what is found there. */
  ...{ address: u64, file: u64, shift: u64, rule: packedRule },
  ...{ mappings: array(knownMapping, KNOWN_MAPPINGS), mappingCount: u64, link: u64 },
  /** The flags that a mapping must have. */
  protection: u64,
  buffer: bytes(MAX_REGISTERS * WORD),
  /** One read of the stack serves several frames. */
  ...{ windowStart: u64, windowEnd: u64, window: bytes(WINDOW_BYTES), word: u64 },
  ...{ outer: u64, count: u64 },
  /** These are never written. They fill up the first chunk. */
  zeros: bytes(CHUNK_FRAMES * WORD),
  frames: bytes(MAX_WORDS * WORD),
});

export const AREA = "r9";
export const Area = stackArea.offsets;
type AreaWord = keyof typeof Area;

export const get = (register: Register, word: AreaWord): Instruction => load(8, register, AREA, Area[word]);

export const put = (word: AreaWord, value: Operand): Instruction => store(8, AREA, Area[word], value);

export const answer = (value: Operand): Listing => [mov("r0", value), exit()];

/** The call of a routine on the area in r1. Its other arguments are that many numbers. */
export function areaRoutine(name: string, numbers: number, generate: () => Listing): Instruction {
  const body = (noArea: Label): Listing => [
    jumpIf("r1", "==", 0, noArea),
    mov(AREA, "r1"),
    generate(),
    noArea,
    answer(0),
  ];
  return callRoutine(name, () => body(new Label()), { memoryBytes: stackArea.size, numbers });
}

/** The same, from within another routine. */
export const inArea = (name: string, numbers: number, generate: () => Listing): Listing => [
  mov("r1", AREA),
  areaRoutine(name, numbers, generate),
];
