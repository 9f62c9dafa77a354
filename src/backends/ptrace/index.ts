import type { Backend, BackendContext } from "../../counting/backend.ts";
import { groupBy } from "../../common/collections.ts";
import type { EventInfo } from "../../query/event.ts";
import { syscallEvents } from "../../query/syscall-events.ts";
import { diagnose, ensureSupported } from "./diagnose.ts";
import { openTraced } from "./run.ts";
import { isSyscallProbe } from "../../query/probe.ts";

export function createBackend(context: BackendContext): Backend {
  return {
    diagnose: async () => diagnose(),
    async list(probe, options) {
      ensureSupported();
      const events: EventInfo[] = isSyscallProbe(probe)
        ? syscallEvents(probe)
        : (await import("./probes/found.ts")).listUserEvents(probe, options, context.notice);
      // A name that both ABIs or several sites have is listed once, in its first form.
      return [...groupBy(events, ({ name }) => name).values()].map(([first]) => first as EventInfo);
    },
    async open(request, workload) {
      ensureSupported();
      return openTraced(request, workload, context);
    },
    async trace(request, workload) {
      ensureSupported();
      if (!workload) throw new Error("ptrace follows only a command that it starts");
      return (await import("./trace.ts")).openTrace(request, workload, context);
    },
  };
}
