import type { RegisterLayout } from "../../../abi/trace-registers.ts";
import { groupBy } from "../../../common/collections.ts";
import { integerType, type IntegerType } from "../../../query/event.ts";
import { hasWildcard } from "../../../query/glob.ts";
import type { Target } from "../../../symbols/find-binary.ts";
import {
  awaitedSite,
  awaitingNotice,
  listUserProbe,
  mayComeLater,
  plainNotices,
  resolveUserProbe,
  type UserTarget,
} from "../../../symbols/user-probes.ts";
import type { ArgumentLocation, UserArgument, UserProbe, UserSite } from "../../../symbols/user-site.ts";
import { hasUprobeSessions } from "../../../sys/kernel/bpf-links.ts";
import { registerLayout } from "../kernel.ts";
import { probedFile } from "../../../symbols/probed-file.ts";
import {
  isDisabled,
  targetsOf,
  uniqueBy,
  type Field,
  type FieldSource,
  type FoundInFiles,
  type Hook,
  type HookEvent,
  type HookOf,
  type ProbedTarget,
  type ResolveOptions,
  type UprobeSite,
} from "./hook.ts";
import { keptArguments } from "./start-record.ts";

function sourceOf(location: ArgumentLocation, offsets: RegisterLayout["offsets"]): FieldSource {
  if (location.kind === "unreadable") return "unavailable";
  if (location.kind === "constant") return { in: "constant", value: location.value };
  const base = offsets[location.kind === "register" ? location.register : location.base];
  if (base === undefined) return "unavailable";
  if (location.kind === "register" && location.secondByte) return { in: "context", offset: base + 1, size: 1 };
  if (location.kind === "register") return { in: "context", offset: base, size: 8 };
  const memory = { in: "user-memory", base, displacement: location.offset } as const;
  if (!location.index) return memory;
  const register = offsets[location.index.register];
  return register === undefined ? "unavailable" : { ...memory, index: { register, scale: location.index.scale } };
}

type Values = Pick<HookEvent, "fields" | "args" | "ret">;

/** All the functions of a file share one list of arguments, and so the fields that are made from it. */
const valuesByArguments = new WeakMap<UserSite["arguments"], Values>();

function eventOf(probe: UserProbe, site: UserSite, offsets: RegisterLayout["offsets"]): HookEvent {
  const field = (name: string, { size, signed, location }: UserArgument): Field => ({
    name,
    type: integerType((size * 8) as IntegerType["bits"], signed),
    source: sourceOf(location, offsets),
    untyped: probe.kind !== "usdt",
  });
  let values = valuesByArguments.get(site.arguments);
  if (!values) {
    const atEntry = site.arguments.map((argument, i) => field(`arg${i}`, argument));
    const ret = site.result && field("ret", site.result);
    const args = ret ? keptArguments(atEntry) : atEntry;
    valuesByArguments.set(site.arguments, (values = { fields: ret ? [ret] : args, args, ret }));
  }
  const { fields, args, ret } = values;
  return { name: site.name, provider: site.provider, shortName: site.shortName, fields, args, ret };
}

export function listUserEvents(probe: UserProbe, target: Target, notice: (line: string) => void): HookEvent[] {
  const [{ sites, notices }] = listUserProbe(probe, target);
  const { offsets } = registerLayout();
  notices.forEach(notice);
  return sites.map((site) => eventOf(probe, site, offsets));
}

type FileSites = Pick<HookOf<"uprobe">, "file" | "returns" | "sites"> & { identity: string };

/** Two USDT markers can be one instruction, and so can the returns of two functions; each is hit. */
function keyOf({ offset, exit, event }: UprobeSite): string {
  if (exit) return `${offset} ${exit.role} ${exit.toEntry}`;
  return event.name.startsWith("usdt:") ? `${offset} ${event.shortName}` : `${offset}`;
}

function uprobeHook(inFile: FileSites, multi: boolean, session = false): Hook {
  const places = inFile.sites.map((site) => (site.exit ? keyOf(site) : site.offset));
  const fallback = multi && !session ? () => uprobeHook(inFile, false) : undefined;
  return { kind: "uprobe", ...inFile, multi, session, identity: `${inFile.identity}:${places.join()}`, fallback };
}

/** Whether the kernel's return probe must do without a session. */
export const placesBlindly = (): boolean =>
  isDisabled("uprobe-multi") || isDisabled("uprobe-session") || !hasUprobeSessions();

function hooksOf(inFile: FileSites, { shareable }: ResolveOptions): Hook[] {
  const swaps = inFile.sites.some(({ exit }) => exit?.role === "swap");
  const session = swaps && !placesBlindly();
  if (shareable) return inFile.sites.map((site) => uprobeHook({ ...inFile, sites: [site] }, session, session));
  return [uprobeHook(inFile, swaps ? session : !isDisabled("uprobe-multi"), session)];
}

export function awaitedHook(probe: UserProbe): Hook {
  const event = eventOf(probe, awaitedSite(probe), {});
  const file = { path: probe.path, identity: "", version: "" };
  return uprobeHook(
    { file, returns: false, identity: "", sites: [{ event, optional: true, offset: 0n, semaphore: 0n }] },
    false,
  );
}

function lookUp(probe: UserProbe, { target, awaited, notices }: ResolveOptions): FoundInFiles[string] | undefined {
  try {
    const [first, ...copies] = resolveUserProbe(probe, target);
    const withFile = (found: UserTarget): ProbedTarget => ({ ...found, file: probedFile(found.path) });
    return { ...withFile(first), copies: copies.map(withFile) };
  } catch (error) {
    if (!mayComeLater(probe, target, error)) throw error;
    awaited.push({ probe, error, hook: awaitedHook(probe) });
    notices.push(awaitingNotice(probe, error));
    return undefined;
  }
}

function addSites(known: FileSites, sites: UprobeSite[], notices: string[]): void {
  const names = new Map(known.sites.map((site) => [keyOf(site), site.event.name]));
  const alias = sites.find((site) => (names.get(keyOf(site)) ?? site.event.name) !== site.event.name);
  if (alias) notices.push(`${alias.event.name} is the same code as ${names.get(keyOf(alias))}, and counts as that`);
  known.sites = uniqueBy([...known.sites, ...sites], keyOf);
}

/** Adds the sites of one probe in one file: the kernel's return probes apart from the plain ones. */
function addTarget(files: Map<string, FileSites>, probe: UserProbe, target: ProbedTarget, notices: string[]): void {
  const { offsets } = registerLayout();
  const { file, sites } = target;
  notices.push(...plainNotices(target));
  const matched = sites.map((site) => ({
    event: eventOf(probe, site, offsets),
    optional: hasWildcard(probe.name),
    offset: BigInt(site.offset),
    semaphore: BigInt(site.semaphoreOffset ?? 0),
    exit: site.exit,
    entry: site.entry,
    is32Bit: target.is32Bit,
  }));
  const swaps = ({ exit }: UprobeSite): boolean => probe.kind === "uretprobe" && (exit?.role ?? "swap") === "swap";
  for (const [returns, own] of groupBy(matched, swaps)) {
    const identity = `${probe.kind}:${file.identity}`;
    const known = files.get(`${identity} ${returns}`) ?? { file, returns, identity, sites: [] };
    files.set(`${identity} ${returns}`, known);
    addSites(known, own, notices);
  }
}

export function userCodeHooks(probes: UserProbe[], options: ResolveOptions): Hook[] {
  const files = new Map<string, FileSites>();
  for (const probe of probes) {
    const found = options.found[probe.text] ?? lookUp(probe, options);
    if (found) options.found[probe.text] = found;
    for (const target of targetsOf(found)) addTarget(files, probe, target, options.notices);
  }
  return [...files.values()].flatMap((inFile) => hooksOf(inFile, options));
}
