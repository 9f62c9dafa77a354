import type { RegisterLayout } from "../../../abi/trace-registers.ts";
import { integerType, type IntegerType } from "../../../query/event.ts";
import { hasWildcard } from "../../../query/glob.ts";
import { listUserProbe, resolveUserProbe } from "../../../symbols/user-probes.ts";
import type { ArgumentLocation, UserArgument, UserProbe, UserSite } from "../../../symbols/user-site.ts";
import { hasUprobeSessions } from "../../../sys/kernel/bpf-links.ts";
import { registerLayout } from "../kernel.ts";
import { probedFile } from "../../../symbols/probed-file.ts";
import {
  isDisabled,
  uniqueBy,
  type Field,
  type FieldSource,
  type FoundInFiles,
  type Hook,
  type HookEvent,
  type HookOf,
  type ResolveOptions,
  type UprobeSite,
} from "./hook.ts";

function sourceOf(location: ArgumentLocation, offsets: RegisterLayout["offsets"]): FieldSource {
  if (location.kind === "unreadable") return "unavailable";
  if (location.kind === "constant") return { in: "constant", value: location.value };
  const base = offsets[location.kind === "register" ? location.register : location.base];
  if (base === undefined) return "unavailable";
  if (location.kind === "register") return { in: "context", offset: base, size: 8 };
  const memory = { in: "user-memory", base, displacement: location.offset } as const;
  if (!location.index) return memory;
  const register = offsets[location.index.register];
  return register === undefined ? "unavailable" : { ...memory, index: { register, scale: location.index.scale } };
}

function eventOf(probe: UserProbe, site: UserSite, offsets: RegisterLayout["offsets"]): HookEvent {
  const field = (name: string, { size, signed, location }: UserArgument): Field => ({
    name,
    type: integerType((size * 8) as IntegerType["bits"], signed),
    source: sourceOf(location, offsets),
    untyped: probe.kind !== "usdt",
  });
  const args = site.arguments.map((argument, i) => field(`arg${i}`, argument));
  const ret = site.result && field("ret", site.result);
  return { name: site.name, provider: site.provider, shortName: site.shortName, fields: ret ? [ret] : args, args, ret };
}

export function listUserEvents(probe: UserProbe, directory: string, notice: (line: string) => void): HookEvent[] {
  const { sites, notices } = listUserProbe(probe, directory);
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

function hooksOf(inFile: FileSites, { shareable }: ResolveOptions): Hook[] {
  const swaps = inFile.sites.some(({ exit }) => exit?.role === "swap");
  const session = swaps && !isDisabled("uprobe-multi") && !isDisabled("uprobe-session") && hasUprobeSessions();
  if (shareable) return inFile.sites.map((site) => uprobeHook({ ...inFile, sites: [site] }, session, session));
  return [uprobeHook(inFile, swaps ? session : !isDisabled("uprobe-multi"), session)];
}

function lookUp(probe: UserProbe, directory: string): FoundInFiles[string] {
  const target = resolveUserProbe(probe, directory);
  return { ...target, file: probedFile(target.path) };
}

function addSites(known: FileSites, sites: UprobeSite[], notices: string[]): void {
  const names = new Map(known.sites.map((site) => [keyOf(site), site.event.name]));
  const alias = sites.find((site) => (names.get(keyOf(site)) ?? site.event.name) !== site.event.name);
  if (alias) notices.push(`${alias.event.name} is the same code as ${names.get(keyOf(alias))}, and counts as that`);
  known.sites = uniqueBy([...known.sites, ...sites], keyOf);
}

export function userCodeHooks(probes: UserProbe[], options: ResolveOptions): Hook[] {
  const { offsets } = registerLayout();
  const files = new Map<string, FileSites>();
  for (const probe of probes) {
    const { file, sites, notices, caveats = [] } = (options.found[probe.text] ??= lookUp(probe, options.directory));
    options.notices.push(...notices.filter((notice) => !caveats.some(({ message }) => message === notice)));
    const matched = sites.map((site) => ({
      event: eventOf(probe, site, offsets),
      optional: hasWildcard(probe.name),
      offset: BigInt(site.offset),
      semaphore: BigInt(site.semaphoreOffset ?? 0),
      exit: site.exit,
    }));
    const swaps = ({ exit }: UprobeSite): boolean => probe.kind === "uretprobe" && (exit?.role ?? "swap") === "swap";
    for (const returns of [false, true]) {
      const own = matched.filter((site) => swaps(site) === returns);
      const identity = `${probe.kind}:${file.identity}`;
      const known = files.get(`${identity} ${returns}`) ?? { file, returns, identity, sites: [] };
      addSites(known, own, options.notices);
      if (own.length > 0) files.set(`${identity} ${returns}`, known);
    }
  }
  return [...files.values()].flatMap((inFile) => hooksOf(inFile, options));
}
