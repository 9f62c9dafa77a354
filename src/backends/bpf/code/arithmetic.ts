/** Arithmetic on r0 and r1 that agrees with the evaluator. A check is left out where the operands' ranges make it needless. */
import {
  add,
  arsh,
  div,
  jumpIf,
  Label,
  lsh,
  mod,
  mov,
  mul,
  or,
  rsh,
  sub,
  xor,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import { alwaysFits, holds, rangeOf } from "../../../query/expression/arithmetic.ts";
import type { IntegerTerm } from "../../../query/expression/typed.ts";

type Calculation = IntegerTerm & { op: "arithmetic" };

const LAST_BIT = 63;
const wrapping = { "+": add, "-": sub, "|": or, "*": mul };

const mayBeNegative = (term: IntegerTerm): boolean => rangeOf(term).min < 0n;

/** Puts -1 in `sign` if the term's value in `value` is negative, and else 0: the upper half of that value in 128 bits. */
const signOf = (term: IntegerTerm, value: Register, sign: Register): Listing =>
  mayBeNegative(term) ? [mov(sign, value), arsh(sign, LAST_BIT)] : mov(sign, 0);

const negateIf = (value: Register, sign: Register): Listing => [xor(value, sign), sub(value, sign)];

/** Works in 128 bits, with the upper half in r2. */
function wide(term: Calculation, operator: "+" | "-" | "|", unknown: Label): Listing {
  const noCarry = new Label();
  const operate = wrapping[operator];
  return [
    [signOf(term.left, "r0", "r2"), signOf(term.right, "r1", "r3"), operate("r2", "r3")],
    operator === "-" && [jumpIf("r0", ">=", "r1", noCarry), sub("r2", 1), noCarry],
    operate("r0", "r1"),
    operator === "+" && [jumpIf("r0", ">=", "r1", noCarry), add("r2", 1), noCarry],
    term.type.signed ? [mov("r3", "r0"), arsh("r3", LAST_BIT), xor("r2", "r3")] : false,
    jumpIf("r2", "!=", 0, unknown),
  ];
}

/** Runs `unsigned` on the operands' magnitudes, then gives the result its sign. Linux 5.15 has no signed division. */
function byMagnitudes(term: Calculation, unsigned: Listing, unknown: Label): Listing {
  const { operator, left, right, type } = term;
  if (!mayBeNegative(left) && !mayBeNegative(right)) return unsigned;
  return [
    [signOf(left, "r0", "r4"), negateIf("r0", "r4")],
    operator !== "<<" && [signOf(right, "r1", "r5"), negateIf("r1", "r5"), operator !== "%" && xor("r4", "r5")],
    unsigned,
    // The greatest magnitude is 2^63 - 1, and one more for a negative result.
    type.signed &&
      !alwaysFits(term) && [mov("r2", -1), rsh("r2", 1), sub("r2", "r4"), jumpIf("r0", ">", "r2", unknown)],
    negateIf("r0", "r4"),
  ];
}

function multiply(unknown: Label): Listing {
  const fits = new Label();
  return [
    [jumpIf("r1", "==", 0, fits), mov("r2", -1), div("r2", "r1"), jumpIf("r0", ">", "r2", unknown)],
    [fits, mul("r0", "r1")],
  ];
}

function shiftLeft(unknown: Label): Listing {
  const done = new Label();
  return [
    [jumpIf("r0", "==", 0, done), jumpIf("r1", ">", LAST_BIT, unknown)],
    [mov("r2", -1), rsh("r2", "r1"), jumpIf("r0", ">", "r2", unknown), lsh("r0", "r1"), done],
  ];
}

function shiftRight({ left, right }: Calculation): Listing {
  const shift = mayBeNegative(left) ? arsh : rsh;
  const short = new Label();
  return [
    rangeOf(right).max > LAST_BIT && [jumpIf("r1", "<=", LAST_BIT, short), shift("r0", 1), mov("r1", LAST_BIT), short],
    shift("r0", "r1"),
  ];
}

/** Leaves the result in r0, or goes to `unknown`. */
export function calculate(term: Calculation, unknown: Label): Listing {
  const { operator, right } = term;
  const unlessNegativeCount = mayBeNegative(right) && jumpIf("r1", "s<", 0, unknown);
  switch (operator) {
    case "+":
    case "-":
    case "|":
      return alwaysFits(term) ? wrapping[operator]("r0", "r1") : wide(term, operator, unknown);
    case "*":
      return alwaysFits(term) ? mul("r0", "r1") : byMagnitudes(term, multiply(unknown), unknown);
    case "/":
    case "%":
      return [
        holds(rangeOf(right), 0n) && jumpIf("r1", "==", 0, unknown),
        byMagnitudes(term, (operator === "/" ? div : mod)("r0", "r1"), unknown),
      ];
    case "<<":
      return [unlessNegativeCount, byMagnitudes(term, shiftLeft(unknown), unknown)];
    case ">>":
      return [unlessNegativeCount, shiftRight(term)];
  }
}
