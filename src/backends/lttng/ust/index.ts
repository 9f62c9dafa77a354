import type { Backend, BackendContext } from "../../../counting/backend.ts";
import { HeldCounters, HeldNotifiers } from "../../../counting/held.ts";
import { GlobalSessionDaemon } from "./daemon/global-session-daemon.ts";
import { diagnose, ensureAvailable } from "./diagnose.ts";
import { list } from "./list.ts";
import { hitSource, recordSource } from "./named.ts";
import { UstCounter } from "./objects/counter.ts";
import { open } from "./run.ts";
import { patternsOf } from "./tracepoints/pattern.ts";

export function createBackend(context: BackendContext): Backend {
  const daemon = new GlobalSessionDaemon((message) => context.notice(message));
  const noticesOf = (label: string) => (message: string) => context.notice(`${label}: ${message}`);
  const counters = new HeldCounters((counter, cells) =>
    hitSource(daemon, new UstCounter(counter, cells, noticesOf(`counter ${counter.name}`)), counter.enabled),
  );
  const notifiers = new HeldNotifiers(counters, async ({ name, enabled }, query, queue) => {
    // Notifiers bring in the MessagePack decoder, which would slow the start of every `run`.
    const { UstNotifier } = await import("./objects/notifier.ts");
    return recordSource(daemon, new UstNotifier(query, queue, noticesOf(`notifier ${name}`)), query, enabled);
  });
  const stores = {
    counters,
    notifiers,
    list: (async (probe, options) =>
      patternsOf([probe]).flatMap((one) => list(one, options))) satisfies Backend["list"],
    async shutDown() {
      // Hanging up first spares the wait for each application to remove its rules.
      daemon.close();
      await notifiers.reconcile([]);
      await counters.reconcile([]);
    },
  };
  const looks = (): Promise<typeof import("../../../counting/held-look.ts")> => {
    ensureAvailable();
    return import("../../../counting/held-look.ts");
  };
  return {
    ...stores,
    diagnose: async () => diagnose(),
    ensureAvailable: async () => ensureAvailable(),
    async open(request, workload) {
      ensureAvailable();
      return open(context, request, workload);
    },
    observe: async (request) => (await looks()).observeHeld(stores, request, context),
    // This process adopts the command's orphans, so they stay in its tree.
    trace: async (request, workload) =>
      (await looks()).traceHeld(stores, request, workload, context, () => process.pid),
    holding: () => [...counters.labels(), ...notifiers.labels()],
  };
}
