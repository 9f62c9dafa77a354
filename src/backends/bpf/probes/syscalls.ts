import type { ProbeOf } from "../../../query/probe.ts";
import type { Hook } from "./hook.ts";
import { matchedSyscalls } from "../../../query/probe.ts";

/** One program at the entry and one at the exit serve every call. */
export function syscallHooks(probes: ProbeOf<"syscall" | "syscall-exit">[]): Hook[] {
  const hooks: Hook[] = [];
  for (const phase of ["enter", "exit"] as const) {
    const own = probes.filter(({ kind }) => (kind === "syscall") === (phase === "enter"));
    if (own.length === 0) continue;
    const events = own.flatMap(matchedSyscalls);
    const hasEveryCall = own.some(({ name }) => name === "*");
    hooks.push({ kind: "syscall", phase, events, hasEveryCall, identity: `sys_${phase}` });
  }
  return hooks;
}
