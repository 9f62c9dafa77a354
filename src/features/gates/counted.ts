/** The checks that a gate is about something that the run counts. Otherwise it could never fail. */
import { registry } from "../../backends/registry.ts";
import { announce } from "../../common/announce.ts";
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
import { rewriter } from "./rewrite.ts";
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

const cannotFail = ({ origin }: KeyGlob, problem: string, hint: string): HitctlError =>
  new HitctlError("USAGE", `${origin}: ${problem}, so the limit could never fail`, { hint });

/** The glob stands in for a key of its own: if the rewrites make that one no longer match, the real ones will not. */
function checkNotRewritten({ limits, rewrites }: Gates, by: readonly string[]): void {
  for (const limit of rewrites.length > 0 ? limits : []) {
    const parts = by.length > 1 ? limit.glob.split(",") : [limit.glob];
    const probing = rewrites.map((rewrite) => ({ ...rewrite }));
    const rewritten = parts.map(rewriter(probing, parts)).join(",");
    if (globsOf(limit).length > 1 || globMatcher(limit.glob)(rewritten)) continue;
    const rules = probing.filter(({ isUsed }) => isUsed).map(({ text, origin }) => `'${text}' (${origin})`);
    throw cannotFail(
      limit,
      `'${limit.glob}' is rewritten to '${rewritten}'`,
      `put the limit on that, or narrow ${rules.join(" and ")}`,
    );
  }
}

/** A limit's glob is within an ignore's if it matches that as plain text does, or if it covers only events that are ignored. */
function checkNotIgnored(
  { limits, ignores, rewrites }: Gates,
  query: Query,
  events: readonly EventInfo[] | undefined,
): void {
  if (ignores.length === 0) return;
  const isIgnored = anyGlobMatcher(ignores.flatMap(globsOf));
  const judged = events?.filter(
    (event) => !isIgnored(query.columns.map(({ name }) => (name === "event" ? event.name : "*")).join(",")),
  );
  if (judged?.length === 0 && limits.length === 0) announce("every key is ignored, so no count can fail the gate");
  const idle = limits.find(
    (limit) =>
      globsOf(limit).every(isIgnored) || judged?.length === 0 || findUncounted([limit], query, judged, rewrites),
  );
  if (!idle) return;
  const hint =
    "remove the limit; or to keep it and spare the baseline, write --tolerance GLOB=any in place of the ignore";
  throw cannotFail(idle, `every key of '${idle.glob}' is ignored`, hint);
}

/** One recipe may ignore a group in every job, and a baseline may come from a machine with other calls. */
function globsToCheck({ limits, tolerances, ignores, baseline }: Gates): KeyGlob[] {
  const stored = baseline?.rules ?? NO_RULES;
  const places = new Set([...stored.ignores, ...stored.tolerances].map(({ origin }) => origin));
  return [
    ...limits,
    ...[...tolerances, ...ignores].filter((rule) => globsOf(rule).length === 1 && !places.has(rule.origin)),
  ];
}

/** Refuses a limit, tolerance or ignore that no judged key can match. `events` are the query's, where they are known. */
export function checkGlobs(gates: Gates, query: Query, events: readonly EventInfo[] | undefined): void {
  checkNotRewritten(
    gates,
    query.columns.map(({ name }) => name),
  );
  const uncounted = findUncounted(globsToCheck(gates), query, events, gates.rewrites);
  if (uncounted) throw uncounted;
  checkNotIgnored(gates, query, events);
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

/** Checks the globs against the events of this run. Returns the request to run. */
export async function checkCounted(gates: Gates, given: RunRequest, choice: BackendChoice): Promise<CheckedRun> {
  const request = checkRun(given, choice);
  if (globsToCheck(gates).length + gates.ignores.length === 0) return request;
  const mix = mixOf(request.query);
  const main = await tryBackends(choice, requirementsOf(request), (name) =>
    listEvents(name, mix?.main ?? request.query),
  );
  const joined = mix ? await listEvents(mix.joiner, mix.joined) : [];
  checkGlobs(gates, request.query, main && joined && [...main, ...joined]);
  return withLimitsAsProbes(request, gates.limits);
}
