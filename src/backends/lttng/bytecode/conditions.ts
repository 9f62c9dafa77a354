/** Builders of bytecode conditions and comparisons, which fold what is known before any hit. */
import type { BinaryOpcode, Code, ComparisonOpcode } from "../../../abi/lttng/bytecode.ts";
import type { IntegerType } from "../../../query/event.ts";
import type { Comparison } from "../../../query/expression/syntax.ts";

/** Code that gives 1 or 0, or the answer itself. */
export type Condition = Code | boolean;

/** Code that gives the low 64 bits of an integer between `min` and `max`. */
export interface Operand {
  code: Code;
  min: bigint;
  max: bigint;
}

const SIGN_BIT = 1n << 63n;

const integer = (value: bigint): Code => ({ op: "integer", value });

export const binary = (op: BinaryOpcode, left: Code, right: Code | bigint): Code => ({
  op,
  left,
  right: typeof right === "bigint" ? integer(right) : right,
});

export const fixed = (value: bigint): Operand => ({ code: integer(value), min: value, max: value });

export function typed(code: Code, { bits, signed }: IntegerType): Operand {
  const min = signed ? -(1n << BigInt(bits - 1)) : 0n;
  return { code, min, max: min + (1n << BigInt(bits)) - 1n };
}

export function not(condition: Condition): Condition {
  if (typeof condition === "boolean") return !condition;
  return condition.op === "not" ? condition.operand : { op: "not", operand: condition };
}

export function both(left: Condition, right: Condition): Condition {
  if (typeof left === "boolean") return left && right;
  if (typeof right === "boolean") return right && left;
  return { op: "AND", left, right };
}

export function either(left: Condition, right: Condition): Condition {
  if (typeof left === "boolean") return left || right;
  if (typeof right === "boolean") return right || left;
  return { op: "OR", left, right };
}

/** The low `bits` of `code`, as `type` reads them. */
export function narrowed(code: Code, { bits, signed }: IntegerType): Code {
  if (bits === 64) return code;
  const mask = (1n << BigInt(bits)) - 1n;
  const low = binary("BIT_AND", code, mask);
  if (!signed) return low;
  // There is no arithmetic and no signed shift: two shifts by 32 clear the high bits when the sign bit is off.
  const shift = binary("BIT_LSHIFT", binary("EQ", binary("BIT_AND", code, (mask + 1n) / 2n), 0n), 5n);
  const high = binary("BIT_LSHIFT", binary("BIT_LSHIFT", integer(~mask), shift), shift);
  return binary("BIT_OR", high, low);
}

/** Each operator's opcode, its form with the sides swapped, and its answer when the left is less, equal and greater. */
const comparisons: Record<Exclude<Comparison, "<=">, [ComparisonOpcode, Comparison, boolean, boolean, boolean]> = {
  "==": ["EQ", "==", false, true, false],
  "!=": ["NE", "!=", true, false, true],
  "<": ["LT", ">", true, false, false],
  ">": ["GT", "<", false, false, true],
  ">=": ["GE", "<=", false, true, true],
};

export const mirrored = (operator: Comparison): Comparison => (operator === "<=" ? ">=" : comparisons[operator][1]);

/** Compares by mathematical value, although the tracers compare every integer as signed. */
export function compare(operator: Comparison, left: Operand, right: Operand): Condition {
  if (operator === "<=") return not(compare(">", left, right));
  const [opcode, mirror, ifLess, ifEqual, ifGreater] = comparisons[operator];
  if (left.max < right.min) return ifLess;
  if (left.min > right.max) return ifGreater;
  if (left.min === left.max && right.min === right.max) return ifEqual;
  if (left.max < SIGN_BIT && right.max < SIGN_BIT) return binary(opcode, left.code, right.code);
  if (right.min < 0n) return compare(mirror, right, left);
  if (left.min < 0n) {
    const negative = binary("LT", left.code, 0n);
    const otherwise = compare(operator, { ...left, min: 0n }, right);
    return ifLess ? either(negative, otherwise) : both(not(negative), otherwise);
  }
  if (ifLess === ifGreater) return binary(opcode, left.code, right.code);
  return binary(opcode, binary("BIT_XOR", left.code, SIGN_BIT), binary("BIT_XOR", right.code, SIGN_BIT));
}

/** Compares a value with a constant, given only a test of whether the value reaches a bound. */
export function compareByBounds(operator: Comparison, reaches: (bound: bigint) => Condition, value: bigint): Condition {
  switch (operator) {
    case ">=":
      return reaches(value);
    case ">":
      return reaches(value + 1n);
    case "<":
      return not(reaches(value));
    case "<=":
      return not(reaches(value + 1n));
    case "==":
      return both(reaches(value), not(reaches(value + 1n)));
    case "!=":
      return not(compareByBounds("==", reaches, value));
  }
}
