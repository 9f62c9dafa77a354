import {
  add,
  and,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  mul,
  neg,
  or,
  rsh,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { MAX_ERRNO } from "../../../abi/errno.ts";
import { alwaysHasResult, rangeOf } from "../../../query/expression/arithmetic.ts";
import { isInteger, subterms, type IntegerTerm, type StringTerm } from "../../../query/expression/typed.ts";
import { fingerprint, type EventGroup } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { WORD } from "../maps/rows.ts";
import { calculate } from "./arithmetic.ts";
import { loadContext } from "./contexts.ts";
import { loadInteger, readInteger } from "./fields.ts";
import { SCRATCH, type Environment } from "./frame.ts";
import { matchGlob, type Outcomes } from "./glob.ts";
import { branchWithin } from "./steps.ts";
import type { StringBuffer, StringReading } from "./string-buffer.ts";
import { readString } from "./strings.ts";
import { UserIntegers } from "./user-integers.ts";
import { termsOf } from "../../../query/plan.ts";

type Integer = IntegerTerm<Field>;

/** Whether the term's top bit can be set in a value that is not negative. */
export const mayBeHuge = (term: Integer): boolean => rangeOf(term).max >= 1n << 63n;

/** Whether the term may need a value that cannot be read. In doubt, the answer is true. */
const mayBeUnknown = (term: Integer): boolean =>
  subterms(term).some((part) => {
    if (part.op === "context") return part.name.endsWith("id");
    if (part.op === "arithmetic") return !alwaysHasResult(part);
    if (part.op !== "field") return ["string-at", "integer-at", "lookup", "process"].includes(part.op);
    const { source } = part.field;
    const isInMemory = typeof source === "object" && source.in !== "context";
    return part.type.kind === "string" || source === "unavailable" || isInMemory;
  });

function errnoOfResult(): Listing {
  const isError = new Label();
  return [neg("r0"), jumpIf("r0", "<=", MAX_ERRNO, isError), mov("r0", 0), isError];
}

/** The logarithm takes no branches, which would give the verifier 64 paths to follow through all the code after it. */
function log2(signed: boolean): Listing {
  const halve = (bits: number): Listing => [
    [mov("r2", "r1"), rsh("r2", bits), neg("r2"), rsh("r2", 63), mul("r2", bits)],
    [rsh("r1", "r2"), add("r0", "r2")],
  ];
  const done = new Label();
  return [
    mov("r1", "r0"),
    signed && [mov("r0", -1), jumpIf("r1", "s<", 0, done)],
    mov("r0", 0),
    [32, 16, 8, 4, 2, 1].map(halve),
    done,
  ];
}

/** Compiles the terms of one group. The code of `readStrings` must run before any other. */
export class ExpressionCode {
  private readonly strings = new Map<string, StringBuffer>();
  private readonly reading: Omit<StringReading, "tryLater">;
  private readonly userIntegers: UserIntegers;

  constructor(
    readonly environment: Environment,
    readonly group: EventGroup,
  ) {
    this.reading = { environment, exec: group.exec, integer: this.integer.bind(this) };
    this.userIntegers = new UserIntegers(this.reading);
  }

  readStrings(tryLater: Label | undefined): Listing {
    const reading = { ...this.reading, tryLater: this.group.neverReturns ? undefined : tryLater };
    return termsOf(this.group).map((term) => {
      if (term.op === "integer-at" && term.memory === "user") return this.userIntegers.prepare(term, reading.tryLater);
      if (isInteger(term) || ["text", "name", "stack"].includes(term.op) || this.strings.has(fingerprint(term)))
        return false;
      const [buffer, code] = readString(term, reading);
      this.strings.set(fingerprint(term), buffer);
      return code;
    });
  }

  string(term: StringTerm<Field>): StringBuffer {
    const buffer = this.strings.get(fingerprint(term));
    if (!buffer) throw new Error("a string was used before it was read");
    return buffer;
  }

  /** Leaves the value in r0, or goes to `unknown`. */
  integer(term: Integer, unknown: Label): Listing {
    switch (term.op) {
      case "constant":
        return loadConstant("r0", term.value);
      case "field":
        return loadInteger(term.field.source, term.type, unknown);
      case "context":
        return loadContext(term.name, this.environment, unknown);
      case "errno":
        return [this.integer(term.operand, unknown), errnoOfResult()];
      case "log2":
        return [this.integer(term.operand, unknown), log2(term.operand.type.signed)];
      case "bit-and":
        return [this.operands(term, unknown), and("r0", "r1")];
      case "arithmetic":
        return [this.operands(term, unknown), calculate(term, unknown)];
      case "integer-at":
        if (term.memory === "user") return this.userIntegers.load(term, unknown);
        return [this.integer(term.address, unknown), readInteger(term, unknown)];
      default: {
        const [yes, no, done] = [new Label(), new Label(), new Label()];
        return [this.branch(term, { yes, no, unknown }), yes, mov("r0", 1), jump(done), no, mov("r0", 0), done];
      }
    }
  }

  branch(term: Integer, to: Outcomes): Listing {
    switch (term.op) {
      case "constant":
        return jump(term.value === 0n ? to.no : to.yes);
      case "not":
        return this.branch(term.operand, { ...to, yes: to.no, no: to.yes });
      case "match":
        return matchGlob(term.glob, this.string(term.subject), to, this.environment);
      case "compare":
        return [this.operands(term, to.unknown), compare(term, to)];
      case "within":
        return [this.integer(term.operand, to.unknown), branchWithin(term.intervals, to, this.environment)];
      case "and":
      case "or":
        return this.logical(term, to);
      default:
        return [this.integer(term, to.unknown), jumpIf("r0", "!=", 0, to.yes), jump(to.no)];
    }
  }

  /** Leaves the left operand in r0 and the right one in r1. */
  private operands({ left, right }: { left: Integer; right: Integer }, unknown: Label): Listing {
    const leftCode = this.integer(left, unknown);
    if (right.op === "constant") return [leftCode, loadConstant("r1", right.value)];
    const { scratch } = this.environment;
    return scratch.scoped(() => {
      const kept = scratch.allocate(WORD);
      const rightCode = this.integer(right, unknown);
      return [leftCode, store(8, SCRATCH, kept, "r0"), rightCode, mov("r1", "r0"), load(8, "r0", SCRATCH, kept)];
    });
  }

  /** An unknown left side does not matter if the right side decides the result alone. */
  private logical({ op, left, right }: Integer & { op: "and" | "or" }, to: Outcomes): Listing {
    const undecided = op === "and" ? "yes" : "no";
    const [leftUndecided, leftUnknown] = [new Label(), new Label()];
    const [rightSide, rightUndecided] = [new Label(), new Label()];
    if (!mayBeUnknown(left)) {
      return [this.branch(left, { ...to, [undecided]: rightSide }), rightSide, this.branch(right, to)];
    }
    const leftCode = this.branch(left, { ...to, [undecided]: leftUndecided, unknown: leftUnknown });
    const { scratch } = this.environment;
    return scratch.scoped(() => {
      const wasUnknown = scratch.allocate(WORD);
      return [
        leftCode,
        [leftUnknown, store(1, SCRATCH, wasUnknown, 1), jump(rightSide)],
        [leftUndecided, store(1, SCRATCH, wasUnknown, 0), rightSide],
        this.branch(right, { ...to, [undecided]: rightUndecided }),
        [rightUndecided, load(1, "r1", SCRATCH, wasUnknown), jumpIf("r1", "!=", 0, to.unknown), jump(to[undecided])],
      ];
    });
  }
}

/** Compares r0 with r1 by their mathematical values. */
function compare({ operator, left, right }: Integer & { op: "compare" }, to: Outcomes): Listing {
  const anySigned = left.type.signed || right.type.signed;
  const condition = !anySigned || operator === "==" || operator === "!=" ? operator : (`s${operator}` as const);
  const ordinary = [jumpIf("r0", condition, "r1", to.yes), jump(to.no)];
  if (!anySigned || !(mayBeHuge(left) || mayBeHuge(right))) return ordinary;
  // With the top bit set in either, the signed one is negative or the other is huge: the signed one is the smaller.
  const holds = operator === "!=" || operator.startsWith(left.type.signed ? "<" : ">");
  return [mov("r2", "r0"), or("r2", "r1"), jumpIf("r2", "s<", 0, holds ? to.yes : to.no), ordinary];
}
