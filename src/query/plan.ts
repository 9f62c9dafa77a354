import type { EventField, EventInfo } from "./event.ts";
import { checkInteger, checkValue } from "./expression/check.ts";
import { subterms, type IntegerTerm, type Term } from "./expression/typed.ts";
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
    match: query.since?.match.map(({ end }) => checkValue(end, event)),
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
