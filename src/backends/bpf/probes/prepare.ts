import { lateEntryCaveats, type Caveat } from "../../../counting/caveats.ts";
import type { Attached, Place } from "../../../counting/counter.ts";
import type { Term } from "../../../query/expression/typed.ts";
import { needsFields, planHook, type HookPlan } from "./hook-plan.ts";
import type { ProbedFile } from "../../../symbols/probed-file.ts";
import { eventsOf, targetsOf, type AwaitedProbe, type Field, type FoundInFiles, type Hook } from "./hook.ts";
import { HitctlError } from "../../../common/errors.ts";
import { startQuery } from "../../../query/pairing.ts";
import type { Probe } from "../../../query/probe.ts";
import { groupsOf, pairReturns, planEntries, planSince, withDuration, type SincePlanners } from "./pairing.ts";
import { resolveHooks } from "./resolve.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import type { Target } from "../../../symbols/find-binary.ts";
import type { Query } from "../../../query/query.ts";
import { signNotices } from "../../../query/plan.ts";
import { knownKey } from "../../../counting/routes.ts";

/** A rule or notifier whose probes have been found and whose expressions have been checked. Nothing is attached yet. */
export interface PreparedRule {
  query: Query & Target;
  plans: HookPlan[];
  /** The hooks at which the hits of `plans` start, where they need that. */
  starts: HookPlan[];
  since: SincePlanners | undefined;
  notices: string[];
  found: FoundInFiles;
  awaited: (AwaitedProbe & { plan: HookPlan })[];
}

/** Lets what is learnt from a file's debug information be kept for later commands. */
export const withCache = (query: Query, context: BackendContext): Query & Target => ({
  ...query,
  cacheDirectory: () => context.ownDirectory(),
});

const hooksOf = (awaited: AwaitedProbe[]): Hook[] => awaited.map(({ hook }) => hook);

/** With `late`, prepares just those probes of an earlier rule, for the files in `found`. */
export async function prepareRule(
  query: Query & Target,
  shareable = false,
  found: FoundInFiles = {},
  late?: Pick<PreparedRule, "since"> & { probes: readonly Probe[] },
): Promise<PreparedRule> {
  const notices: string[] = [];
  const atStart = query.since && startQuery(query, query.since);
  // One hit may be a start and an end, and their order is known only if both take the same kind of hook.
  const needs = needsFields(query) || (atStart !== undefined && needsFields(atStart));
  const resolve = async (probes: readonly Probe[] = []): Promise<[Hook[], AwaitedProbe[]]> => {
    const awaited: AwaitedProbe[] = [];
    const wanted = probes.filter((probe) => late?.probes.some(({ text }) => text === probe.text) ?? true);
    return [
      await resolveHooks(wanted, { target: query, needsFields: needs, shareable, found, awaited, notices }),
      awaited,
    ];
  };
  const [[ends, awaitedEnds], [starts, awaitedStarts]] = [await resolve(query.probes), await resolve(atStart?.probes)];
  const all = { ends: [...ends, ...hooksOf(awaitedEnds)], starts: [...starts, ...hooksOf(awaitedStarts)] };
  const since = late?.since ?? (query.since && planSince(query, query.since, all));
  const planEnd = since?.end ?? ((hook: Hook): HookPlan => planHook(query, hook, withDuration));
  const plans = ends.map(planEnd);
  const startPlans = since ? starts.map(since.start) : pairReturns(query, plans);
  if (shareable && (since ?? startPlans[0])) {
    throw new HitctlError("USAGE", "a counter with --coalesce-hits cannot pair hits with their starts", {
      hint: "create it without --coalesce-hits",
    });
  }
  notices.push(...signNotices(groupsOf(plans)));
  const awaited = [
    ...awaitedEnds.map((one) => ({ ...one, plan: planEnd(one.hook) })),
    ...awaitedStarts.flatMap((one) => (since ? { ...one, plan: since.start(one.hook) } : [])),
  ];
  return { query, plans, starts: startPlans, since, notices: [...new Set(notices)], found, awaited };
}

/** The same plan for another way to its events. */
export function replan({ query, since }: PreparedRule, { pairing }: HookPlan, hook: Hook, isStart: boolean): HookPlan {
  if (since) return (isStart ? since.start : since.end)(hook);
  return isStart && pairing ? planEntries(query, hook, pairing) : { ...planHook(query, hook, withDuration), pairing };
}

/** The keys that are known before any hit. The events named in `leftOut` have no probe, so theirs are not. */
export function knownKeys({ query, plans, since }: PreparedRule, leftOut: readonly string[]): Place[] {
  const unprobed = new Set(leftOut);
  const events = plans.flatMap(({ hook }) => eventsOf(hook)).filter(({ name }) => !unprobed.has(name));
  return events.flatMap((event) => knownKey(query, (since?.extend ?? withDuration)(event)) ?? []);
}

export const stackTermsOf = ({ plans, awaited }: PreparedRule): (Term<Field> & { op: "stack" })[] =>
  [...plans, ...awaited.map(({ plan }) => plan)]
    .flatMap(({ groups }) => groups.flatMap(({ values }) => values))
    .filter((term) => term.op === "stack");

export const filesOf = ({ found }: PreparedRule): ProbedFile[] =>
  Object.values(found)
    .flatMap(targetsOf)
    .map(({ file }) => file);

function loopCaveats({ hook }: HookPlan): Caveat[] {
  if (hook.kind !== "uprobe") return [];
  const names = hook.sites.flatMap(({ entry, exit, event }) => (entry?.loops && !exit ? event.shortName : []));
  return lateEntryCaveats(names, hook.file.path);
}

/** What the probed files show to be missed, or counted too often. */
export const siteCaveats = ({ found, starts }: PreparedRule): Caveat[] => [
  ...Object.values(found)
    .flatMap(targetsOf)
    .flatMap(({ caveats = [] }) => caveats),
  ...starts.flatMap(loopCaveats),
];

export function attachedOf(prepared: readonly PreparedRule[], notices: readonly string[] = []): Attached {
  const events = prepared.flatMap(({ plans }) => plans.flatMap(({ hook }) => eventsOf(hook)));
  return {
    events: new Set(events.map(({ name }) => name)).size,
    notices: [...notices, ...prepared.flatMap((one) => one.notices)],
  };
}
