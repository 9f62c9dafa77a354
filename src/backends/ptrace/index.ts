import type { Backend } from "../../counting/backend.ts";
import { syscallEvents } from "../../query/syscall-events.ts";
import { diagnose, ensureSupported } from "./diagnose.ts";
import { openTraced } from "./run.ts";
import { isSyscallProbe } from "../../query/probe.ts";

export function createBackend(): Backend {
  return {
    diagnose: async () => diagnose(),
    async list(probe) {
      ensureSupported();
      const events = isSyscallProbe(probe) ? syscallEvents(probe) : [];
      // A name that both ABIs have is listed once, in its native form.
      return events.filter((event) => events.find(({ name }) => name === event.name) === event);
    },
    async open(request, workload) {
      ensureSupported();
      return openTraced(request, workload);
    },
    async trace(request, workload) {
      ensureSupported();
      if (!workload) throw new Error("ptrace follows only a command that it starts");
      return (await import("./trace.ts")).openTrace(request, workload);
    },
  };
}
