/** Probes on kernel and user code. The tracer sees no more of them than that they were hit. */
import { readFileSync } from "node:fs";
import { SYM_NAME_LEN } from "../../../../abi/lttng/structs.ts";
import type { EventInfo } from "../../../../query/event.ts";
import { globMatcher, hasWildcard } from "../../../../query/glob.ts";
import type { ProbeOf } from "../../../../query/probe.ts";
import { isFragment, parseKallsyms, type KernelFunction } from "../../../../symbols/kallsyms.ts";
import type { UserTarget } from "../../../../symbols/user-probes.ts";
import { traceableFunctions } from "../../../../sys/kernel/tracefs.ts";
import { unsupported } from "../tracer/refusal.ts";
import type { Target } from "../tracer/target.ts";
import type { TracerEvent } from "./tracer-event.ts";

export type KernelProbe = ProbeOf<"kprobe" | "kretprobe" | "function">;

export const noValuesOn = (info: EventInfo): Error =>
  unsupported(
    `LTTng cannot filter or capture on ${info.name}: only tracepoints and system calls have values there`,
    "count every hit",
  );

function codeEvent(names: Pick<EventInfo, "name" | "provider" | "shortName">, target: Target): TracerEvent {
  const info = { name: names.name, provider: names.provider, shortName: names.shortName, fields: [], args: [] };
  const sourceOf = (): never => {
    throw noValuesOn(info);
  };
  return { info, target, sourceOf };
}

/** Parses only the lines that could match, because all of them would leave the holder 30 MB larger. */
function candidateFunctions(glob: string): KernelFunction[] {
  const literal = glob.split(/[*?\\]/).reduce((longest, part) => (part.length > longest.length ? part : longest));
  const symbols = readFileSync("/proc/kallsyms");
  let lines = "";
  for (let at = symbols.indexOf(literal); at >= 0 && at < symbols.length;) {
    const end = symbols.indexOf("\n", at) + 1 || symbols.length;
    lines += symbols.toString("latin1", symbols.lastIndexOf("\n", at) + 1, end);
    at = symbols.indexOf(literal, end);
  }
  return parseKallsyms(lines).functions;
}

function functionsMatching(glob: string): KernelFunction[] {
  const matches = globMatcher(glob);
  const named = candidateFunctions(glob).filter(({ name }) => matches(name));
  if (!hasWildcard(glob)) return named;
  const traceable = traceableFunctions();
  const whole = named.filter(({ name }) => !isFragment(name) && (traceable?.has(name) ?? true));
  // Two names for one address are one place, whose hits count once.
  return [...new Map(whole.toReversed().map((found) => [found.address || found.name, found])).values()];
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
  const addresses = new Map<string, Set<bigint>>();
  for (const { name, address } of functionsMatching(probe.name)) {
    addresses.set(name, (addresses.get(name) ?? new Set<bigint>()).add(address));
  }
  return [...addresses].flatMap(([name, all]) =>
    all.size === 1 && name.length < SYM_NAME_LEN
      ? [event(name, undefined)]
      : [...all].map((address) => event(name, address)),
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
