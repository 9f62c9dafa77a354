/** Which back end serves a request. */
import { registry, type Ability } from "../backends/registry.ts";
import { backendNames, type BackendChoice, type BackendName } from "../counting/backend.ts";
import { decliningCodes, HitctlError } from "../common/errors.ts";
import type { Probe } from "../query/probe.ts";

export interface Requirements {
  ability: Ability;
  probes: readonly Probe[];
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
function lackOf(name: BackendName, { ability, probes }: Requirements): string | undefined {
  const { abilities, kinds } = registry[name];
  if (!abilities.includes(ability)) return `cannot ${abilityTexts[ability]}`;
  const foreign = probes.find(({ kind }) => !kinds.includes(kind));
  return foreign && `has no ${foreign.kind}: probes`;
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
