/** Conditions that hitctl adds to a filter, and what becomes of one on a call whose result the tracer does not give. */
import { integerType, type EventField } from "../../../../query/event.ts";
import { constant } from "../../../../query/expression/names.ts";
import { subterms, type IntegerTerm, type Term } from "../../../../query/expression/typed.ts";
import type { Source } from "../../bytecode/field-resolver.ts";

const conditionType = integerType(8, false);
const idType = integerType(32, true);

/** A field by the tracer's own name for it, which hitctl's expressions may not have. */
export interface TracerField extends EventField {
  tracerSource: Source;
}

export function tracerField(tracerSource: Source, type = idType): IntegerTerm<TracerField> {
  return { op: "field", field: { name: tracerSource.name, type, tracerSource }, type };
}

export const UNLISTED_NUMBER: Source = { root: "payload", name: "id" };
export const unlistedNumber = tracerField(UNLISTED_NUMBER);
export const processId: IntegerTerm = { op: "context", name: "pid", type: idType };

export const comparing = (left: IntegerTerm, operator: "==" | "!=", right: IntegerTerm | number): IntegerTerm => ({
  op: "compare",
  operator,
  left,
  right: typeof right === "number" ? constant(BigInt(right)) : right,
  type: conditionType,
});

export const allOf = (...terms: IntegerTerm[]): IntegerTerm =>
  terms.reduce((left, right) => ({ op: "and", left, right, type: conditionType }), constant(1n));

export const anyOf = (...terms: IntegerTerm[]): IntegerTerm =>
  terms.reduce((left, right) => ({ op: "or", left, right, type: conditionType }), constant(0n));

export const negated = (operand: IntegerTerm): IntegerTerm => ({ op: "not", operand, type: conditionType });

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
