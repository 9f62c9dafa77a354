/** Compiles a checked filter to LTTng bytecode that means what `evaluateInteger` says, or refuses it. */
import { MAX_ERRNO } from "../../../abi/errno.ts";
import { assembleFilter, type Bytecode, type Code } from "../../../abi/lttng/bytecode.ts";
import type { EventField } from "../../../query/event.ts";
import { alwaysHasResult, rangeOf } from "../../../query/expression/arithmetic.ts";
import type { Comparison } from "../../../query/expression/syntax.ts";
import { subterms, type IntegerTerm } from "../../../query/expression/typed.ts";
import type { GlobPart } from "../../../query/glob.ts";
import { asBitOperation, operandReaches } from "./arithmetic.ts";
import {
  binary,
  both,
  compare,
  compareByBounds,
  either,
  fixed,
  mirrored,
  narrowed,
  not,
  typed,
  type Condition,
  type Operand,
} from "./conditions.ts";
import { unsupportedInBytecode, sourceOf, type Source, type FieldResolver } from "./field-resolver.ts";

/** A program that picks hits; `true` picks all and `false` none, with no program. */
export type Selector = Bytecode | boolean;

export interface CompiledFilter {
  /** The hits that pass. */
  accept: Selector;
  /** The hits that cannot be judged. Always false unless a source has `mayFault`. */
  unreadable: Selector;
}

/** When a condition surely holds and when it surely fails. With an unreadable string it may do neither. */
interface Verdict {
  holds: Condition;
  fails: Condition;
}

const certain = (holds: Condition): Verdict => ({ holds, fails: not(holds) });
const load = (reference: Source): Code => ({ op: "load", reference });

const MAX_INTERVALS = 512;

const tooLong = (): Error =>
  unsupportedInBytecode("this filter is too long or too deeply nested for an LTTng tracer", "simplify it");

const STAR = 0x2a;
const BACKSLASH = 0x5c;

function pattern(glob: readonly GlobPart[]): Code {
  const bytes = glob.flatMap((part) => {
    if (part === "?")
      throw unsupportedInBytecode("an LTTng filter has no ? wildcard", "use *, or \\? for a question mark");
    if (part === "*") return [STAR];
    return part === STAR || part === BACKSLASH ? [BACKSLASH, part] : [part];
  });
  return { op: glob.includes("*") ? "glob" : "string", bytes: Uint8Array.from(bytes) };
}

class Compiler<Field extends EventField> {
  constructor(private readonly resolver: FieldResolver<Field>) {}

  mayFault(term: IntegerTerm<Field>): boolean {
    return subterms(term).some((part) => sourceOf(part, this.resolver)?.mayFault);
  }

  verdict(term: IntegerTerm<Field>): Verdict {
    switch (term.op) {
      case "not": {
        const { holds, fails } = this.verdict(term.operand);
        return { holds: fails, fails: holds };
      }
      case "and":
      case "or": {
        const left = this.verdict(term.left);
        const right = this.verdict(term.right);
        const [joinHolds, joinFails] = term.op === "and" ? [both, either] : [either, both];
        return { holds: joinHolds(left.holds, right.holds), fails: joinFails(left.fails, right.fails) };
      }
      case "match": {
        const source = sourceOf(term.subject, this.resolver);
        if (!source) throw new Error("the checker decides matches of constant text");
        const matches = binary("EQ", load(source), pattern(term.glob));
        const readable = !source.mayFault || binary("NE", load(source), pattern([]));
        return { holds: both(readable, matches), fails: both(readable, not(matches)) };
      }
      case "compare":
        return certain(this.comparison(term.operator, term.left, term.right));
      case "within": {
        const tests = term.intervals.map(({ first, last }) =>
          first === last
            ? this.againstConstant("==", term.operand, first)
            : both(this.againstConstant(">=", term.operand, first), this.againstConstant("<=", term.operand, last)),
        );
        if (tests.length > MAX_INTERVALS) throw tooLong();
        return certain(tests.reduce(either, false));
      }
      default:
        return certain(this.againstConstant("!=", term, 0n));
    }
  }

  private comparison(operator: Comparison, left: IntegerTerm<Field>, right: IntegerTerm<Field>): Condition {
    if (right.op === "constant") return this.againstConstant(operator, left, right.value);
    if (left.op === "constant") return this.againstConstant(mirrored(operator), right, left.value);
    const [first, second] = [left, right].map((term) => sourceOf(term, this.resolver));
    if (first?.bias && first.bias === second?.bias) {
      return compare(operator, typed(load(first), left.type), typed(load(second), right.type));
    }
    return compare(operator, this.operand(left), this.operand(right));
  }

  /** The tracers have no arithmetic, so `errno`, `log2`, a bias and a step by a constant are undone on the constant's side. */
  private againstConstant(operator: Comparison, term: IntegerTerm<Field>, value: bigint): Condition {
    if (term.op === "errno") return compareByBounds(operator, (bound) => this.errnoReaches(term.operand, bound), value);
    if (term.op === "log2") return compareByBounds(operator, (bound) => this.log2Reaches(term.operand, bound), value);
    const undone = term.op === "arithmetic" && alwaysHasResult(term) && !asBitOperation(term) && operandReaches(term);
    if (undone) {
      return compareByBounds(
        operator,
        (bound) => this.againstConstant(">=", undone.operand, undone.boundFor(bound)),
        value,
      );
    }
    const source = sourceOf(term, this.resolver);
    if (source?.bias) return compare(operator, typed(load(source), term.type), fixed(value - source.bias));
    const operand = this.operand(term);
    const isEquality = operator === "==" || operator === "!=";
    if (source?.lowBitsOnly && isEquality && operand.min <= value && value <= operand.max) {
      const unsigned = { ...term.type, signed: false };
      const bits = typed(narrowed(load(source), unsigned), unsigned);
      return compare(operator, bits, fixed(BigInt.asUintN(unsigned.bits, value)));
    }
    return compare(operator, operand, fixed(value));
  }

  private errnoReaches(result: IntegerTerm<Field>, bound: bigint): Condition {
    if (bound <= 0n || bound > MAX_ERRNO) return bound <= 0n;
    const signed = typed(this.operand(result).code, { kind: "integer", bits: 64, signed: true });
    return both(compare("<=", signed, fixed(-bound)), compare(">=", signed, fixed(BigInt(-MAX_ERRNO))));
  }

  private log2Reaches(operand: IntegerTerm<Field>, bound: bigint): Condition {
    if (bound < 0n || bound >= 64n) return bound < 0n;
    return this.againstConstant(">=", operand, bound === 0n ? 0n : 1n << bound);
  }

  private bitOperation(term: IntegerTerm<Field> & { op: "arithmetic" }): Operand {
    if (!alwaysHasResult(term)) {
      const message = "this filter may be undecided for a hit, as by an overflow, and an LTTng tracer could not tell";
      throw unsupportedInBytecode(message, "compare the fields themselves");
    }
    const operation = asBitOperation(term);
    if (!operation) {
      throw unsupportedInBytecode(
        `an LTTng filter cannot work out this ${term.operator}`,
        "compare the fields themselves",
      );
    }
    return {
      code: binary(operation.opcode, this.operand(term.left).code, this.operand(operation.right).code),
      ...rangeOf(term),
    };
  }

  private operand(term: IntegerTerm<Field>): Operand {
    if (term.op === "constant") return fixed(term.value);
    if (term.op === "bit-and") {
      return typed(binary("BIT_AND", this.operand(term.left).code, this.operand(term.right).code), term.type);
    }
    if (term.op === "arithmetic") return this.bitOperation(term);
    const source = sourceOf(term, this.resolver);
    if (source?.bias || term.op === "errno" || term.op === "log2") {
      const message = `an LTTng filter can compare ${source?.name ?? term.op} with a constant only`;
      throw unsupportedInBytecode(message, "the tracer has no arithmetic to work it out");
    }
    if (source) return typed(source.lowBitsOnly ? narrowed(load(source), term.type) : load(source), term.type);
    if (this.mayFault(term)) {
      throw unsupportedInBytecode(
        "an LTTng filter cannot use this string match as a number",
        "join it with &&, || or !",
      );
    }
    const { holds } = this.verdict(term);
    return typeof holds === "boolean" ? fixed(BigInt(holds)) : { code: holds, min: 0n, max: 1n };
  }
}

function selector(condition: Condition): Selector {
  if (typeof condition === "boolean") return condition;
  try {
    return assembleFilter(condition);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw tooLong();
  }
}

/** Compiles the condition that all of `terms` hold. */
export function compileFilter<Field extends EventField>(
  terms: readonly IntegerTerm<Field>[],
  resolver: FieldResolver<Field>,
): CompiledFilter {
  const compiler = new Compiler(resolver);
  const verdicts = terms.map((term) => compiler.verdict(term));
  const holds = verdicts.map((verdict) => verdict.holds).reduce(both, true);
  const fails = verdicts.map((verdict) => verdict.fails).reduce(either, false);
  const mayFault = terms.some((term) => compiler.mayFault(term));
  return { accept: selector(holds), unreadable: mayFault && selector(not(either(fails, holds))) };
}
