import type { Caveat } from "../../../counting/caveats.ts";
import type { Attached, Place } from "../../../counting/counter.ts";
import type { Term } from "../../../query/expression/typed.ts";
import { needsFields, planHook, type HookPlan } from "./hook-plan.ts";
import type { ProbedFile } from "../../../symbols/probed-file.ts";
import { eventsOf, targetsOf, type AwaitedProbe, type Field, type FoundInFiles } from "./hook.ts";
import { resolveHooks } from "./resolve.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import type { Target } from "../../../symbols/find-binary.ts";
import type { Query } from "../../../query/query.ts";
import { termsOf } from "../../../query/plan.ts";
import { knownKey } from "../../../counting/routes.ts";

/** A rule or notifier whose probes have been found and whose expressions have been checked. Nothing is attached yet. */
export interface PreparedRule {
  query: Query & Target;
  plans: HookPlan[];
  notices: string[];
  found: FoundInFiles;
  awaited: (AwaitedProbe & { plan: HookPlan })[];
}

const isWholeRegister = (term: Term<Field>): boolean =>
  term.op === "field" && term.field.untyped === true && term.type.kind === "integer" && term.type.bits === 64;

/** Whether the term asks for the sign of a whole register, where a negative `int` often looks positive. */
function testsSignOfRegister(term: Term<Field>): boolean {
  if (term.op === "errno") return isWholeRegister(term.operand);
  if (term.op !== "compare" || ![term.left, term.right].some(isWholeRegister)) return false;
  const isEquality = term.operator === "==" || term.operator === "!=";
  return [term.left, term.right].some((side) => side.op === "constant" && side.value < (isEquality ? 0n : 1n));
}

/** Lets what is learnt from a file's debug information be kept for later commands. */
export const withCache = (query: Query, context: BackendContext): Query & Target => ({
  ...query,
  cacheDirectory: () => context.ownDirectory(),
});

export async function prepareRule(
  query: Query & Target,
  shareable = false,
  found: FoundInFiles = {},
): Promise<PreparedRule> {
  const notices: string[] = [];
  const awaited: AwaitedProbe[] = [];
  const options = { target: query, needsFields: needsFields(query), shareable, found, awaited, notices };
  const plans = (await resolveHooks(query.probes, options)).map((hook) => planHook(query, hook));
  if (plans.some(({ groups }) => groups.flatMap(termsOf).some(testsSignOfRegister))) {
    notices.push(
      "the type of this value is unknown, so it is read as 64 bits; for an int, write i32(ret) or i32(arg0)",
    );
  }
  return { query, plans, notices, found, awaited: awaited.map((one) => ({ ...one, plan: planHook(query, one.hook) })) };
}

/** The keys that are known before any hit. The events named in `leftOut` have no probe, so theirs are not. */
export function knownKeys({ query, plans }: PreparedRule, leftOut: readonly string[]): Place[] {
  const unprobed = new Set(leftOut);
  const events = plans.flatMap(({ hook }) => eventsOf(hook)).filter(({ name }) => !unprobed.has(name));
  return events.flatMap((event) => knownKey(query, event) ?? []);
}

export const filesOf = ({ found }: PreparedRule): ProbedFile[] =>
  Object.values(found)
    .flatMap(targetsOf)
    .map(({ file }) => file);

/** What the probed files show to be missed, or counted too often. */
export const siteCaveats = ({ found }: PreparedRule): Caveat[] =>
  Object.values(found)
    .flatMap(targetsOf)
    .flatMap(({ caveats = [] }) => caveats);

export function attachedOf(prepared: readonly PreparedRule[], notices: readonly string[] = []): Attached {
  const events = prepared.flatMap(({ plans }) => plans.flatMap(({ hook }) => eventsOf(hook)));
  return {
    events: new Set(events.map(({ name }) => name)).size,
    notices: [...notices, ...prepared.flatMap((one) => one.notices)],
  };
}
