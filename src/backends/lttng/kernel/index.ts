import type { Backend, BackendContext } from "../../../counting/backend.ts";
import { calibrate } from "./calibrate.ts";
import { LttngCounters } from "./counters/counters.ts";
import { diagnose } from "./diagnose.ts";
import { Events } from "./events/events.ts";
import { LttngNotifiers } from "./notifiers/notifiers.ts";
import { runCounted } from "./run.ts";
import { openTracer } from "./tracer/tracer.ts";
import { SessionRecorder } from "./record/recorder.ts";

export function createBackend(context: BackendContext): Backend {
  let opened: Events | undefined;
  const events = (): Events => (opened ??= new Events(openTracer()));
  const counters = new LttngCounters(events);
  const notifiers = new LttngNotifiers(events, counters);
  return {
    counters,
    notifiers,
    diagnose: async () => diagnose(),
    ensureAvailable: async () => openTracer().close(),
    list: async (probe, { directory }) => events().list(probe, directory),
    run: async (request, workload) => runCounted(context, events(), request, workload),
    record: (request, cleanup) => new SessionRecorder(request, cleanup),
    calibrate: async (hits) => calibrate(events().tracer, hits),
    holding: () => [
      ...counters.names().map((name) => `counter ${name}`),
      ...notifiers.names().map((name) => `notifier ${name}`),
    ],
    async shutDown() {
      await notifiers.reconcile([]);
      await counters.reconcile([]);
    },
  };
}
