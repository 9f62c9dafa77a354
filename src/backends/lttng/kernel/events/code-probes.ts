/** Probes on kernel and user code. The tracer sees no more of them than that they were hit. */
import { SYM_NAME_LEN } from "../../../../abi/lttng/structs.ts";
import type { EventInfo } from "../../../../query/event.ts";
import type { ProbeOf } from "../../../../query/probe.ts";
import { matchKernelFunctions } from "../../../../symbols/kallsyms.ts";
import type { UserTarget } from "../../../../symbols/user-probes.ts";
import { unsupported } from "../tracer/refusal.ts";
import type { Target } from "../tracer/target.ts";
import type { TracerEvent } from "./tracer-event.ts";

export type KernelProbe = ProbeOf<"kprobe" | "kretprobe" | "function">;

export const noValuesOn = (info: EventInfo): Error =>
  unsupported(
    `LTTng cannot filter or capture on ${info.name}: only tracepoints and system calls have values there`,
    "count every hit",
  );

function codeEvent({ name, provider, shortName }: Omit<EventInfo, "fields" | "args">, target: Target): TracerEvent {
  const info = { name, provider, shortName, fields: [], args: [] };
  const sourceOf = (): never => {
    throw noValuesOn(info);
  };
  return { info, target, sourceOf };
}

/** A name that several functions share, or that is too long for the tracer, gets a probe at each one's address. */
export function kernelFunctionEvents(probe: KernelProbe): TracerEvent[] {
  const { offset } = probe;
  const kind = probe.kind === "kretprobe" ? "kretprobe" : "kprobe";
  const suffix = probe.text.slice(`${probe.kind}:${probe.name}`.length);
  const event = (name: string, address: bigint | undefined): TracerEvent =>
    codeEvent(
      { name: `${probe.kind}:${name}${suffix}`, provider: probe.kind, shortName: name + suffix },
      { kind, name, offset, address },
    );
  if (probe.address !== undefined) return [event(probe.name, probe.address)];
  return matchKernelFunctions(probe.name).map(({ name, address, hasNamesake }) =>
    event(name, hasNamesake || name.length >= SYM_NAME_LEN ? address : undefined),
  );
}

export function userEvents({ path, sites }: UserTarget): TracerEvent[] {
  const events = new Map<string, TracerEvent>();
  for (const site of sites) {
    const event = events.get(site.name) ?? codeEvent(site, { kind: "uprobe", name: site.shortName, path, offsets: [] });
    if (event.target.kind === "uprobe") event.target.offsets.push(site.offset);
    events.set(site.name, event);
  }
  return [...events.values()];
}
