import type { Backend, BackendContext } from "../../../counting/backend.ts";
import { calibrate } from "./calibrate.ts";
import { diagnose } from "./diagnose.ts";
import { Events } from "./events/events.ts";
import { openMeasurement } from "./run.ts";
import { openTracer } from "./tracer/tracer.ts";
import { openRecorder } from "./record/recorder.ts";
import { HeldCounters, HeldNotifiers } from "../../../counting/held.ts";
import { observeHeld, traceHeld } from "../../../counting/held-look.ts";
import { TracerHitSource } from "./counters/source.ts";
import { TracerRecordSource } from "./notifiers/source.ts";

export function createBackend(context: BackendContext): Backend {
  let opened: Events | undefined;
  const events = (): Events => (opened ??= new Events(openTracer()));
  const counters = new HeldCounters((counter, cells) => new TracerHitSource(events(), counter, cells));
  const notifiers = new HeldNotifiers(counters, (...args) => new TracerRecordSource(events(), ...args));
  const stores = {
    counters,
    notifiers,
    list: (async (probe, options) => events().list(probe, options)) satisfies Backend["list"],
    shutDown: () => notifiers.reconcile([]).then(() => counters.reconcile([])),
  };
  return {
    ...stores,
    diagnose: async () => diagnose(),
    ensureAvailable: async () => openTracer().close(),
    open: (request, workload) => openMeasurement(context, events(), request, workload),
    observe: (request) => observeHeld(stores, request, context),
    async trace(request, workload) {
      const { crashGuard } = events().tracer;
      // Started any later, the crash guard's shell would pass for a descendant of the command.
      crashGuard?.cover(request, []);
      return traceHeld(stores, request, workload, context).finally(() => crashGuard?.release(request));
    },
    record: openRecorder,
    calibrate: async (hits) => calibrate(events().tracer, hits),
    holding: () => [...counters.labels(), ...notifiers.labels()],
  };
}
