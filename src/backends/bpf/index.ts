import type { Backend, BackendContext } from "../../counting/backend.ts";
import { ensureUsable, explained } from "./failures.ts";

export function createBackend(context: BackendContext): Backend {
  return {
    diagnose: async () => (await import("./diagnose.ts")).diagnose(context),
    ensureAvailable: () =>
      explained(async () => {
        ensureUsable(context);
        const { Pins } = await import("./named/pins.ts");
        new Pins(context).ensureAvailable();
      }),
    list: async (probe, options) => (await import("./probes/resolve.ts")).listEvents(probe, options, context.notice),
    open: (request, workload) =>
      explained(async () => (await import("./measurement.ts")).openMeasurement(request, workload, context)),
    observe: (request) => explained(async () => (await import("./measurement.ts")).openObservation(request, context)),
    trace: (request, workload) =>
      explained(async () => (await import("./trace.ts")).openTrace(request, workload, context)),
    calibrate: (hits) => explained(async () => (await import("./calibrate.ts")).calibrate(hits, context)),
  };
}
