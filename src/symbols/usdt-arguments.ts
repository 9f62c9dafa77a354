/** A USDT marker describes each argument as SIZE@OPERAND, in its assembler's syntax. A negative size means signed. */
import { Machine } from "../abi/elf.ts";
import type { ArgumentLocation, UserArgument } from "./user-site.ts";

/** What the operands of one marker are read against. */
export interface MarkerContext {
  machine: number;
  /** The marker's own address. */
  address: bigint;
  /** Whether the file is always loaded at the addresses that it was linked for. */
  isFixed: boolean;
  /** Undefined unless exactly one symbol has that name. */
  addressOf(symbol: string): bigint | undefined;
}

type Size = UserArgument["size"];

const UNREADABLE: ArgumentLocation = { kind: "unreadable" };

function integer(text: string): bigint | undefined {
  const [, sign, digits] = /^([-+]?)(0x[0-9a-f]{1,16}|0|[1-9]\d{0,19})$/i.exec(text) ?? [];
  if (digits === undefined) return undefined;
  return sign === "-" ? -BigInt(digits) : BigInt(digits);
}

function constant(text: string): ArgumentLocation {
  const value = integer(text);
  return value === undefined ? UNREADABLE : { kind: "constant", value };
}

function memory(
  base: string | undefined,
  offset: bigint | undefined,
  index?: string | null,
  scale = 1,
): ArgumentLocation {
  if (base === undefined || offset === undefined || index === null) return UNREADABLE;
  if (BigInt.asIntN(32, offset) !== offset) return UNREADABLE;
  return { kind: "memory", base, offset, ...(index && { index: { register: index, scale } }) };
}

const X86_WIDTHS: [Size, RegExp][] = [
  [8, /^%r(?:([89]|1[0-5])|([a-d])x|([sd]i|[sbi]p))$/],
  [4, /^%(?:r([89]|1[0-5])d|e([a-d])x|e([sd]i|[sb]p))$/],
  [2, /^%(?:r([89]|1[0-5])w|([a-d])x|([sd]i|[sb]p))$/],
  [1, /^%(?:r([89]|1[0-5])b|([a-d])[lh]|([sd]i|[sb]p)l)$/],
];

/** The whole register of which `operand` names a part, and the size of that part. */
function x86Register(operand: string): { register: string; width: Size } | undefined {
  for (const [width, pattern] of X86_WIDTHS) {
    const [found, numbered, letter, pointer] = pattern.exec(operand) ?? [];
    if (found) return { register: `r${numbered ?? pointer ?? `${letter}x`}`, width };
  }
  return undefined;
}

const wordSize = (machine: number): Size => (machine === Machine.I386 ? 4 : 8);

/** i386 code reaches its variables from a register that points to the global offset table: `table@GOTOFF(%ebx)`. */
const SYMBOL_TERM = /^\+?([A-Za-z_.][\w.$]*)(@GOTOFF)?$/;

/** The value of a sum such as `8+table`. One that `moves` is an address in the file, and changes with where that is loaded. */
function sumOf(text: string, context: MarkerContext): { value: bigint; moves: boolean } | undefined {
  let [value, moves] = [0n, false];
  for (const term of text === "" ? [] : text.split(/(?=[-+])/)) {
    const [, symbol, fromTable] = SYMBOL_TERM.exec(term) ?? [];
    const amount = symbol ? context.addressOf(symbol) : integer(term);
    const origin = fromTable ? context.addressOf("_GLOBAL_OFFSET_TABLE_") : 0n;
    if (amount === undefined || origin === undefined || (symbol && moves)) return undefined;
    value += amount - origin;
    if (symbol && !fromTable) moves = true;
  }
  return { value, moves };
}

/** DISPLACEMENT(BASE,INDEX,SCALE), of which any part may be missing. */
function x86Memory(operand: string, context: MarkerContext): ArgumentLocation {
  const [found, displacement = "", baseText, indexText, scaleText = "1"] =
    /^([^(]*)(?:\((?!\))(%\w+)?(?:,(%\w+)(?:,([1248]))?)?\))?$/.exec(operand) ?? [];
  const sum = found ? sumOf(displacement, context) : undefined;
  // An address in narrower registers would be cut to their width.
  const [base, index] = [baseText, indexText].map((text) => {
    const part = text === undefined ? undefined : x86Register(text);
    return text && (part?.width === wordSize(context.machine) ? part.register : null);
  });
  if (!sum || base === null || index === null || index === "rip") return UNREADABLE;
  const scale = Number(scaleText);
  const fromMarker = sum.value - context.address;
  if (base === "rip") return sum.moves && !index ? memory("rip", fromMarker) : UNREADABLE;
  if (!sum.moves) {
    // With no base, the index stands in for one: 4 * i is i + 3 * i.
    return base ? memory(base, sum.value, index, scale) : memory(index, sum.value, index, scale - 1);
  }
  if (base && index) return context.isFixed ? memory(base, sum.value, index, scale) : UNREADABLE;
  return memory("rip", fromMarker, base ?? index, scale);
}

function x86Location(operand: string, size: Size, context: MarkerContext): ArgumentLocation {
  if (operand.startsWith("$")) {
    const sum = operand === "$" ? undefined : sumOf(operand.slice(1), context);
    return sum && (context.isFixed || !sum.moves) ? { kind: "constant", value: sum.value } : UNREADABLE;
  }
  const part = x86Register(operand);
  if (!part) return x86Memory(operand, context);
  // On i386 an argument of 8 bytes takes two registers, and the marker names only one.
  if (size > part.width) return UNREADABLE;
  return { kind: "register", register: part.register, ...(operand.endsWith("h") && { secondByte: true }) };
}

function arm64Register(operand: string): string | undefined {
  const [, number] = /^[xw]([12]?\d|30)$/.exec(operand) ?? [];
  return operand === "sp" ? operand : number && `x${number}`;
}

/** `:lo12:table+8` is the place of that address in its page, which the base register points to. Loading does not change it. */
function arm64Offset(text: string, context: MarkerContext): bigint | undefined {
  if (!text.startsWith(":lo12:")) return integer(text);
  const sum = sumOf(text.slice(":lo12:".length), context);
  return sum && BigInt.asUintN(12, sum.value);
}

function arm64Location(operand: string, context: MarkerContext): ArgumentLocation {
  if (/^[xw]zr$/.test(operand)) return constant("0");
  const register = arm64Register(operand);
  if (register) return { kind: "register", register };
  const [, base, offset = "0", index, shift = "0"] =
    /^\[(\w+)(?:,#?(-?\d\w*|:lo12:[^\]]+)|,(x\d+)(?:,lsl#?([0-3]))?)?\]$/.exec(operand) ?? [];
  if (base === undefined) return constant(operand.replace(/^#/, ""));
  return memory(
    arm64Register(base),
    arm64Offset(offset, context),
    index && (arm64Register(index) ?? null),
    2 ** Number(shift),
  );
}

/** sys/sdt.h allows no more. */
const MAX_ARGUMENTS = 12;
const MAX_TEXT_LENGTH = 4096;

/** Spaces separate arguments, but may also come inside brackets, around a sum's signs and in Intel's syntax. */
const wordsOf = (text: string): string[] =>
  text
    .replace(/\s+/g, " ")
    .replace(/\[[^\]]*\]|\([^)]*\)| ?\+ ?| ?- | PTR |@OFFSET /g, (group) => group.replaceAll(" ", ""))
    .match(/\S+/g) ?? [];

function parseArgument(word: string, context: MarkerContext): UserArgument {
  const { machine } = context;
  const [, minus, stated, operand = word] = /^(-?)([1248])@(.+)$/.exec(word) ?? [];
  // Markers in assembly may state no size. The argument is then a whole register, or else a word, and signed.
  const size = stated ? (Number(stated) as Size) : naturalSize(operand, machine);
  const location = machine === Machine.AARCH64 ? arm64Location(operand, context) : x86Location(operand, size, context);
  return { size, signed: minus !== "", location };
}

const naturalSize = (operand: string, machine: number): Size =>
  (machine === Machine.AARCH64 ? (operand.startsWith("w") ? 4 : 8) : x86Register(operand)?.width) ?? wordSize(machine);

export const parseUsdtArguments = (text: string, context: MarkerContext): UserArgument[] =>
  (text.length > MAX_TEXT_LENGTH ? [] : wordsOf(text))
    .slice(0, MAX_ARGUMENTS)
    .map((word) => parseArgument(word, context));
