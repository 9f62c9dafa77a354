import type { BackendContext } from "../../counting/backend.ts";
import { withCleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { startCounting } from "./measurement.ts";
import { type KeyedShape, queryOf } from "../../counting/counter.ts";
import { parentPid } from "../../sys/process.ts";
import { nanosecondsPerCall, type Calibration } from "../../counting/calibration.ts";

const PROBE = "syscall:getppid";

/** Times a system call of this process, alone and then counted as `run` would count it. */
export function calibrate(hits: number, context: BackendContext): Promise<Calibration[]> {
  const shape: KeyedShape = { kind: "keyed", by: ["event"], maxKeys: 1 };
  const query = queryOf({ probes: [PROBE], directory: "/", scope: { pid: process.pid }, token: "0" }, shape);
  return withCleanup(async (cleanup) => {
    const baselineNs = nanosecondsPerCall(parentPid, hits);
    const { read } = await startCounting({ shape, query }, "scope", context, cleanup);
    const probedNs = nanosecondsPerCall(parentPid, hits);
    const counted = read({ perCpu: false, zeros: true }).rows[0]?.value;
    if (counted === BigInt(hits)) return [{ probe: PROBE, hits, baselineNs, probedNs }];
    throw new HitctlError("KERNEL_REFUSED", `the probe saw ${counted} of ${hits} calls, so its cost is not known`, {
      hint: "try again on a quieter machine",
    });
  });
}
