/** Plans the hooks of a rule whose hits need their starts, and the hooks of those starts. */
import { alignUp } from "../../../abi/layout.ts";
import { groupBy } from "../../../common/collections.ts";
import { integerType } from "../../../query/event.ts";
import { closedFields, hasClosed } from "../../../query/expression/call-facts.ts";
import type { IntegerTerm, Term } from "../../../query/expression/typed.ts";
import { fieldTerm } from "../../../query/own-fields.ts";
import * as pairs from "../../../query/pairing.ts";
import { termsOf, type EventPlan } from "../../../query/plan.ts";
import type { Query } from "../../../query/query.ts";
import type { Since } from "../../../query/since.ts";
import { STRING_WIDTH, widthOf, WORD } from "../maps/rows.ts";
import { entryHook } from "./entry-hook.ts";
import { planHook, type EventGroup, type HookPlan } from "./hook-plan.ts";
import { eventsOf, type Field, type Hook, type HookEvent } from "./hook.ts";
import { closedRecord, durationSource, entryRecord, StartRecord, type Pairing } from "./start-record.ts";

export type Planner = (hook: Hook) => HookPlan;

const durationFields = pairs.durationFields.map((field): Field => ({ ...field, source: durationSource }));

export const groupsOf = (plans: readonly HookPlan[]): EventPlan<Field>[] => plans.flatMap(({ groups }) => groups);

const startFieldsIn = (plans: readonly HookPlan[]): Field[] =>
  groupsOf(plans)
    .flatMap(termsOf)
    .flatMap((term) => (term.op === "field" && term.field.needsStart ? term.field : []));

const keptByClose = closedFields.map((field, i): Field => ({ ...field, source: closedRecord.sourceOf(i) }));

export const withDuration = (event: HookEvent): HookEvent =>
  pairs.isReturn(event)
    ? pairs.withFields(event, [...durationFields, ...(hasClosed(event) ? keptByClose : [])])
    : event;

/** Gives the entries of closes a group of their own, which looks up the descriptor. */
function planCloses(plan: HookPlan): HookPlan {
  const [group] = plan.groups as [EventGroup];
  const events = eventsOf(plan.hook);
  const operand = fieldTerm({ name: "fd", type: integerType(32, false), source: 0 }) as IntegerTerm<Field>;
  const match = closedFields.map(({ what }): Term<Field> => ({
    op: "lookup",
    what,
    operand,
    type: { kind: "string" },
  }));
  return {
    ...plan,
    groups: [group, { ...group, match }],
    events: plan.events.map(({ label }, i) => ({ label, group: Number(hasClosed(events[i] as HookEvent)) })),
  };
}

/** The plan of a hook at which calls are entered. It keeps the time, and the arguments if `record` has room for them. */
export function planEntries(query: Query, hook: Hook, pairing: Pairing): HookPlan {
  const bare = { ...query, filter: undefined, sum: undefined, stats: undefined, ownFields: false, columns: [] };
  const plan = planHook({ ...bare, keyTemplate: undefined }, hook);
  if (pairing.record === closedRecord) return { ...planCloses(plan), pairing };
  const args = pairing.record === entryRecord ? (eventsOf(hook)[0]?.args ?? []) : [];
  // Whole registers serve every function of the hook, whatever the types of their arguments.
  const match = args.map(({ atEntry }) =>
    fieldTerm({ ...(atEntry as Field), type: { kind: "integer", bits: 64, signed: true } }),
  );
  return { ...plan, groups: plan.groups.map((group) => ({ ...group, match })), pairing };
}

function recordFor(used: readonly Field[]): StartRecord {
  if (used.some((field) => keptByClose.includes(field))) return closedRecord;
  return used.some(({ atEntry }) => atEntry) ? entryRecord : new StartRecord([]);
}

/** Gives the plans of returns that need their entries a `pairing`, and returns the plans of those entries. */
export function pairReturns(query: Query, plans: readonly HookPlan[]): HookPlan[] {
  const timed = plans.filter((plan) => startFieldsIn([plan]).length > 0);
  // One function may return through both of a file's hooks.
  const sharing = groupBy(timed, ({ hook }) => (hook.kind === "uprobe" ? hook.file.identity : hook.identity));
  return [...sharing.values()].map((ends) => {
    const hook = entryHook(ends.map((end) => end.hook));
    const record = recordFor(startFieldsIn(ends));
    const pairing: Pairing = { by: hook.kind === "syscall" ? "thread" : "frame", keyWidths: [], record };
    for (const end of ends) end.pairing = pairing;
    return planEntries(query, hook, pairing);
  });
}

export interface SincePlanners {
  extend(event: HookEvent): HookEvent;
  end: Planner;
  start: Planner;
}

/** Lays out the table of starts for these hooks, which a probed file that comes later must fit too. */
export function planSince(query: Query, since: Since, hooks: Record<"ends" | "starts", Hook[]>): SincePlanners {
  const atStart = pairs.startQuery(query, since);
  const startPlans = hooks.starts.map((hook) => planHook(atStart, hook));
  const starts = groupsOf(startPlans);
  const widthAt = (plans: EventPlan<Field>[], place: number): number =>
    Math.max(
      ...pairs.matchTerms(plans, place).map((term) => (term.op === "text" ? textWidth(term.value) : widthOf(term))),
    );

  const kept = pairs.startFields(query, since, starts);
  const record = new StartRecord(kept.map((_, i) => widthAt(starts, since.match.length + i)));
  const fields = [...durationFields, ...kept.map((field, i) => ({ ...field, source: record.sourceOf(i) }))];
  const extend = (event: HookEvent): HookEvent => pairs.withFields(event, fields);
  const endPlans = hooks.ends.map((hook) => planHook(query, hook, extend));
  if (startFieldsIn([...startPlans, ...endPlans]).some(({ atEntry }) => atEntry)) throw pairs.entryLostToSince();
  pairs.checkMatch(since, groupsOf(endPlans), starts);

  const by = since.match.every(pairs.isThreadMatch) ? "thread" : "match";
  const keyWidths = since.match.map((_, i) => widthAt([...groupsOf(endPlans), ...starts], i));
  const pairing: Pairing = { by, since, keyWidths, record };
  return {
    extend,
    end: (hook) => ({ ...planHook(query, hook, extend), pairing }),
    start: (hook) => ({ ...planHook(atStart, hook), pairing }),
  };
}

const textWidth = (text: string): number => alignUp(Math.min(Buffer.byteLength(text) + 1, STRING_WIDTH), WORD);
