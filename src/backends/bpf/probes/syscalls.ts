import { noSuchProbe, type ProbeOf } from "../../../query/probe.ts";
import { syscallEvents, syscallNames } from "../../../query/syscall-events.ts";
import type { Hook } from "./hook.ts";

/** One program at the entry and one at the exit serve every call. */
export function syscallHooks(probes: ProbeOf<"syscall" | "syscall-exit">[]): Hook[] {
  const hooks: Hook[] = [];
  for (const phase of ["enter", "exit"] as const) {
    const own = probes.filter(({ kind }) => (kind === "syscall") === (phase === "enter"));
    if (own.length === 0) continue;
    const events = own.flatMap((probe) => {
      const matched = syscallEvents(probe);
      if (matched.length === 0) throw noSuchProbe(probe, syscallNames());
      return matched;
    });
    const hasEveryCall = own.some(({ name }) => name === "*");
    hooks.push({ kind: "syscall", phase, events, hasEveryCall, identity: `sys_${phase}` });
  }
  return hooks;
}
