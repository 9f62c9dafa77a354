/** Expressions over a call whose result the tracer does not give. */
import type { EventField } from "../../../../query/event.ts";
import { constant } from "../../../../query/expression/names.ts";
import { subterms, type IntegerTerm, type Term } from "../../../../query/expression/typed.ts";

export const isReturnValue = (field: EventField): boolean => "source" in field && field.source === "ret";

export const usesResult = (term: Term): boolean =>
  subterms(term).some((part) => part.op === "field" && isReturnValue(part.field));

/** `condition` with each test of the result decided in favour of `outcome`. */
export function assuming(outcome: boolean, condition: IntegerTerm): IntegerTerm {
  switch (condition.op) {
    case "not":
      return { ...condition, operand: assuming(!outcome, condition.operand) };
    case "and":
    case "or":
      return { ...condition, left: assuming(outcome, condition.left), right: assuming(outcome, condition.right) };
    default:
      return usesResult(condition) ? constant(BigInt(outcome)) : condition;
  }
}
