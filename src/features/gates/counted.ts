/** The checks that a gate is about something that the run counts. Otherwise it could never fail. */
import { registry } from "../../backends/registry.ts";
import { HitctlError } from "../../common/errors.ts";
import type { BackendChoice, BackendName } from "../../counting/backend.ts";
import { localBackend } from "../../objects/backends.ts";
import { mixOf, tryBackends } from "../../objects/choice.ts";
import type { EventInfo } from "../../query/event.ts";
import { anyGlobMatcher, globMatcher } from "../../query/glob.ts";
import { parseProbe } from "../../query/probe.ts";
import type { Query } from "../../query/query.ts";
import { checkRun, requirementsOf, type CheckedRun, type RunRequest } from "../run/run.ts";
import { findUncounted } from "./coverage.ts";
import { eventIn, globsOf } from "./key-globs.ts";
import type { KeyGlob, Limit } from "./limits.ts";
import { NO_RULES } from "./noise.ts";
import type { Gates } from "./verdict.ts";

/**
 * LTTng-UST tracepoints are known only once the command has run. So each limit's events are named as a probe of
 * their own: where another probe covers them that adds no hit, and the back end refuses it if it matched nothing.
 */
function withLimitsAsProbes(request: CheckedRun, limits: readonly Limit[]): CheckedRun {
  const { rule, shape, query } = request;
  const covering = rule.probes.filter((probe) => !probe.includes("?")).map(globMatcher);
  const added = limits
    .map(({ glob }) => eventIn(glob, shape.by))
    .filter((event) => /^ust:[^:]+:[^:]+$/.test(event) && covering.some((covers) => covers(event)));
  const fresh = [...new Set(added)].filter((probe) => !rule.probes.includes(probe));
  return { ...request, query: { ...query, probes: [...query.probes, ...fresh.map(parseProbe)] } };
}

/** A limit's glob is within an ignore's if it matches that as plain text does. */
export function checkNotIgnored({ limits, ignores }: Gates): void {
  const isIgnored = anyGlobMatcher(ignores.flatMap(globsOf));
  for (const limit of limits) {
    const ownKinds = globsOf(limit).filter((glob) => !glob.includes("syscall-exit:"));
    if (!(ownKinds.length > 0 ? ownKinds : globsOf(limit)).every(isIgnored)) continue;
    throw new HitctlError("USAGE", `${limit.origin}: every key of '${limit.glob}' is ignored, so it could never fail`, {
      hint: "remove the limit; or to keep it and spare the baseline, write --tolerance GLOB=any in place of the ignore",
    });
  }
}

/** One recipe may ignore a group in every job, and a baseline may come from a machine with other calls. */
export function globsToCheck({ limits, tolerances, ignores, baseline }: Gates): KeyGlob[] {
  const stored = baseline?.rules ?? NO_RULES;
  const places = new Set([...stored.ignores, ...stored.tolerances].map(({ origin }) => origin));
  return [
    ...limits,
    ...[...tolerances, ...ignores].filter((rule) => globsOf(rule).length === 1 && !places.has(rule.origin)),
  ];
}

/** Undefined where the events are not known until the command has run. */
async function listEvents(
  name: BackendName,
  { probes, directory, program, scope }: Query,
): Promise<EventInfo[] | undefined> {
  if (registry[name].learnsEventsLate) return undefined;
  const backend = await localBackend(name);
  const found: EventInfo[][] = [];
  for (const probe of probes) found.push(await backend.list(probe, { directory, program, scope }));
  // The run itself refuses a probe that matches nothing, and says so better.
  return found.some(({ length }) => length === 0) ? undefined : found.flat();
}

/** Refuses a limit, tolerance or ignore that no key of this run can match. Returns the request to run. */
export async function checkCounted(gates: Gates, given: RunRequest, choice: BackendChoice): Promise<CheckedRun> {
  const request = checkRun(given, choice);
  checkNotIgnored(gates);
  const globs = globsToCheck(gates);
  if (globs.length === 0) return request;
  const mix = mixOf(request.query);
  const main = await tryBackends(choice, requirementsOf(request), (name) =>
    listEvents(name, mix?.main ?? request.query),
  );
  const joined = mix ? await listEvents(mix.joiner, mix.joined) : [];
  const uncounted = findUncounted(globs, request.query, main && joined && [...main, ...joined], gates.rewrites);
  if (uncounted) throw uncounted;
  return withLimitsAsProbes(request, gates.limits);
}
