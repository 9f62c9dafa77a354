/** From probes to hooks and events. The code for each kind is loaded only when that kind is asked for. */
import type { ListOptions } from "../../../counting/backend.ts";
import type { Probe, ProbeKind, ProbeOf } from "../../../query/probe.ts";
import { syscallEvents } from "../../../query/syscall-events.ts";
import { uniqueBy, type Hook, type HookEvent, type ResolveOptions } from "./hook.ts";
import { syscallHooks } from "./syscalls.ts";

export async function resolveHooks(probes: readonly Probe[], options: ResolveOptions): Promise<Hook[]> {
  const ofKind = <Kind extends ProbeKind>(...kinds: Kind[]): ProbeOf<Kind>[] =>
    probes.filter((probe): probe is ProbeOf<Kind> => kinds.some((kind) => kind === probe.kind));
  const tracepoints = ofKind("tracepoint");
  const kernel = ofKind("kprobe", "kretprobe", "function");
  const user = ofKind("uprobe", "uretprobe", "usdt");
  return [
    ...syscallHooks(ofKind("syscall", "syscall-exit")),
    ...(tracepoints.length > 0 ? (await import("./tracepoints.ts")).tracepointHooks(tracepoints, options) : []),
    ...(kernel.length > 0 ? (await import("./kernel-functions.ts")).kernelFunctionHooks(kernel, options) : []),
    ...(user.length > 0 ? (await import("./user-code.ts")).userCodeHooks(user, options) : []),
  ];
}

async function matchingEvents(probe: Probe, directory: string, notice: (line: string) => void): Promise<HookEvent[]> {
  switch (probe.kind) {
    case "syscall":
    case "syscall-exit":
      return syscallEvents({ ...probe, kind: probe.kind });
    case "tracepoint":
      return (await import("./tracepoints.ts")).listTracepointEvents({ ...probe, kind: probe.kind });
    case "kprobe":
    case "kretprobe":
    case "function": {
      const { hasKprobes, listKernelEvents } = await import("./kernel-functions.ts");
      return probe.kind === "function" || hasKprobes() ? listKernelEvents(probe) : [];
    }
    case "uprobe":
    case "uretprobe":
    case "usdt": {
      const { events, notices } = (await import("./user-code.ts")).listUserEvents(probe, directory);
      notices.forEach(notice);
      return events;
    }
    default:
      return [];
  }
}

export const listEvents = async (
  probe: Probe,
  options: ListOptions,
  notice: (line: string) => void,
): Promise<HookEvent[]> => uniqueBy(await matchingEvents(probe, options.directory, notice), ({ name }) => name);
