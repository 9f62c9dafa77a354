/** Limits and tolerances as people type them. */
import { HitctlError } from "../errors.ts";
import { checkRange, I64_RANGE, parseBigInteger, type Range } from "../quantities.ts";

/** How far a key may rise: a share of its baseline value, in millionths, plus a count. */
export type Tolerance = { millionths: bigint; count: bigint } | "any";

export const NO_TOLERANCE: Tolerance = { millionths: 0n, count: 0n };

const exponents: Record<string, number> = { "": 0, k: 3, K: 3, M: 6, G: 9 };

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

/** `5%`, `10`, `5%+10` or `any`. */
export function parseTolerance(text: string, what: string): Tolerance {
  if (text === "any") return text;
  const [, percent, fraction = "", extra] = /^(\d{1,6})(?:\.(\d{1,4}))? ?%(?: ?\+ ?(\d[\w.]*))?$/.exec(text) ?? [];
  const countIn = (part: string): bigint => parseCount(part, what, { ...I64_RANGE, min: 0n });
  if (percent !== undefined) {
    return { millionths: BigInt(percent + fraction.padEnd(4, "0")), count: countIn(extra ?? "0") };
  }
  if (/^\d[\d_]*(?:\.0)?$|^\d[\d_.]*[kKMG]$/.test(text)) return { millionths: 0n, count: countIn(text) };
  throw new HitctlError("USAGE", `${what} takes a tolerance, not '${text}'`, {
    hint: "write a percentage (5%), a number of hits (10), both (5%+10), or any",
  });
}

/** Splits `GLOB=VALUE` at its last `=`, since a key may hold one. `GLOB = VALUE` means the same. */
export function splitAssignment(text: string): [glob: string, value: string] | undefined {
  const at = text.lastIndexOf("=");
  if (at < 0) return undefined;
  const [glob, value] = [text.slice(0, at), text.slice(at + 1)];
  return [/^\s/.test(value) ? glob.trimEnd() : glob, value.trim()];
}
