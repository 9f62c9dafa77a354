import { expandKeyTemplate, type EventPlan, planEvent, termsOf } from "../../../query/plan.ts";
import { contextNamed } from "../../../query/expression/names.ts";
import { namesIn } from "../../../query/expression/syntax.ts";
import type { Term } from "../../../query/expression/typed.ts";
import { execOf, type Exec } from "../../../query/expression/call-facts.ts";
import { bindTerms, readsUserMemory, waitsForMemory } from "./bindings.ts";
import { eventsOf, type Field, type Hook, type HookEvent } from "./hook.ts";
import { ownTerms, variantLabel } from "./own-fields.ts";
import type { Pairing } from "./start-record.ts";
import type { QueryColumn } from "../../../query/columns.ts";
import { type Query, expressionsOf } from "../../../query/query.ts";

/** What to compute for the events that one piece of code can serve. */
export interface EventGroup extends EventPlan<Field> {
  /** Set where a string is read for a call that replaces the memory it was in. */
  exec: Exec | undefined;
  /** Set where a string is read for a call that has no exit at which to try again. */
  neverReturns: boolean;
}

export interface HookPlan {
  hook: Hook;
  groups: EventGroup[];
  /** For each of the hook's events: its group, and the text of the key `event`. */
  events: { group: number; label: string }[];
  /** Set where the hits need their starts. */
  pairing?: Pairing;
}

/** The text that stands for the event's label in a group, which events of many names share. No literal has a NUL. */
export const EVENT_LABEL = "\0";

export const isEventKey = ({ expression: { root } }: QueryColumn): boolean =>
  root.kind === "name" && root.name === "event";

/** The names whose meaning may differ from one event to the next. A column that is just `event` is the label. */
function eventBoundNames(query: Query): string[] {
  const columns = query.columns.filter((column) => !isEventKey(column));
  return expressionsOf({ ...query, columns })
    .flatMap(({ root }) => namesIn(root))
    .filter((name) => !contextNamed(name));
}

export const needsFields = (query: Query): boolean =>
  query.ownFields === true || eventBoundNames(query).some((name) => name !== "event");

/** Whether a system call's entry may have to wait for its exit. */
export const readsUserStrings = ({ groups }: HookPlan): boolean => groups.flatMap(termsOf).some(waitsForMemory);

const needsCallersMemory = (term: Term<Field>): boolean => readsUserMemory(term) || waitsForMemory(term);

/** Equal for terms that compile to the same code, which a field's name plays no part in. */
export const fingerprint = (terms: unknown): string =>
  JSON.stringify(terms, (key, value: unknown) => {
    if (key === "field") return (value as Field).source;
    return typeof value === "bigint" ? `${value}` : value;
  });

function groupFor(query: Query, event: HookEvent, extended: HookEvent, hook: Hook): EventGroup {
  const terms = planEvent(query, extended);
  query.columns.forEach((column, i) => {
    if (isEventKey(column)) terms.values[i] = { op: "text", value: EVENT_LABEL, type: { kind: "string" } };
  });
  if (query.ownFields) terms.values.push(...ownTerms(event));
  bindTerms(termsOf(terms), extended, hook);
  const readsMemory = hook.kind === "syscall" && termsOf(terms).some(needsCallersMemory);
  return {
    ...terms,
    exec: readsMemory ? execOf(event) : undefined,
    neverReturns: readsMemory && (event.shortName === "exit" || event.shortName === "exit_group"),
  };
}

/** Type-checks a query against each of a hook's events, as `extend` gives them. */
export function planHook(query: Query, hook: Hook, extend = (event: HookEvent): HookEvent => event): HookPlan {
  const groups: EventGroup[] = [];
  const numbers = new Map<string, number>();
  const groupNumber = (event: HookEvent): number => {
    const group = groupFor(query, event, extend(event), hook);
    const key = fingerprint(group);
    const number = numbers.get(key) ?? groups.push(group) - 1;
    numbers.set(key, number);
    return number;
  };
  const servesAll = (group: EventGroup): boolean =>
    !query.ownFields && eventBoundNames(query).length === 0 && !termsOf(group).some(readsUserMemory);
  let sameForAll: boolean | undefined;
  const { keyTemplate } = query;
  const labelOf = (event: HookEvent): string => {
    if (query.ownFields) return variantLabel(event);
    return keyTemplate === undefined ? event.name : expandKeyTemplate(keyTemplate, event);
  };
  const events = eventsOf(hook).map((event) => ({
    group: groups[0] && (sameForAll ??= servesAll(groups[0])) ? 0 : groupNumber(event),
    label: labelOf(event),
  }));
  return { hook, groups, events };
}
