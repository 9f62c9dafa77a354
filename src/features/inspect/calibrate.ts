import type { BackendChoice, BackendName, Calibration } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import { localBackend } from "../../objects/backends.ts";
import { isDeclining } from "../../objects/choice.ts";

const measurable: readonly BackendName[] = ["bpf", "lttng"];

export interface Calibrated {
  backend: BackendName;
  calibrations: Calibration[];
}

async function calibrateOn(name: BackendName, hits: number): Promise<Calibrated> {
  const backend = await localBackend(name);
  if (backend.calibrate) return { backend: name, calibrations: await backend.calibrate(hits) };
  throw new HitctlError("UNSUPPORTED", `the ${name} back end cannot measure the cost of its probes`, {
    hint: `use ${measurable.map((other) => `--backend ${other}`).join(" or ")}`,
  });
}

/** Measures on the chosen back end, or on the first that works. */
export async function calibrate(choice: BackendChoice, hits: number): Promise<Calibrated> {
  let firstRefusal: unknown;
  for (const name of choice === "auto" ? measurable : [choice]) {
    try {
      return await calibrateOn(name, hits);
    } catch (error) {
      if (!isDeclining(error)) throw error;
      firstRefusal ??= error;
    }
  }
  throw firstRefusal;
}
