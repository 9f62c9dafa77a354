/** Limits and tolerances as people type them. */
import { HitctlError } from "../../common/errors.ts";
import { I64_RANGE, parseCount } from "../../common/quantities.ts";

/** How far a key may rise: a share of its baseline value, in millionths, plus a count. */
export type Tolerance = { millionths: bigint; count: bigint } | "any";

export const NO_TOLERANCE: Tolerance = { millionths: 0n, count: 0n };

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

/** As `parseTolerance` reads it. */
export function toleranceText(tolerance: Tolerance): string {
  if (tolerance === "any") return tolerance;
  const { millionths, count } = tolerance;
  return millionths === 0n ? `${count}` : `${Number(millionths) / 10_000}%${count === 0n ? "" : `+${count}`}`;
}

export const magnitude = (value: bigint): bigint => (value < 0n ? -value : value);

/** How far `tolerance` lets a key rise that had `value`; null for any amount. */
export const slackOf = (value: bigint, tolerance: Tolerance): bigint | null =>
  tolerance === "any" ? null : (magnitude(value) * tolerance.millionths) / 1_000_000n + tolerance.count;

/** Splits `GLOB=VALUE` at its last `=`, since a key may hold one. `GLOB = VALUE` means the same. */
export function splitAssignment(text: string): [glob: string, value: string] | undefined {
  const at = text.lastIndexOf("=");
  if (at < 0) return undefined;
  const [glob, value] = [text.slice(0, at), text.slice(at + 1)];
  return [/^\s/.test(value) ? glob.trimEnd() : glob, value.trim()];
}
