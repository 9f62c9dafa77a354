/** Numbers as people type them. `what` names the flag or field in an error. */
import { HitctlError } from "./errors.ts";

export interface Range<T> {
  min: T;
  max: T;
}

export const MAX_U64 = 2n ** 64n - 1n;
export const I64_RANGE: Range<bigint> = { min: -(2n ** 63n), max: 2n ** 63n - 1n };

const notA = (kind: string, what: string, text: string, examples: string): HitctlError =>
  new HitctlError("USAGE", `${what} takes ${kind}, not '${text}'`, { hint: `write it like ${examples}` });

const outOfRange = (what: string, value: string, min: string, max: string): HitctlError =>
  new HitctlError("OUT_OF_RANGE", `${what} ${value} is out of range`, { hint: `use ${min} to ${max}` });

export function checkRange<T extends number | bigint>(value: T, what: string, { min, max }: Range<T>): T {
  if (value >= min && value <= max) return value;
  throw outOfRange(what, `${value}`, `${min}`, `${max}`);
}

const exponents: Record<string, number> = { "": 0, k: 3, K: 3, M: 6, G: 9 };

/** `42`, `-1`, `0x2a`, `1_000` or `10k`. */
export function parseBigInteger(text: string, what: string, range: Range<bigint>): bigint {
  const [, sign, hex, decimal, suffix = ""] =
    /^([+-]?)(?:(0[xX][0-9a-fA-F]{1,32})|(\d{1,40}(?:_\d{1,40}){0,12})([kKMG]?))$/.exec(text) ?? [];
  const digits = hex ?? decimal?.replaceAll("_", "");
  if (digits === undefined) throw notA("an integer", what, text, "42, 0x2a, 1_000 or 10k");
  const magnitude = BigInt(digits) * 10n ** BigInt(exponents[suffix] ?? 0);
  return checkRange(sign === "-" ? -magnitude : magnitude, what, range);
}

export const parseInteger = (text: string, what: string, { min, max }: Range<number>): number =>
  Number(parseBigInteger(text, what, { min: BigInt(min), max: BigInt(max) }));

const millisecondsPer: Record<string, number> = { ms: 1, s: 1000, "": 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** Timers hold 31 bits of milliseconds. */
const MAX_DURATION_DAYS = 24;

/** `500ms`, `1.5s`, `2m`, `1h` or `1d`, in milliseconds. A bare number is seconds. */
export function parseDuration(text: string, what: string): number {
  const [, amount, unit = ""] = /^(\d{1,15}(?:\.\d{1,9})?|\.\d{1,9})(ms|s|m|h|d)?$/.exec(text) ?? [];
  if (amount === undefined) throw notA("a duration", what, text, "500ms, 10s, 2m or 1h");
  const milliseconds = Math.round(Number(amount) * (millisecondsPer[unit] ?? 1));
  if (milliseconds >= 1 && milliseconds <= MAX_DURATION_DAYS * 86_400_000) return milliseconds;
  throw outOfRange(what, text, "1ms", `${MAX_DURATION_DAYS}d`);
}

/** `4096`, `64k`, `8M` or `1GiB`, in bytes. Every suffix is a power of 1024. */
export function parseSize(text: string, what: string, range: Range<number>): number {
  const [, amount, unit] = /^(\d{1,15})(?:([kmg])(?:i?b)?|b)?$/i.exec(text) ?? [];
  if (amount === undefined) throw notA("a size", what, text, "4096, 64k or 8M");
  const bytes = Number(amount) * 1024 ** (unit ? "kmg".indexOf(unit.toLowerCase()) + 1 : 0);
  if (bytes >= range.min && bytes <= range.max) return bytes;
  throw outOfRange(what, text, sizeText(range.min), sizeText(range.max));
}

export function sizeText(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** What `parseBigInteger` takes, and whole numbers as other programs write them: `1.5k`, `50.0`, `1e6`. */
export function parseCount(text: string, what: string, range: Range<bigint> = I64_RANGE): bigint {
  if (/^[+-]?[1-9]\d{0,2}(?:[.,]\d{3})+$/.test(text)) {
    throw new HitctlError("USAGE", `${what} is '${text}', which is read differently from country to country`, {
      hint: `write ${text.replace(/[.,]/g, "")} or ${text.replace(/[.,]/g, "_")} if that is what you mean`,
    });
  }
  const [, whole, fraction = "", power, suffix = ""] =
    /^([+-]?\d{1,20})(?:\.(\d{1,20}))?(?:[eE]\+?(\d{1,2})|([kKMG]))?$/.exec(text) ?? [];
  const digits = fraction.replace(/0+$/, "");
  const exponent = (power === undefined ? (exponents[suffix] ?? 0) : Number(power)) - digits.length;
  if (whole === undefined || exponent < 0) return parseBigInteger(text, what, range);
  return checkRange(BigInt(whole + digits) * 10n ** BigInt(exponent), what, range);
}
