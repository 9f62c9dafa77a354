import { accessSync, constants } from "node:fs";
import type { Backend, BackendContext } from "../../counting/backend.ts";
import type { Sampler } from "../../counting/sampler.ts";
import { plural } from "../../common/text.ts";
import { ThreadedSampler } from "../sampling/sampler.ts";
import { DEVICE_PATH, openFailure } from "./device.ts";
import { failedDiagnosis, type Diagnosis } from "../../counting/diagnosis.ts";
import { HitctlError } from "../../common/errors.ts";

async function diagnose(sampler: Sampler): Promise<Diagnosis> {
  try {
    const { ident, counters, version } = await sampler.info();
    const summary = `${DEVICE_PATH}: ${ident}, ${plural(counters, "counter")}`;
    return { works: true, summary, features: [], versions: { abi: String(version) } };
  } catch (error) {
    // A device that another profiler has open does work.
    return { ...failedDiagnosis(error), works: error instanceof HitctlError && error.code === "IN_USE" };
  }
}

/** The device is not opened here, because a holder may have it open already. */
async function ensureAvailable(): Promise<void> {
  try {
    accessSync(DEVICE_PATH, constants.R_OK | constants.W_OK);
  } catch (cause) {
    throw openFailure(cause);
  }
}

export function createBackend(context: BackendContext): Backend {
  const sampler = new ThreadedSampler("tprof", () => import("./driver.ts"), context);
  return {
    diagnose: () => diagnose(sampler),
    ensureAvailable,
    list: async () => [],
    sampler,
    holding: () => sampler.holding(),
    shutDown: () => sampler.shutDown(),
  };
}
