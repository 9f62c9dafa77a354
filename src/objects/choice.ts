/** Which back end serves a request. */
import { registry, type Ability } from "../backends/registry.ts";
import { backendNames, type BackendChoice, type BackendName } from "../counting/backend.ts";
import { decliningCodes, HitctlError } from "../common/errors.ts";
import { isTimed, probesOf } from "../query/pairing.ts";
import type { Probe } from "../query/probe.ts";
import type { Query } from "../query/query.ts";

export interface Requirements {
  ability: Ability;
  probes: readonly Probe[];
  /** Whether hits must be paired with their starts. */
  isTimed?: boolean;
}

export const requirementsFor = (ability: Ability, ...queries: Query[]): Requirements => ({
  ability,
  probes: queries.flatMap(probesOf),
  isTimed: queries.some(isTimed),
});

/** A query whose probes take two back ends: the one that is chosen, and one that joins it. */
export interface Mix {
  main: Query;
  joiner: BackendName;
  joined: Query;
}

/** Undefined unless the query has probes of a back end that joins others, and also some that it lacks. */
export function mixOf(query: Query): Mix | undefined {
  for (const joiner of backendNames.filter((name) => registry[name].joinsOthers)) {
    const own = query.probes.filter(({ kind }) => registry[joiner].kinds.includes(kind));
    const others = query.probes.filter((probe) => !own.includes(probe));
    if (own.length > 0 && others.length > 0)
      return { main: { ...query, probes: others }, joiner, joined: { ...query, probes: own } };
  }
  return undefined;
}

export interface Refusal {
  backend: BackendName;
  error: HitctlError;
}

const abilityTexts: Record<Ability, string> = {
  run: "count a command's events",
  observe: "count the events of running processes",
  trace: "trace running processes",
  "trace-command": "trace a command",
  counters: "keep named counters",
  notifiers: "keep notifiers",
  list: "list probes",
  calibrate: "measure the cost of its probes",
  sample: "take samples",
  record: "record a trace",
};

export const isDeclining = (error: unknown): error is HitctlError =>
  error instanceof HitctlError && decliningCodes.has(error.code);

/** What the back end can never do of `need`, if anything. */
function lackOf(name: BackendName, need: Requirements): string | undefined {
  const { ability, probes } = need;
  const { abilities, kinds, pairs } = registry[name];
  if (!abilities.includes(ability)) return `cannot ${abilityTexts[ability]}`;
  const foreign = probes.find(({ kind }) => !kinds.includes(kind));
  if (foreign) return `has no ${foreign.kind}: probes`;
  return need.isTimed && !pairs ? "is not told when a hit happened, so it has no duration and no --since" : undefined;
}

const capable = (need: Requirements): BackendName[] => backendNames.filter((name) => lackOf(name, need) === undefined);

/** Refuses what `name` can never do, and names a back end that can. */
export function checkCapable(name: BackendName, need: Requirements, advice = "use"): void {
  const lack = lackOf(name, need);
  if (lack === undefined) return;
  const others = candidatesFor("auto", need).map((other) => `--backend ${other}`);
  throw new HitctlError("UNSUPPORTED", `the ${name} back end ${lack}`, { hint: `${advice} ${others.join(" or ")}` });
}

export function candidatesFor(choice: BackendChoice, need: Requirements): BackendName[] {
  if (choice !== "auto") {
    checkCapable(choice, need);
    return [choice];
  }
  const candidates = capable(need);
  if (candidates.length > 0) return candidates;
  const kinds = [...new Set(need.probes.map(({ kind }) => `${kind}:`))];
  if (need.isTimed && capable({ ...need, isTimed: false }).length > 0) {
    throw new HitctlError("UNSUPPORTED", `no back end can measure a duration on ${kinds.join(" and ")}`, {
      hint: "the bpf back end can on the kernel's probes, on functions (uprobe:) and on markers (usdt:)",
    });
  }
  throw new HitctlError("UNSUPPORTED", `no back end can ${abilityTexts[need.ability]} on ${kinds.join(" and ")}`, {
    hint: kinds.length > 1 ? "use one command for each kind of probe" : "use a counter",
  });
}

/** One error for all refusals: the first that is not BACKEND_UNAVAILABLE, followed by that of the last resort. */
function summarize(refusals: [Refusal, ...Refusal[]], need: Requirements): HitctlError {
  const lead = refusals.find(({ error }) => error.code !== "BACKEND_UNAVAILABLE") ?? refusals[0];
  const { code, excerpt } = lead.error;
  let { message, hint } = lead.error;
  const lastResort = refusals.find((refusal) => registry[refusal.backend].isLastResort && refusal !== lead);
  if (lastResort) {
    message += `, and ${lastResort.error.message}`;
    hint += `; for ${lastResort.backend}, ${lastResort.error.hint}`;
  }
  const untried = capable(need).filter((name) => !refusals.some(({ backend }) => backend === name));
  const other = code === "PERMISSION_DENIED" ? untried.find((name) => registry[name].isLastResort) : untried[0];
  if (other && !hint.includes("--backend")) hint += `; or try --backend ${other}`;
  return new HitctlError(code, message, { hint, excerpt, cause: lead.error });
}

/** Tries each back end that could serve `need`, until one does not decline. */
export async function tryBackends<T>(
  choice: BackendChoice,
  need: Requirements,
  attempt: (name: BackendName, refusals: readonly Refusal[]) => Promise<T>,
): Promise<T> {
  const refusals: Refusal[] = [];
  for (const backend of candidatesFor(choice, need)) {
    try {
      return await attempt(backend, refusals);
    } catch (error) {
      if (!isDeclining(error)) throw error;
      refusals.push({ backend, error });
    }
  }
  throw summarize(refusals as [Refusal, ...Refusal[]], need);
}

export function required<T>(part: T | undefined, name: BackendName, ability: Ability): T {
  if (part !== undefined) return part;
  throw new HitctlError("BACKEND_UNAVAILABLE", `the ${name} back end cannot ${abilityTexts[ability]} here`, {
    hint: "hitctl doctor shows what works",
  });
}
