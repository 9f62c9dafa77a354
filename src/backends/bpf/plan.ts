import { expandKeyTemplate } from "../../counting/cells.ts";
import { checkInteger, checkValue } from "../../query/expression/check.ts";
import { contextNamed } from "../../query/expression/names.ts";
import { parseExpression } from "../../query/expression/parse.ts";
import { namesIn, type Expression } from "../../query/expression/syntax.ts";
import { subterms, type IntegerTerm, type Term } from "../../query/expression/typed.ts";
import { eventsOf, type Field, type Hook, type HookEvent } from "./probes/hook.ts";

/** What a rule or notifier computes for each hit. */
export interface Recipe {
  filter: Expression | undefined;
  /** The keys, the index or the captures. */
  values: Expression[];
  areIndexes: boolean;
  sum: Expression | undefined;
  keyTemplate: string | undefined;
}

/** The terms of a recipe, for the events that one piece of code can serve. */
export interface Group {
  filter: IntegerTerm<Field> | undefined;
  values: Term<Field>[];
  sum: IntegerTerm<Field> | undefined;
  /** Set where a string is read for a call that replaces the memory it was in. */
  exec: "execve" | "execveat" | undefined;
  /** Set where a string is read for a call that has no exit at which to try again. */
  neverReturns: boolean;
}

export interface Plan {
  hook: Hook;
  groups: Group[];
  /** For each of the hook's events: its group, and the text of the key `event`. */
  events: { group: number; label: string }[];
}

/** The text that stands for the event's label in a group, which events of many names share. No literal has a NUL. */
export const EVENT_LABEL = "\0";

export function recipeOf(texts: {
  filter?: string;
  values: string[];
  areIndexes?: boolean;
  sum?: string;
  keyTemplate?: string;
}): Recipe {
  const parsed = (text?: string): Expression | undefined => (text === undefined ? undefined : parseExpression(text));
  return {
    filter: parsed(texts.filter),
    values: texts.values.map(parseExpression),
    areIndexes: texts.areIndexes ?? false,
    sum: parsed(texts.sum),
    keyTemplate: texts.keyTemplate,
  };
}

export const isEventKey = ({ root }: Expression): boolean => root.kind === "name" && root.name === "event";

/** The names whose meaning may differ from one event to the next. */
function eventBoundNames({ filter, values, sum, areIndexes }: Recipe): string[] {
  const expressions = [filter, sum, ...values.filter((value) => areIndexes || !isEventKey(value))];
  return expressions
    .flatMap((expression) => (expression ? namesIn(expression.root) : []))
    .filter((name) => !contextNamed(name));
}

export const needsFields = (recipe: Recipe): boolean => eventBoundNames(recipe).some((name) => name !== "event");

export const termsOf = ({ filter, values, sum }: Pick<Group, "filter" | "values" | "sum">): Term<Field>[] =>
  [filter, ...values, sum].flatMap((term) => (term ? subterms(term) : []));

export const readsUserString = (term: Term<Field>): boolean =>
  term.op === "string-at"
    ? term.memory === "user"
    : term.op === "field" && term.type.kind === "string" && typeof term.field.source === "number";

/** Equal for terms that compile to the same code, which a field's name plays no part in. */
export const fingerprint = (terms: unknown): string =>
  JSON.stringify(terms, (key, value: unknown) => {
    if (key === "field") return (value as Field).source;
    return typeof value === "bigint" ? `${value}` : value;
  });

function groupFor(recipe: Recipe, event: HookEvent, hook: Hook): Group {
  const value = (expression: Expression): Term<Field> => {
    if (recipe.areIndexes) return checkInteger(expression, event);
    const term = checkValue(expression, event);
    return term.op === "text" && isEventKey(expression) ? { ...term, value: EVENT_LABEL } : term;
  };
  const terms = {
    filter: recipe.filter && checkInteger(recipe.filter, event),
    values: recipe.values.map(value),
    sum: recipe.sum && checkInteger(recipe.sum, event),
  };
  const call = hook.kind === "syscall" && termsOf(terms).some(readsUserString) ? event.shortName : undefined;
  return {
    ...terms,
    exec: call === "execve" || call === "execveat" ? call : undefined,
    neverReturns: call === "exit" || call === "exit_group",
  };
}

/** Type-checks a recipe against each of a hook's events. */
export function planHook(recipe: Recipe, hook: Hook): Plan {
  const groups: Group[] = [];
  const numbers = new Map<string, number>();
  const groupNumber = (event: HookEvent): number => {
    const group = groupFor(recipe, event, hook);
    const key = fingerprint(group);
    const number = numbers.get(key) ?? groups.push(group) - 1;
    numbers.set(key, number);
    return number;
  };
  const servesAll = (group: Group): boolean =>
    eventBoundNames(recipe).length === 0 && !termsOf(group).some(readsUserString);
  let sameForAll: boolean | undefined;
  const { keyTemplate } = recipe;
  const events = eventsOf(hook).map((event) => ({
    group: groups[0] && (sameForAll ??= servesAll(groups[0])) ? 0 : groupNumber(event),
    label: keyTemplate === undefined ? event.name : expandKeyTemplate(keyTemplate, event),
  }));
  return { hook, groups, events };
}
