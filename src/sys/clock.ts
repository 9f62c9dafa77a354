import { i64, struct } from "../abi/layout.ts";
import { call } from "./ffi.ts";

const clockIds = { realtime: 0, boot: 7, tai: 11 };
const timespec = struct({ seconds: i64, nanoseconds: i64 });

export const NANOSECONDS_PER_SECOND = 1_000_000_000n;

/** One of Linux's clocks, in nanoseconds. */
export function readClock(clock: keyof typeof clockIds): bigint {
  const time = timespec.encode();
  call("clock_gettime", clockIds[clock], time);
  const { seconds, nanoseconds } = timespec.decode(time);
  return seconds * NANOSECONDS_PER_SECOND + nanoseconds;
}
