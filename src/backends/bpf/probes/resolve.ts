/** From probes to hooks and events. The code for each kind is loaded only when that kind is asked for. */
import {
  isSyscallProbe,
  isUserProbe,
  matchedSyscalls,
  type Probe,
  type ProbeKind,
  type ProbeOf,
} from "../../../query/probe.ts";
import { syscallEvents } from "../../../query/syscall-events.ts";
import type { Target } from "../../../symbols/find-binary.ts";
import type { UserProbe } from "../../../symbols/user-site.ts";
import { uniqueBy, type Hook, type HookEvent, type ResolveOptions } from "./hook.ts";

function ofKind<Kind extends ProbeKind>(...kinds: Kind[]): (probe: Probe) => probe is ProbeOf<Kind> {
  return (probe): probe is ProbeOf<Kind> => kinds.some((kind) => kind === probe.kind);
}

const isTracepoint = ofKind("tracepoint");
const isInKernel = ofKind("kprobe", "kretprobe", "function");

export const userProbesOf = (probes: readonly Probe[]): UserProbe[] => probes.filter(isUserProbe);

/** One program at the entry and one at the exit serve every call. */
function syscallHooks(probes: ProbeOf<"syscall" | "syscall-exit">[]): Hook[] {
  return (["enter", "exit"] as const).flatMap((phase): Hook[] => {
    const own = probes.filter(({ kind }) => (kind === "syscall") === (phase === "enter"));
    if (own.length === 0) return [];
    const hasEveryCall = own.some(({ name }) => name === "*");
    return [{ kind: "syscall", phase, events: own.flatMap(matchedSyscalls), hasEveryCall, identity: `sys_${phase}` }];
  });
}

export async function resolveHooks(probes: readonly Probe[], options: ResolveOptions): Promise<Hook[]> {
  const [tracepoints, kernel, user] = [
    probes.filter(isTracepoint),
    probes.filter(isInKernel),
    probes.filter(isUserProbe),
  ];
  return [
    ...syscallHooks(probes.filter(isSyscallProbe)),
    ...(tracepoints.length > 0 ? (await import("./tracepoints.ts")).tracepointHooks(tracepoints, options) : []),
    ...(kernel.length > 0 ? (await import("./kernel-functions.ts")).kernelFunctionHooks(kernel, options) : []),
    ...(user.length > 0 ? (await import("./user-code.ts")).userCodeHooks(user, options) : []),
  ];
}

async function matchingEvents(probe: Probe, target: Target, notice: (line: string) => void): Promise<HookEvent[]> {
  if (isSyscallProbe(probe)) return syscallEvents(probe);
  if (isTracepoint(probe)) return (await import("./tracepoints.ts")).listTracepointEvents(probe);
  if (isInKernel(probe)) return (await import("./kernel-functions.ts")).listKernelEvents(probe);
  return isUserProbe(probe) ? (await import("./user-code.ts")).listUserEvents(probe, target, notice) : [];
}

export const listEvents = async (...request: Parameters<typeof matchingEvents>): Promise<HookEvent[]> =>
  uniqueBy(await matchingEvents(...request), ({ name }) => name);
