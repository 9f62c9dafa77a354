import type { EventField, EventInfo } from "./event.ts";
import { checkInteger, checkValue } from "./expression/check.ts";
import { expressionError, type Expression } from "./expression/syntax.ts";
import { isInteger, subterms, type IntegerTerm, type Term } from "./expression/typed.ts";
import type { Query } from "./query.ts";

/** A query's expressions, checked against one event: what to compute for each of its hits. */
export interface EventPlan<Field extends EventField = EventField> {
  filter: IntegerTerm<Field> | undefined;
  /** One for each column. Those of an index are integers. */
  values: Term<Field>[];
  sum: IntegerTerm<Field> | undefined;
  stats?: IntegerTerm<Field>;
  /** Under `--since`: the values by which a start and its end find each other. */
  match?: Term<Field>[];
}

export const expandKeyTemplate = (template: string, event: Pick<EventInfo, "provider" | "shortName">): string =>
  template.replace(/\{(event_name|provider_name)\}/g, (_, name) =>
    name === "event_name" ? event.shortName : event.provider,
  );

const stackAtStart = ({ source, root }: Expression): Error =>
  expressionError(source, root, "a stack cannot be matched, or kept from a start", "give the end's stack to --by");

/** The types of a start's values are compared as JSON, so what their functions would give is spelt out in them. */
function checkMatched<Field extends EventField>(expression: Expression, event: EventInfo<Field>): Term<Field> {
  const term = checkValue(expression, event);
  if (term.op === "stack") throw stackAtStart(expression);
  if (term.op === "name")
    throw expressionError(
      expression.source,
      expression.root,
      "names cannot be matched",
      "match the numbers themselves",
    );
  if (!isInteger(term)) return term;
  const type = { ...term.type, meaning: [term.type.pointee?.()?.name, term.type.naming?.()] };
  return { ...term, type };
}

export function planEvent<Field extends EventField>(query: Query, event: EventInfo<Field>): EventPlan<Field> {
  const { filter, columns, role, sum, stats, keyTemplate } = query;
  return {
    filter: filter && checkInteger(filter, event),
    values:
      keyTemplate === undefined
        ? columns.map(({ expression }) => (role === "index" ? checkInteger : checkValue)(expression, event))
        : [{ op: "text", value: expandKeyTemplate(keyTemplate, event), type: { kind: "string" } }],
    sum: sum && checkInteger(sum, event),
    stats: stats && checkInteger(stats, event),
    match: query.since?.match.map(({ end }) => checkMatched(end, event)),
  };
}

/** Every term of a plan, with all that is in it. */
export const termsOf = <Field extends EventField>({
  filter,
  values,
  sum,
  stats,
  match = [],
}: EventPlan<Field>): Term<Field>[] =>
  [...match, filter, ...values, sum, stats].flatMap((term) => (term ? subterms(term) : []));

const isWholeRegister = (term: Term): boolean =>
  term.op === "field" && term.field.untyped === true && term.type.kind === "integer" && term.type.bits === 64;

/** Whether the term asks for the sign of a whole register, where a negative `int` often looks positive. */
function testsSignOfRegister(term: Term): boolean {
  if (term.op === "errno") return isWholeRegister(term.operand);
  if (term.op !== "compare" || ![term.left, term.right].some(isWholeRegister)) return false;
  const isEquality = term.operator === "==" || term.operator === "!=";
  return [term.left, term.right].some((side) => side.op === "constant" && side.value < (isEquality ? 0n : 1n));
}

/** A line for the user, if some plan does. */
export const signNotices = (plans: readonly EventPlan[]): string[] =>
  plans.flatMap(termsOf).some(testsSignOfRegister)
    ? ["the type of this value is unknown, so it is read as 64 bits; for an int, write i32(ret) or i32(arg0)"]
    : [];
