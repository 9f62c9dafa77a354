import type { Backend, BackendContext } from "../../counting/backend.ts";
import { ThreadedSampler } from "../sampling/sampler.ts";
import { ensureUsable } from "./access.ts";
import { PerfCounters, run } from "./counters.ts";
import { eventInfo, matchingEvents } from "./routes.ts";

export function createBackend(context: BackendContext): Backend {
  const counters = new PerfCounters();
  const sampler = new ThreadedSampler(
    "perf",
    () => import("./driver.ts"),
    () => context.stateFolder(),
  );
  return {
    diagnose: async () => (await import("./diagnose.ts")).diagnose(),
    ensureAvailable: async () => ensureUsable(),
    list: async (probe) => matchingEvents(probe).map(eventInfo),
    run,
    counters,
    sampler,
    holding: () => [...counters.names().map((name) => `counter ${name}`), ...sampler.holding()],
    shutDown: () => counters.reconcile([]).then(() => sampler.shutDown()),
  };
}
