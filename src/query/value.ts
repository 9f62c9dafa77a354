import { linuxErrnoName } from "../abi/errno.ts";
import type { IntegerType } from "./event.ts";
import { isStack, stackText, type Stack } from "./stack.ts";

/** A key's or capture's value. Strings are escaped as `eventText` does; null could not be read. */
export type Value = bigint | string | Stack | null;

/** For where a stack has to be one string. */
export const flattened = <T>(value: T | Stack): T | string => (isStack(value) ? stackText(value) : value);

/** A stream has many hits in each second, and a Date is slow to print. */
let lastSecond = { digits: "", text: "" };

/** Nanoseconds since 1970 in RFC 3339, in UTC. */
function timeText(nanoseconds: bigint): string {
  const all = String(nanoseconds).padStart(10, "0");
  const digits = all.slice(0, -9);
  if (digits !== lastSecond.digits)
    lastSecond = { digits, text: new Date(Number(digits) * 1000).toISOString().slice(0, 20) };
  return `${lastSecond.text}${all.slice(-9)}Z`;
}

export function integerValue(value: bigint, display: IntegerType["display"]): Value {
  if (display === "address") return `0x${BigInt.asUintN(64, value).toString(16)}`;
  if (display === "errno") return linuxErrnoName(Number(value)) ?? value;
  return display === "time" ? timeText(value) : value;
}

/** RFC 3339, as nanoseconds since 1970. */
export function parseTime(text: string): bigint | undefined {
  const form = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:[.,](\d{1,9}))?(Z|[-+]\d\d:\d\d)$/;
  const [, day = "", clock, fraction = "", zone] = form.exec(text) ?? [];
  const milliseconds = Date.parse(`${day}T${clock}${zone}`);
  // Date takes the 30th of February for a day in March.
  if (!(milliseconds >= 0) || !new Date(day).toISOString().startsWith(day)) return undefined;
  return BigInt(milliseconds) * 1_000_000n + BigInt(fraction.padEnd(9, "0"));
}
