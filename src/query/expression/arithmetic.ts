/** Arithmetic is that of whole numbers. A result that its type cannot hold is unreadable, and never wraps. */
import { addressType, integerType, type EventField, type IntegerType } from "../event.ts";
import type { Arithmetic } from "./syntax.ts";
import type { IntegerTerm } from "./typed.ts";

export interface Range {
  min: bigint;
  max: bigint;
}

type Calculation<Field extends EventField = EventField> = IntegerTerm<Field> & { op: "arithmetic" };

const least = (...values: bigint[]): bigint => values.reduce((a, b) => (a < b ? a : b));
const greatest = (...values: bigint[]): bigint => values.reduce((a, b) => (a > b ? a : b));
const magnitude = ({ min, max }: Range): bigint => greatest(-min, max);

/** No value has more bits, so a longer shift tells nothing new. */
const LONGEST_SHIFT = 64n;
const shiftCount = (count: bigint): bigint => least(greatest(count, 0n), LONGEST_SHIFT);

export function rangeOfType({ bits, signed }: Pick<IntegerType, "bits" | "signed">): Range {
  const min = signed ? -(1n << BigInt(bits - 1)) : 0n;
  return { min, max: min + (1n << BigInt(bits)) - 1n };
}

export const holds = ({ min, max }: Range, value: bigint): boolean => min <= value && value <= max;

/** Null for a division by zero, and for a shift by a negative count. Division rounds toward zero, and `>>` down. */
export function calculate(operator: Arithmetic, left: bigint, right: bigint): bigint | null {
  switch (operator) {
    case "+":
      return left + right;
    case "-":
      return left - right;
    case "*":
      return left * right;
    case "|":
      return left | right;
    case "/":
      return right === 0n ? null : left / right;
    case "%":
      return right === 0n ? null : left % right;
    case "<<":
      return right < 0n ? null : left << shiftCount(right);
    case ">>":
      return right < 0n ? null : left >> shiftCount(right);
  }
}

/** Bounds on the result, whether or not 64 bits hold it. */
function resultRange(operator: Arithmetic, left: Range, right: Range): Range {
  const around = (...values: bigint[]): Range => ({ min: least(...values), max: greatest(...values) });
  switch (operator) {
    case "+":
      return around(left.min + right.min, left.max + right.max);
    case "-":
      return around(left.min - right.max, left.max - right.min);
    case "*":
      return around(left.min * right.min, left.min * right.max, left.max * right.min, left.max * right.max);
    case "|":
      return around(left.min, right.min, (1n << BigInt(greatest(left.max, right.max, 0n).toString(2).length)) - 1n);
    case "/": {
      if (right.min < 0n) return around(-magnitude(left), magnitude(left));
      const divisor = greatest(right.min, 1n);
      return around(0n, left.min / divisor, left.max / divisor);
    }
    case "%": {
      const bound = magnitude(right);
      return around(0n, greatest(least(left.min, 0n), -bound), least(greatest(left.max, 0n), bound));
    }
    case "<<":
      return around(0n, left.min << shiftCount(right.max), left.max << shiftCount(right.max));
    case ">>":
      return around(0n, left.min >> shiftCount(right.min), left.max >> shiftCount(right.min));
  }
}

const unboundedRange = ({ operator, left, right }: Omit<Calculation, "type">): Range =>
  resultRange(operator, rangeOf(left), rangeOf(right));

/** Bounds on every value that the term can have. */
export function rangeOf(term: IntegerTerm): Range {
  if (term.op === "constant") return { min: term.value, max: term.value };
  const ofType = rangeOfType(term.type);
  if (term.op === "bit-and") {
    const masks = [term.left, term.right].map(rangeOf).filter(({ min }) => min >= 0n);
    return { min: ofType.min, max: least(ofType.max, ...masks.map(({ max }) => max)) };
  }
  if (term.op !== "arithmetic") return ofType;
  const { min, max } = unboundedRange(term);
  const clamp = (value: bigint): bigint => least(greatest(value, ofType.min), ofType.max);
  return { min: clamp(min), max: clamp(max) };
}

/** Whether the type holds the result, whatever the operands are. */
export function alwaysFits(term: Calculation): boolean {
  const [{ min, max }, ofType] = [unboundedRange(term), rangeOfType(term.type)];
  return holds(ofType, min) && holds(ofType, max);
}

/** Whether readable operands always give a readable result. */
export function alwaysHasResult(term: Calculation): boolean {
  const right = rangeOf(term.right);
  if ((term.operator === "/" || term.operator === "%") && holds(right, 0n)) return false;
  if ((term.operator === "<<" || term.operator === ">>") && right.min < 0n) return false;
  return alwaysFits(term);
}

/** An address or a time stays one when it is moved by a number, and a time when it is rounded: `time / 1s * 1s`. */
function displayOf({ operator, left, right }: Omit<Calculation, "type">): IntegerType["display"] {
  const [first, second] = [left, right].map(({ type: { display } }) => (display === "errno" ? undefined : display));
  if (operator === "+" && !(first && second)) return first ?? second;
  if (operator === "-" && !second) return first;
  if (operator !== "*" || right.op !== "constant" || left.op !== "arithmetic" || left.operator !== "/")
    return undefined;
  const isRounded = left.right.op === "constant" && left.right.value === right.value;
  return isRounded && left.left.type.display === "time" ? "time" : undefined;
}

/** The result has 64 bits, and is signed if it can be negative. */
export function arithmetic<Field extends EventField>(
  operator: Arithmetic,
  left: IntegerTerm<Field>,
  right: IntegerTerm<Field>,
): Calculation<Field> {
  const term = { op: "arithmetic", operator, left, right } as const;
  const display = displayOf(term);
  return { ...term, type: display ? { ...addressType, display } : integerType(64, unboundedRange(term).min < 0n) };
}
