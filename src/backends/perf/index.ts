import type { Backend, BackendContext, CountRequest, Measurement } from "../../counting/backend.ts";
import { ThreadedSampler } from "../sampling/sampler.ts";
import { ensureUsable } from "./access.ts";
import { eventInfo, matchingEvents } from "./routes.ts";
import type { Workload } from "../../workload/workload.ts";
import { runSettings, LiveCounter } from "../../counting/live-counter.ts";
import { PerfHitSource } from "./source.ts";
import { HeldCounters } from "../../counting/held.ts";

async function open({ shape, query }: CountRequest, workload: Workload): Promise<Measurement> {
  const settings = runSettings(shape);
  const counter = new LiveCounter(settings, (cells) => new PerfHitSource(settings, cells));
  counter.source.attach(query, { kind: "command" });
  return { run: () => workload.start().wait(), read: (request) => counter.read(request), close: () => counter.close() };
}

export function createBackend(context: BackendContext): Backend {
  const counters = new HeldCounters((counter, cells) => new PerfHitSource(counter, cells));
  const sampler = new ThreadedSampler("perf", () => import("./driver.ts"), context);
  const shutDown = (): Promise<void> => counters.reconcile([]).then(() => sampler.shutDown());
  return {
    diagnose: async () => (await import("./diagnose.ts")).diagnose(),
    ensureAvailable: async () => ensureUsable(),
    list: async (probe) => matchingEvents(probe, { forList: true }).map(eventInfo),
    open,
    join: async (request) => (await import("./companion.ts")).companionFor(request),
    observe: async (request) =>
      (await import("../../counting/held-look.ts")).observeHeld({ counters, shutDown }, request, context),
    counters,
    sampler,
    holding: () => [...counters.labels(), ...sampler.holding()],
    shutDown,
  };
}
