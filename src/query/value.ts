import { linuxErrnoName } from "../abi/errno.ts";
import type { IntegerType } from "./event.ts";

/** A key's or capture's value. Strings are escaped as `eventText` does; null could not be read. */
export type Value = bigint | string | null;

export function integerValue(value: bigint, display: IntegerType["display"]): Value {
  if (display === "address") return `0x${BigInt.asUintN(64, value).toString(16)}`;
  if (display === "errno") return linuxErrnoName(Number(value)) ?? value;
  return value;
}
