/** What one hit of a probe costs. */
export interface Calibration {
  probe: string;
  hits: number;
  baselineNs: number;
  probedNs: number;
}

const BATCHES = 20;

/** Makes `calls` calls. Returns the mean time of one in the fastest batch, which the machine disturbed least. */
export function nanosecondsPerCall(call: () => unknown, calls: number): number {
  let best = Infinity;
  for (let left = calls; left > 0;) {
    const batch = Math.min(Math.ceil(calls / BATCHES), left);
    const start = process.hrtime.bigint();
    for (let i = 0; i < batch; i++) call();
    best = Math.min(best, Number(process.hrtime.bigint() - start) / batch);
    left -= batch;
  }
  return best;
}
