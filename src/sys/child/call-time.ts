/** Times a system call in machine code, since a loop in JavaScript costs more than the call, and not always the same. */
import { CLOCK_MONOTONIC } from "../../abi/linux.ts";
import { unlessErrno } from "../../common/errors.ts";
import { waitFor } from "../process.ts";
import { Trampoline, type Step } from "./trampoline.ts";

const BATCHES = 40;
const CALLS_PER_BATCH = 100;

/** The nanoseconds that `getppid` takes, in the batch that the machine disturbed least. Undefined if it could not be timed. */
export function cheapCallTime(): number | undefined {
  const clocks = Array.from({ length: BATCHES + 1 }, () => Buffer.alloc(16));
  const calls = Array<Step>(CALLS_PER_BATCH - 1).fill(["getppid"]);
  const steps = clocks.flatMap((clock): Step[] => [...calls, ["clock_gettime", CLOCK_MONOTONIC, clock]]);
  unlessErrno(["EAGAIN", "ENOMEM"], () => waitFor(new Trampoline(steps, { awaitExec: true }).pid, 0));
  const times = clocks.map((clock) => clock.readBigInt64LE(0) * 1_000_000_000n + clock.readBigInt64LE(8));
  const best = Math.min(...times.slice(1).map((time, i) => Number(time - (times[i] ?? 0n))));
  return best > 0 ? Math.round(best / CALLS_PER_BATCH) : undefined;
}
