import { linuxErrnoNumber } from "../../abi/errno.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { textFromBytes } from "../../common/text.ts";
import type { EventField, EventInfo } from "../event.ts";
import { matchParts, type GlobPart } from "../glob.ts";
import { eventsOfGroup } from "../syscall-groups.ts";
import { parseTime } from "../value.ts";
import { arithmetic, calculate, holds } from "./arithmetic.ts";
import { pathSourceOf } from "./call-facts.ts";
import { addressOf, checkCall, type Checking } from "./functions.ts";
import { rejectAlwaysFalse, rejectEmptyMask, rejectNeverNegative } from "./lint.ts";
import { checkMember } from "./members.ts";
import { matchName } from "./name-match.ts";
import { fieldNamed, resolveName } from "./names.ts";
import { parseExpression } from "./parse.ts";
import { expressionError, type Arithmetic, type Comparison, type Expression, type Node } from "./syntax.ts";
import { bitAnd, conditionType, constant, isInteger, type IntegerTerm, type StringTerm, type Term } from "./typed.ts";

type Literal = Node & { kind: "string" };

const constantRange = { min: -(1n << 63n), max: (1n << 64n) - 1n };

const literalText = (parts: readonly GlobPart[]): string =>
  textFromBytes(Buffer.from(parts.map((part) => (typeof part === "string" ? part.charCodeAt(0) : part))));

/** As in C, `fd == -1` on an unsigned field asks for the same bits. */
function withBitsOf<Field extends EventField>(term: IntegerTerm<Field>, other: IntegerTerm<Field>): IntegerTerm<Field> {
  const { signed, bits } = other.type;
  if (term.op !== "constant" || (other.op !== "field" && other.op !== "integer-at") || signed) return term;
  return BigInt.asIntN(bits, term.value) === term.value ? constant(BigInt.asUintN(bits, term.value)) : term;
}

class Checker<Field extends EventField> implements Checking<Field> {
  constructor(
    readonly source: string,
    readonly event: EventInfo<Field>,
    /** The root of a key or a capture. */
    private readonly column?: Node,
  ) {}

  quote(node: Node): string {
    return this.source.slice(node.start, node.end);
  }

  term(node: Node): Term<Field> {
    switch (node.kind) {
      case "integer":
        return constant(node.value);
      case "string":
        return { op: "text", value: literalText(node.parts), type: { kind: "string" } };
      case "name":
        return this.name(node);
      case "call":
        return checkCall(this, node);
      case "not":
        return { op: "not", operand: this.integer(node.operand), type: conditionType };
      case "negate":
        return this.calculation(node, "-", constant(0n), this.integer(node.operand));
      case "member":
        return checkMember(this, node);
      case "binary":
        return this.binary(node);
    }
  }

  private name(node: Node & { kind: "name" }): Term<Field> {
    if (node.name === "$ctx.path") return checkValue(parseExpression(pathSourceOf(this.event)), this.event);
    const term = resolveName(this.source, node, this.event);
    if (term.op !== "stack" || node === this.column) return term;
    const hint = "give it to --by or --capture, and pick from the result with jq, or with --key on a named counter";
    throw expressionError(this.source, node, `${term.what} can only be a whole key or capture`, hint);
  }

  integer(node: Node, term = this.term(node)): IntegerTerm<Field> {
    if (isInteger(term)) return term;
    const pointer = node.kind === "member" ? addressOf(term, node) : undefined;
    if (pointer?.op === "integer-at") return pointer;
    const where = term.op === "field" ? ` of ${this.event.name}` : "";
    const message = `${this.quote(node)}${where} is a string, but an integer is needed here`;
    throw expressionError(this.source, node, message, 'strings can only be compared, as in comm == "ngin*"');
  }

  private calculation(
    node: Node,
    operator: Arithmetic,
    left: IntegerTerm<Field>,
    right: IntegerTerm<Field>,
  ): IntegerTerm<Field> {
    const value =
      left.op === "constant" && right.op === "constant" ? calculate(operator, left.value, right.value) : null;
    if (value === null) return arithmetic(operator, left, right);
    if (holds(constantRange, value)) return constant(value);
    throw expressionError(this.source, node, "this integer does not fit in 64 bits", "use a smaller one");
  }

  private binary(node: Node & { kind: "binary" }): IntegerTerm<Field> {
    const { operator } = node;
    switch (operator) {
      case "==":
      case "!=":
      case "<":
      case "<=":
      case ">":
      case ">=":
        return this.comparison(node, operator);
      case "&&":
      case "||": {
        const op = operator === "&&" ? "and" : "or";
        return { op, left: this.integer(node.left), right: this.integer(node.right), type: conditionType };
      }
      case "&":
        rejectEmptyMask(this.source, node);
        return bitAnd(this.integer(node.left), this.integer(node.right));
      default:
        return this.calculation(node, operator, this.integer(node.left), this.integer(node.right));
    }
  }

  /** What `node` means beside `other`, which may give a meaning to a time in quotes, or to a name such as TCP_CLOSE. */
  private counterpart(node: Node, other: IntegerTerm<Field>): IntegerTerm<Field> {
    if (node.kind === "string" && other.type.display === "time") {
      const time = parseTime(literalText(node.parts));
      if (time !== undefined) return constant(time);
      throw expressionError(this.source, node, "this is not a time", 'write it with its zone: "2030-01-31T12:00:00Z"');
    }
    const isFree = node.kind === "name" && /^[A-Z]/.test(node.name) && !fieldNamed(node.name, this.event);
    const naming = isFree && other.type.display === undefined ? other.type.naming?.() : undefined;
    const known = naming?.named().find(({ name }) => name === this.quote(node));
    return known ? constant(known.first) : this.integer(node);
  }

  private comparison(node: Node & { kind: "binary" }, operator: Comparison): IntegerTerm<Field> {
    const isEquality = operator === "==" || operator === "!=";
    if (isEquality) {
      rejectAlwaysFalse(this.source, node.left, node.right, this.event);
      rejectAlwaysFalse(this.source, node.right, node.left, this.event);
    }
    const isReversed = node.left.kind === "string";
    const [first, second] = isReversed ? [node.right, node.left] : [node.left, node.right];
    const subject = this.term(first);
    if (isEquality && second.kind === "string" && !(isInteger(subject) && subject.type.display === "time")) {
      const match = isInteger(subject) ? this.matchInteger(first, subject, second) : this.match(subject, second);
      return operator === "==" ? match : { op: "not", operand: match, type: conditionType };
    }
    if (isEquality && !isInteger(subject) && !(first.kind === "member" && this.quote(second) === "0")) {
      const message = `${this.quote(node.left)} is a string, and can only be compared with one in quotes`;
      const hint = `write ${this.quote(node.left)} ${operator} "${this.quote(node.right)}", and quote the whole for the shell`;
      throw expressionError(this.source, node.right, message, hint);
    }
    const one = this.integer(first, subject);
    const other = this.counterpart(second, one);
    const [left, right] = isReversed ? [other, one] : [one, other];
    const operands = isEquality ? { left: withBitsOf(left, right), right: withBitsOf(right, left) } : { left, right };
    const term = { op: "compare", operator, ...operands, type: conditionType } as const;
    rejectNeverNegative(this.source, node, term, this.event);
    return term;
  }

  private match(subject: StringTerm<Field>, literal: Literal): IntegerTerm<Field> {
    if (subject.op === "text") {
      const group = subject.value === this.event.name ? eventsOfGroup(literalText(literal.parts)) : undefined;
      return constant(
        (group?.includes(subject.value) ?? matchParts(literal.parts, Buffer.from(subject.value))) ? 1n : 0n,
      );
    }
    if (subject.op !== "name") return { op: "match", subject, glob: literal.parts, type: conditionType };
    const { operand, naming } = subject;
    const test = matchName(operand, naming, literal.parts);
    if (test) return test;
    const text = literalText(literal.parts);
    const hint = naming.groups
      ? 'they print as in "O_WRONLY|O_CREAT"; to test one, write flags & O_CREAT'
      : `${didYouMean(
          nearNames(
            text,
            naming.named().map(({ name }) => name),
          ),
        )}--by with name() shows the names that occur`;
    throw expressionError(this.source, literal, `no ${naming.kind} has such a name`, hint);
  }

  private matchInteger(node: Node, subject: IntegerTerm<Field>, literal: Literal): IntegerTerm<Field> {
    const errno = subject.op === "errno" ? linuxErrnoNumber(literalText(literal.parts)) : undefined;
    if (errno !== undefined) {
      return { op: "compare", operator: "==", left: subject, right: constant(BigInt(errno)), type: conditionType };
    }
    const byName = subject.type.naming?.() ? `, or write name(${this.quote(node)})` : "";
    const hint =
      subject.op === "errno" ? "use a name such as ENOENT, or a number" : `compare it with a number${byName}`;
    const message = `${this.quote(node)} of ${this.event.name} is an integer, and cannot be compared with this string`;
    throw expressionError(this.source, literal, message, hint);
  }
}

/** Checks a key or capture against one event. */
export const checkValue = <Field extends EventField>(expression: Expression, event: EventInfo<Field>): Term<Field> =>
  new Checker(expression.source, event, expression.root).term(expression.root);

/** Checks a filter, sum or index against one event. A filter passes a hit when it is not 0. */
export const checkInteger = <Field extends EventField>(
  expression: Expression,
  event: EventInfo<Field>,
): IntegerTerm<Field> => new Checker(expression.source, event).integer(expression.root);
