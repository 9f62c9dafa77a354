import type { BackendContext, Calibration } from "../../counting/backend.ts";
import { withCleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { startCounting } from "./measurement.ts";
import { type KeyedShape, queryOf } from "../../counting/counter.ts";
import { parentPid } from "../../sys/process.ts";

const PROBE = "syscall:getppid";
const BATCHES = 20;

/** The mean time of a call in the fastest batch, which is the one that the machine disturbed least. */
function timeCalls(perBatch: number): number {
  let best = Infinity;
  for (let batch = 0; batch < BATCHES; batch++) {
    const start = process.hrtime.bigint();
    for (let i = 0; i < perBatch; i++) parentPid();
    best = Math.min(best, Number(process.hrtime.bigint() - start) / perBatch);
  }
  return best;
}

/** Times a system call of this process, alone and then counted as `run` would count it. */
export function calibrate(wantedHits: number, context: BackendContext): Promise<Calibration[]> {
  const shape: KeyedShape = { kind: "keyed", by: ["event"], maxKeys: 1 };
  const query = queryOf({ probes: [PROBE], directory: "/", scope: { pid: process.pid }, token: "0" }, shape);
  const perBatch = Math.ceil(wantedHits / BATCHES);
  const hits = perBatch * BATCHES;
  return withCleanup(async (cleanup) => {
    const baselineNs = timeCalls(perBatch);
    const read = await startCounting({ shape, query }, query.scope, context, cleanup);
    const probedNs = timeCalls(perBatch);
    const counted = read({ perCpu: false, zeros: true }).rows[0]?.value;
    if (counted === BigInt(hits)) return [{ probe: PROBE, hits, baselineNs, probedNs }];
    throw new HitctlError("KERNEL_REFUSED", `the probe saw ${counted} of ${hits} calls, so its cost is not known`, {
      hint: "try again on a quieter machine",
    });
  });
}
