/** What many JSON results share. schemas/ is generated from the types of the results, and from their doc comments. */
import { isExact, type Caveat } from "../counting/caveats.ts";
import type { ErrorCode } from "../common/errors.ts";
import type { WorkloadEnd } from "../workload/workload.ts";

// In a schema, a plain `bigint` or `number` is an integer from 0 up. These two stand for other numbers.
export type Signed<Integer = bigint> = Integer;
export type Real = number;
/** UTC, in ISO 8601. @pattern ^\d{4}-\d\d-\d\dT[\d:.]+Z$ */
export type Time = string;
/** An unsigned 64-bit number. @pattern ^\d+$ */
export type Token = string;
/** @pattern ^0x[0-9a-fA-F]+$ */
export type Hexadecimal = string;
export type ErrorJson = { code: ErrorCode; message: string; hint: string };
/** How the command ended. */
export type WorkloadJson = {
  exit_code: number | null;
  signal: string | null;
  /** Only if hitctl ended it at its `--timeout`. */
  timed_out?: true;
};
/** `elapsed_seconds` is how long a target was looked at. */
export type Timed<Json> = Json & { elapsed_seconds: Real };
export type Ended<Json> = Json & { workload: WorkloadJson };

export interface Exactness {
  /** False if a caveat makes the numbers inexact. */
  exact: boolean;
  caveats: readonly Caveat[];
}

export const exactnessJson = (caveats: readonly Caveat[]): Exactness => ({ exact: isExact(caveats), caveats });
export const secondsJson = (seconds: number): Real => Number(seconds.toFixed(6));
export const workloadJson = ({ exitCode, signal, timedOut }: WorkloadEnd): WorkloadJson => ({
  exit_code: exitCode,
  signal,
  ...(timedOut && { timed_out: true }),
});
