/** The tracers have only operators on bits. These are the two ways in which some arithmetic can be had all the same. */
import type { BinaryOpcode } from "../../../abi/lttng/bytecode.ts";
import type { EventField } from "../../../query/event.ts";
import { rangeOf } from "../../../query/expression/arithmetic.ts";
import { constant, type IntegerTerm } from "../../../query/expression/typed.ts";

type Calculation<Field extends EventField> = IntegerTerm<Field> & { op: "arithmetic" };

/** The operation on the left operand's bits that has the same result. The tracers' `>>` brings in zeros. */
export function asBitOperation<Field extends EventField>({
  operator,
  left,
  right,
}: Calculation<Field>): { opcode: BinaryOpcode; right: IntegerTerm<Field> } | undefined {
  const isNatural = rangeOf(left).min >= 0n;
  if (operator === "|") return { opcode: "BIT_OR", right };
  if (operator === "<<" || operator === ">>") {
    if (rangeOf(right).max > 63n || (operator === ">>" && !isNatural)) return undefined;
    return { opcode: operator === "<<" ? "BIT_LSHIFT" : "BIT_RSHIFT", right };
  }
  if (right.op !== "constant" || right.value <= 0n || (right.value & (right.value - 1n)) !== 0n) return undefined;
  const exponent = constant(BigInt(right.value.toString(2).length - 1));
  if (operator === "*") return { opcode: "BIT_LSHIFT", right: exponent };
  if (operator === "/" && isNatural) return { opcode: "BIT_RSHIFT", right: exponent };
  return operator === "%" && isNatural ? { opcode: "BIT_AND", right: constant(right.value - 1n) } : undefined;
}

/** For a result that grows with one operand: the least value of that operand for which the result reaches a bound. */
export function operandReaches<Field extends EventField>({
  operator,
  left,
  right,
}: Calculation<Field>): { operand: IntegerTerm<Field>; boundFor(bound: bigint): bigint } | undefined {
  const isSwapped = left.op === "constant" && (operator === "+" || operator === "*");
  const [operand, step] = isSwapped ? [right, left] : [left, right];
  if (step.op !== "constant") return undefined;
  const { value } = step;
  if (operator === "+") return { operand, boundFor: (bound) => bound - value };
  if (operator === "-") return { operand, boundFor: (bound) => bound + value };
  if (operator === ">>" && value < 64n) return { operand, boundFor: (bound) => bound << value };
  if (value <= 0n) return undefined;
  if (operator === "*") return { operand, boundFor: (bound) => (bound > 0n ? bound + value - 1n : bound) / value };
  if (operator === "/")
    return { operand, boundFor: (bound) => (bound > 0n ? bound * value : (bound - 1n) * value + 1n) };
  return undefined;
}
