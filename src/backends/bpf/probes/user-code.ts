import type { RegisterLayout } from "../../../abi/trace-registers.ts";
import { integerType, type IntegerType } from "../../../query/event.ts";
import { hasWildcard } from "../../../query/glob.ts";
import { listUserProbe, resolveUserProbe } from "../../../symbols/user-probes.ts";
import type { ArgumentLocation, UserArgument, UserProbe, UserSite } from "../../../symbols/user-site.ts";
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
  if (location.kind === "register" && location.secondByte) return { in: "context", offset: base + 1, size: 1 };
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

type FileSites = Pick<HookOf<"uprobe">, "file" | "returns" | "sites">;

function uprobeHook(fileIdentity: string, inFile: FileSites, multi: boolean): Hook {
  const identity = `${fileIdentity}:${inFile.sites.map(({ offset }) => offset).join()}`;
  const fallback = multi ? () => uprobeHook(fileIdentity, inFile, false) : undefined;
  return { kind: "uprobe", ...inFile, multi, identity, fallback };
}

function lookUp(probe: UserProbe, directory: string): FoundInFiles[string] {
  const target = resolveUserProbe(probe, directory);
  return { ...target, file: probedFile(target.path) };
}

export function userCodeHooks(probes: UserProbe[], options: ResolveOptions): Hook[] {
  const { offsets } = registerLayout();
  const files = new Map<string, FileSites>();
  for (const probe of probes) {
    const { file, sites, notices, caveats = [] } = (options.found[probe.text] ??= lookUp(probe, options.directory));
    options.notices.push(...notices.filter((notice) => !caveats.some(({ message }) => message === notice)));
    const identity = `${probe.kind}:${file.identity}`;
    const known = files.get(identity) ?? { file, returns: probe.kind === "uretprobe", sites: [] };
    const matched = sites.map((site) => ({
      event: eventOf(probe, site, offsets),
      optional: hasWildcard(probe.name),
      offset: BigInt(site.offset),
      semaphore: BigInt(site.semaphoreOffset ?? 0),
    }));
    // Two USDT markers can be one instruction, and each is hit.
    const keyOf = ({ offset, event }: UprobeSite): string =>
      `${offset} ${probe.kind === "usdt" ? event.shortName : ""}`;
    const names = new Map(known.sites.map((site) => [keyOf(site), site.event.name]));
    const alias = matched.find((site) => (names.get(keyOf(site)) ?? site.event.name) !== site.event.name);
    if (alias)
      options.notices.push(`${alias.event.name} is the same code as ${names.get(keyOf(alias))}, and counts as that`);
    files.set(identity, { ...known, sites: uniqueBy([...known.sites, ...matched], keyOf) });
  }
  return [...files].flatMap(([identity, inFile]) =>
    options.shareable
      ? inFile.sites.map((site) => uprobeHook(identity, { ...inFile, sites: [site] }, false))
      : [uprobeHook(identity, inFile, !isDisabled("uprobe-multi"))],
  );
}
