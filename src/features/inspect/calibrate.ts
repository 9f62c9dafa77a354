import type { BackendChoice, BackendName } from "../../counting/backend.ts";
import { localBackend } from "../../objects/backends.ts";
import { tryBackends, required } from "../../objects/choice.ts";
import type { Calibration } from "../../counting/calibration.ts";

export interface Calibrated {
  backend: BackendName;
  calibrations: Calibration[];
}

/** Measures on the chosen back end, or on the first that works. */
export const calibrate = (choice: BackendChoice, hits: number): Promise<Calibrated> =>
  tryBackends(choice, { ability: "calibrate", probes: [] }, async (name) => {
    const backend = await localBackend(name);
    return { backend: name, calibrations: await required(backend.calibrate?.bind(backend), name, "calibrate")(hits) };
  });
