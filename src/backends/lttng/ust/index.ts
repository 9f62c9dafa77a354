import type { Backend, BackendContext } from "../../../counting/backend.ts";
import { diagnose, ensureAvailable } from "./diagnose.ts";
import { list } from "./list.ts";
import { NamedObjects } from "./named.ts";
import { patternsOf } from "./tracepoints/pattern.ts";
import { run } from "./run.ts";

export function createBackend(context: BackendContext): Backend {
  const named = new NamedObjects(context);
  return {
    diagnose: async () => diagnose(),
    ensureAvailable: async () => ensureAvailable(),
    list: async (probe, options) => (probe.kind === "ust" ? list(probe, options) : []),
    async run(request, workload) {
      patternsOf(request.rule.probes);
      ensureAvailable();
      return run(context, request, workload);
    },
    counters: named.counters,
    notifiers: named.notifiers,
    holding: () => named.holding(),
    shutDown: async () => named.shutDown(),
  };
}
