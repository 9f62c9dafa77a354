/** `hitctl list`. */
import { registry } from "../../backends/registry.ts";
import { announce } from "../../common/announce.ts";
import type { BackendChoice, BackendName, ListOptions } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import type { EventInfo } from "../../query/event.ts";
import { globMatcher, hasWildcard } from "../../query/glob.ts";
import { ownSpelling, parseProbe, probeForms, type Probe, type ProbeKind } from "../../query/probe.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { localBackend } from "../../objects/backends.ts";
import { tryBackends, isDeclining } from "../../objects/choice.ts";

export interface ListedEvent {
  backend: BackendName;
  event: EventInfo;
}

/** What a glob that names no kind looks through. The other kinds need a path, or have tens of thousands of names. */
const browsableKinds: ProbeKind[] = ["syscall", "tracepoint", "perf"];

function eventsOf(probe: Probe, choice: BackendChoice, options: ListOptions): Promise<ListedEvent[]> {
  return tryBackends(choice, { ability: "list", probes: [probe] }, async (backend) => {
    const events = await (await localBackend(backend)).list(probe, options);
    return events.map((event) => ({ backend, event }));
  });
}

async function browse(choice: BackendChoice, options: ListOptions): Promise<ListedEvent[]> {
  const own = choice === "auto" ? browsableKinds : registry[choice].kinds;
  const all = options.binary !== undefined || own.includes("ust") ? (["ust"] as const) : browsableKinds;
  const kinds = all.filter((kind) => own.includes(kind));
  const found: ListedEvent[][] = [];
  const refusals = new Map<ProbeKind, HitctlError>();
  for (const kind of kinds.length > 0 ? kinds : all) {
    try {
      found.push(await eventsOf(parseProbe(`${kind}:*`), choice, options));
    } catch (error) {
      if (!isDeclining(error)) throw error;
      refusals.set(kind, error);
    }
  }
  if (found.length === 0) throw [...refusals.values()][0];
  for (const [kind, { message }] of refusals) announce(`${kind}: probes are left out: ${message}`);
  return found.flat();
}

function nothingMatches(glob: string, known: readonly ListedEvent[]): HitctlError {
  const shortNames = known.map(({ event }) => event.shortName);
  const near = nearNames(glob.split(":").at(-1) ?? "", shortNames);
  const names = near.flatMap((name) => known.find(({ event }) => event.shortName === name)?.event.name ?? []);
  return new HitctlError("NO_SUCH_PROBE", `nothing matches ${glob}`, { hint: `${didYouMean(names)}try a wider glob` });
}

/** `given` is a probe, a group, a kind alone, or a glob that is tried on whole names and on their last parts. */
export async function listEvents(given: string, choice: BackendChoice, options: ListOptions): Promise<ListedEvent[]> {
  const glob = given.startsWith("@") ? `syscall:${given}` : given;
  const [first = ""] = glob.split(":", 1);
  const isKindAlone = Object.hasOwn(probeForms, first) && glob.length <= first.length + 1;
  if (isKindAlone || (glob.includes(":") && !hasWildcard(first))) {
    const probe = parseProbe(isKindAlone ? `${first}:*` : glob);
    const events = await eventsOf(probe, choice, options);
    if (events.length > 0) return events;
    const everything = parseProbe(`${probe.kind}:${"path" in probe ? `${probe.path}:` : ""}*`);
    throw nothingMatches(glob, await eventsOf(everything, choice, options).catch(() => []));
  }
  const matches = globMatcher(glob);
  const alias = ownSpelling(glob);
  const known = await browse(choice, options);
  const events = known.filter(({ event }) => matches(event.name) || matches(event.shortName) || event.name === alias);
  if (events.length > 0) return events;
  throw nothingMatches(glob, known);
}
