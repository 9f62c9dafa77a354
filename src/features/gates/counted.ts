/** The checks that a gate is about something that the run counts. Otherwise it could never fail. */
import { registry } from "../../backends/registry.ts";
import { HitctlError } from "../../common/errors.ts";
import type { BackendChoice } from "../../counting/backend.ts";
import { localBackend } from "../../objects/backends.ts";
import { tryBackends } from "../../objects/choice.ts";
import type { EventInfo } from "../../query/event.ts";
import { anyGlobMatcher, globMatcher } from "../../query/glob.ts";
import { parseProbe, type Probe } from "../../query/probe.ts";
import { checkRun, requirementsOf, type CheckedRun, type RunRequest } from "../run/run.ts";
import { findUncounted } from "./coverage.ts";
import { eventIn, globsOf } from "./key-globs.ts";
import type { KeyGlob, Limit } from "./limits.ts";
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

/** Undefined where the events are not known until the command has run. */
function listEvents(probe: Probe, request: CheckedRun, choice: BackendChoice): Promise<EventInfo[] | undefined> {
  const { directory, program, scope, probes } = request.query;
  const need = requirementsOf(request);
  // In a run that mixes back ends, each lists its own probes.
  const isMixed = probes.some(({ kind }) => kind === "perf") && probes.some(({ kind }) => kind !== "perf");
  const own = isMixed ? { ...need, probes: [probe] } : need;
  return tryBackends(isMixed && probe.kind === "perf" ? "auto" : choice, own, async (name) =>
    registry[name].learnsEventsLate ? undefined : (await localBackend(name)).list(probe, { directory, program, scope }),
  );
}

/** Refuses a limit, tolerance or ignore that no key of this run can match. Returns the request to run. */
export async function checkCounted(gates: Gates, given: RunRequest, choice: BackendChoice): Promise<CheckedRun> {
  const request = checkRun(given, choice);
  checkNotIgnored(gates);
  // One recipe may ignore a group in every job, and a baseline may come from a machine with other calls.
  const stored = new Set(
    [gates.baseline?.rules]
      .flatMap((rules) => (rules ? [...rules.ignores, ...rules.tolerances] : []))
      .map(({ origin }) => origin),
  );
  const isChecked = (rule: KeyGlob): boolean => globsOf(rule).length === 1 && !stored.has(rule.origin);
  const globs = [...gates.limits, ...[...gates.tolerances, ...gates.ignores].filter(isChecked)];
  if (globs.length === 0) return request;
  const found: (EventInfo[] | undefined)[] = [];
  for (const probe of request.query.probes) found.push(await listEvents(probe, request, choice));
  // The run itself refuses a probe that matches nothing, and says so better.
  const events = found.every((some) => some?.length) ? (found as EventInfo[][]).flat() : undefined;
  const uncounted = findUncounted(globs, request.query, events, gates.rewrites);
  if (uncounted) throw uncounted;
  return withLimitsAsProbes(request, gates.limits);
}
