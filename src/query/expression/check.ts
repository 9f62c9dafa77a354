import { linuxErrnoNumber } from "../../abi/errno.ts";
import { integerType, type EventField, type EventInfo } from "../event.ts";
import { matchParts, type GlobPart } from "../glob.ts";
import { textFromBytes } from "../../common/text.ts";
import { checkCall, type Checking } from "./functions.ts";
import { rejectNeverNegative, rejectAlwaysFalse } from "./lint.ts";
import { constant, resolveName } from "./names.ts";
import { expressionError, type Comparison, type Expression, type Node } from "./syntax.ts";
import { isInteger, type IntegerTerm, type Term } from "./typed.ts";

const conditionType = integerType(8, false);

const literalText = (parts: readonly GlobPart[]): string =>
  textFromBytes(Buffer.from(parts.map((part) => (typeof part === "string" ? part.charCodeAt(0) : part))));

/** As in C, `fd == -1` on an unsigned field asks for the same bits. */
function withBitsOf<Field extends EventField>(term: IntegerTerm<Field>, other: IntegerTerm<Field>): IntegerTerm<Field> {
  const { signed, bits } = other.type;
  if (term.op !== "constant" || other.op !== "field" || signed) return term;
  return BigInt.asIntN(bits, term.value) === term.value ? constant(BigInt.asUintN(bits, term.value)) : term;
}

class Checker<Field extends EventField> implements Checking<Field> {
  constructor(
    readonly source: string,
    readonly event: EventInfo<Field>,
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
        return resolveName(this.source, node, this.event);
      case "call":
        return checkCall(this, node);
      case "not":
        return { op: "not", operand: this.integer(node.operand), type: conditionType };
      case "binary":
        return this.binary(node);
    }
  }

  integer(node: Node): IntegerTerm<Field> {
    const term = this.term(node);
    if (isInteger(term)) return term;
    const where = term.op === "field" ? ` of ${this.event.name}` : "";
    const message = `${this.quote(node)}${where} is a string, but an integer is needed here`;
    throw expressionError(this.source, node, message, 'strings can only be compared, as in comm == "ngin*"');
  }

  private binary(node: Node & { kind: "binary" }): IntegerTerm<Field> {
    const { operator } = node;
    if (operator !== "&" && operator !== "&&" && operator !== "||") return this.comparison(node, operator);
    const left = this.integer(node.left);
    const right = this.integer(node.right);
    if (operator !== "&") return { op: operator === "&&" ? "and" : "or", left, right, type: conditionType };
    return { op: "bit-and", left, right, type: integerType(64, left.type.signed && right.type.signed) };
  }

  private comparison(node: Node & { kind: "binary" }, operator: Comparison): IntegerTerm<Field> {
    const isEquality = operator === "==" || operator === "!=";
    if (isEquality) {
      rejectAlwaysFalse(this.source, node.left, node.right, this.event);
      rejectAlwaysFalse(this.source, node.right, node.left, this.event);
    }
    const [subject, literal] = node.left.kind === "string" ? [node.right, node.left] : [node.left, node.right];
    if (isEquality && literal.kind === "string") {
      const match = this.match(subject, literal);
      return operator === "==" ? match : { op: "not", operand: match, type: conditionType };
    }
    if (isEquality && !isInteger(this.term(node.left))) {
      const message = `${this.quote(node.left)} is a string, and can only be compared with one in quotes`;
      const hint = `write ${this.quote(node.left)} ${operator} "${this.quote(node.right)}", and quote the whole for the shell`;
      throw expressionError(this.source, node.right, message, hint);
    }
    const left = this.integer(node.left);
    const right = this.integer(node.right);
    const operands = isEquality ? { left: withBitsOf(left, right), right: withBitsOf(right, left) } : { left, right };
    const term = { op: "compare", operator, ...operands, type: conditionType } as const;
    rejectNeverNegative(this.source, node, term, this.event);
    return term;
  }

  private match(node: Node, literal: Node & { kind: "string" }): IntegerTerm<Field> {
    const subject = this.term(node);
    if (!isInteger(subject)) {
      if (subject.op === "text") return constant(matchParts(literal.parts, Buffer.from(subject.value)) ? 1n : 0n);
      return { op: "match", subject, glob: literal.parts, type: conditionType };
    }
    const errno = subject.op === "errno" ? linuxErrnoNumber(literalText(literal.parts)) : undefined;
    if (errno !== undefined) {
      return { op: "compare", operator: "==", left: subject, right: constant(BigInt(errno)), type: conditionType };
    }
    const hint = subject.op === "errno" ? "use a name such as ENOENT, or a number" : "compare it with a number";
    const message = `${this.quote(node)} of ${this.event.name} is an integer, and cannot be compared with this string`;
    throw expressionError(this.source, literal, message, hint);
  }
}

/** Checks a key or capture against one event. */
export const checkValue = <Field extends EventField>(expression: Expression, event: EventInfo<Field>): Term<Field> =>
  new Checker(expression.source, event).term(expression.root);

/** Checks a filter, sum or index against one event. A filter passes a hit when it is not 0. */
export const checkInteger = <Field extends EventField>(
  expression: Expression,
  event: EventInfo<Field>,
): IntegerTerm<Field> => new Checker(expression.source, event).integer(expression.root);
