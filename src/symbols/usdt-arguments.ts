/** A USDT marker describes each argument as SIZE@OPERAND, in its assembler's syntax. A negative size means signed. */
import { Machine } from "../abi/elf.ts";
import type { ArgumentLocation, UserArgument } from "./user-site.ts";

/** How far a symbol lies from the marker, if that is known. */
export type DistanceTo = (symbol: string) => bigint | undefined;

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

/** The register whose low part `operand` names; %ah and the like are no low part. */
function x86Register(operand: string): string | undefined {
  const [, numbered, letter, pointer] =
    /^%(?:r([89]|1[0-5])[dwb]?|[re]?([a-d])[xl]|[re]?([sd]i|[sb]p)l?)$/.exec(operand) ?? [];
  const name = numbered ?? pointer ?? (letter && `${letter}x`);
  return name && `r${name}`;
}

/** `8+table(%rip)` and `table+8(%rip)`. */
function relativeToMarker(displacement: string, distanceTo: DistanceTo): ArgumentLocation {
  const [, before = "0", symbol, after = "0"] = /^(?:(-?\d+)\+)?([A-Za-z_][\w.$]*)([-+]\d+)?$/.exec(displacement) ?? [];
  const [distance, first, second] = [symbol ? distanceTo(symbol) : undefined, integer(before), integer(after)];
  if (distance === undefined || first === undefined || second === undefined) return UNREADABLE;
  return memory("rip", distance + first + second);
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

function x86Location(operand: string, distanceTo: DistanceTo): ArgumentLocation {
  if (operand.startsWith("$")) return constant(operand.slice(1));
  const register = x86Register(operand);
  if (register) return { kind: "register", register };
  const [, displacement = "", base, index, scale = "1"] =
    /^([^(]*)\((%\w+)(?:,(%\w+)(?:,([1248]))?)?\)$/.exec(operand) ?? [];
  if (base === undefined) return UNREADABLE;
  if (base === "%rip") return relativeToMarker(displacement, distanceTo);
  return memory(x86Register(base), integer(displacement || "0"), index && (x86Register(index) ?? null), Number(scale));
}

function arm64Register(operand: string): string | undefined {
  const [, number] = /^[xw]([12]?\d|30)$/.exec(operand) ?? [];
  return operand === "sp" ? operand : number && `x${number}`;
}

function arm64Location(operand: string): ArgumentLocation {
  if (/^[xw]zr$/.test(operand)) return constant("0");
  const register = arm64Register(operand);
  if (register) return { kind: "register", register };
  const [, base, offset = "0", index, shift = "0"] =
    /^\[(\w+)(?:,#?(-?\d\w*)|,(x\d+)(?:,lsl#?([0-3]))?)?\]$/.exec(operand) ?? [];
  if (base === undefined) return constant(operand.replace(/^#/, ""));
  return memory(arm64Register(base), integer(offset), index && (arm64Register(index) ?? null), 2 ** Number(shift));
}

/** sys/sdt.h allows no more. */
const MAX_ARGUMENTS = 12;
const MAX_TEXT_LENGTH = 4096;

export function parseUsdtArguments(text: string, machine: number, distanceTo: DistanceTo): UserArgument[] {
  if (text.length > MAX_TEXT_LENGTH) return [];
  // Spaces separate arguments, but may also come inside brackets.
  const words = text.replace(/\[[^\]]*\]|\([^)]*\)/g, (group) => group.replaceAll(" ", "")).match(/\S+/g) ?? [];
  return words.slice(0, MAX_ARGUMENTS).map((word) => {
    const [, minus, size, operand] = /^(-?)([1248])@(.+)$/.exec(word) ?? [];
    if (operand === undefined) return { size: 8, signed: true, location: UNREADABLE };
    const location = machine === Machine.AARCH64 ? arm64Location(operand) : x86Location(operand, distanceTo);
    return { size: Number(size) as UserArgument["size"], signed: minus === "-", location };
  });
}
