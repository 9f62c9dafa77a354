import { HitctlError } from "../../../common/errors.ts";
import { signatureOf } from "../../../symbols/kernel-structs.ts";
import { integerType } from "../../../query/event.ts";
import { hasWildcard } from "../../../query/glob.ts";
import { noSuchProbe, type ProbeOf } from "../../../query/probe.ts";
import { matchKernelFunctions, readKallsyms } from "../../../symbols/kallsyms.ts";
import { kernelTypes, registerLayout } from "../kernel.ts";
import { WORD } from "../maps/rows.ts";
import {
  isDisabled,
  uniqueBy,
  type Field,
  type FieldSource,
  type Hook,
  type HookEvent,
  type KprobeSite,
  type ResolveOptions,
} from "./hook.ts";
import { keptArguments } from "./start-record.ts";
import { kernelHas } from "../../../sys/kernel/bpf-links.ts";

type KernelProbe = ProbeOf<"kprobe" | "kretprobe" | "function">;

const register = (offset: number): FieldSource => ({ in: "context", offset, size: 8 });
const untyped = (name: string, source: FieldSource): Field => ({
  name,
  type: integerType(64, true),
  source,
  untyped: true,
});

/** `symbol` is undefined in the middle of a function, where the registers no longer hold its arguments by name. */
function eventOf(probe: KernelProbe, shortName: string, symbol: string | undefined, viaFentry = false): HookEvent {
  const registers = registerLayout();
  const signature = symbol === undefined ? undefined : signatureOf(kernelTypes(), symbol);
  const names = { name: `${probe.kind}:${shortName}`, provider: probe.kind, shortName };
  const atEntry = registers.functionArguments.map((offset, i): Field => {
    const parameter = signature?.parameters[i];
    if (!parameter) return untyped(`arg${i}`, viaFentry ? "unavailable" : register(offset));
    return { ...parameter, source: viaFentry ? { in: "typed-context", offset: i * WORD } : register(offset) };
  });
  const args = probe.kind === "kretprobe" ? keptArguments(atEntry) : atEntry;
  const named = args.filter((field) => !field.untyped);
  if (probe.kind !== "kretprobe") return { ...names, fields: named, args };
  const source = register(registers.returnValue);
  const ret = signature?.returns ? { name: "ret", type: signature.returns, source } : untyped("ret", source);
  return { ...names, fields: [ret, ...named], args, ret };
}

function sitesOf(probe: KernelProbe): KprobeSite[] {
  if (probe.address !== undefined) {
    return [{ event: eventOf(probe, probe.name, undefined), offset: probe.address, optional: false }];
  }
  const { offset } = probe;
  const optional = hasWildcard(probe.name);
  return matchKernelFunctions(probe.name).map(({ name, address, hasNamesake }) => {
    const shortName = offset === 0n ? name : `${name}+${offset}`;
    const event = eventOf(probe, shortName, offset === 0n && !hasNamesake ? name : undefined);
    if (!hasNamesake) return { event, optional, symbol: name, offset };
    if (address !== 0n) return { event, optional, offset: address + offset };
    const message = `several kernel functions are named ${name}; their addresses are hidden`;
    throw new HitctlError("PERMISSION_DENIED", message, { hint: "run as root, with kernel.kptr_restrict below 2" });
  });
}

export const listKernelEvents = (probe: KernelProbe): HookEvent[] =>
  probe.kind === "function" || kernelHas("kprobe") ? sitesOf(probe).map(({ event }) => event) : [];

const locationOf = ({ symbol, offset }: KprobeSite): string => `${symbol ?? ""}+${offset}`;

function kprobeHook(sites: KprobeSite[], returns: boolean, multi: boolean): Hook {
  if (!kernelHas("kprobe")) {
    throw new HitctlError("UNSUPPORTED", `${sites[0]?.event.name} needs kprobes, which this kernel does not have`, {
      hint: "use a tracepoint, or a kernel with CONFIG_KPROBE_EVENTS=y",
    });
  }
  const identity = `${returns ? "kretprobe" : "kprobe"}:${sites.map(locationOf).join()}`;
  const fallback = multi ? () => kprobeHook(sites, returns, false) : undefined;
  return { kind: "kprobe", returns, multi, sites, identity, fallback };
}

function fentryHook(probe: KernelProbe, site: KprobeSite): Hook | undefined {
  const btfId = site.symbol === undefined ? undefined : kernelTypes().functionId(site.symbol);
  if (btfId === undefined || isDisabled("fentry")) return undefined;
  const event = eventOf(probe, site.event.shortName, site.symbol, true);
  return { kind: "fentry", btfId, event, identity: event.name, fallback: () => kprobeHook([site], false, false) };
}

function kprobeHooks(sites: KprobeSite[], returns: boolean, { shareable }: ResolveOptions): Hook[] {
  if (shareable) return sites.map((site) => kprobeHook([site], returns, false));
  const entries = sites.filter(({ symbol, offset }) => symbol !== undefined && offset === 0n);
  const multi = entries.length > 1 && !isDisabled("kprobe-multi") ? new Set(entries) : new Set<KprobeSite>();
  const singles = sites.filter((site) => !multi.has(site));
  return [
    ...(multi.size > 0 ? [kprobeHook(entries, returns, true)] : []),
    ...(singles.length > 0 ? [kprobeHook(singles, returns, false)] : []),
  ];
}

/** `function:` takes fentry, the cheapest hook, but that needs a program for each function: globs take kprobes. */
export function kernelFunctionHooks(probes: KernelProbe[], options: ResolveOptions): Hook[] {
  const matched = probes.flatMap((probe) => {
    const sites = sitesOf(probe);
    if (sites.length > 0) return sites.map((site) => ({ probe, site }));
    const known = readKallsyms().map(({ name }) => name);
    throw noSuchProbe(probe, known);
  });
  const hooks: Hook[] = [];
  const [entries, returns]: [KprobeSite[], KprobeSite[]] = [[], []];
  for (const { probe, site } of uniqueBy(matched, (match) => `${match.probe.kind}:${locationOf(match.site)}`)) {
    const prefersFentry = probe.kind === "function" && !(kernelHas("kprobe") && (site.optional || options.shareable));
    const fentry = prefersFentry ? fentryHook(probe, site) : undefined;
    if (fentry) hooks.push(fentry);
    else (probe.kind === "kretprobe" ? returns : entries).push(site);
  }
  return [...hooks, ...kprobeHooks(entries, false, options), ...kprobeHooks(returns, true, options)];
}
