/** Turns `name(x) == "GLOB"` into a test of the number, so that no tracer has to make the name. */
import type { FlagGroup } from "../../abi/named-numbers.ts";
import { HitctlError } from "../../common/errors.ts";
import type { EventField } from "../event.ts";
import { matchParts, type GlobPart } from "../glob.ts";
import type { Naming } from "../naming/naming.ts";
import { arithmetic, holds, rangeOf } from "./arithmetic.ts";
import { bitAnd, conditionType, constant, subterms, type IntegerTerm, type Interval } from "./typed.ts";

const MAX_TERMS = 4096;

const tooIntricate = (): HitctlError =>
  new HitctlError("LIMIT_EXCEEDED", "this comparison with a name takes too many tests", {
    hint: "simplify the glob, or test the number, as in flags & O_CREAT",
  });

/** For a number without a name, whose digits the glob may or may not match. */
const undecided = arithmetic<never>("/", constant(0n), constant(0n));

const joined = <Field extends EventField>(
  op: "and" | "or",
  left: IntegerTerm<Field>,
  right: IntegerTerm<Field>,
): IntegerTerm<Field> => ({ op, left, right, type: conditionType });

/** `intervals` must be in ascending order. */
function within<Field extends EventField>(
  operand: IntegerTerm<Field>,
  intervals: readonly Interval[],
): IntegerTerm<Field> {
  const possible = rangeOf(operand);
  const merged: Interval[] = [];
  for (const { first, last } of intervals.filter(
    (interval) => holds(possible, interval.first) && holds(possible, interval.last),
  )) {
    const previous = merged.at(-1);
    if (previous?.last === first - 1n) previous.last = last;
    else merged.push({ first, last });
  }
  return { op: "within", operand, intervals: merged, type: conditionType };
}

const isMadeOf = (glob: readonly GlobPart[], digits: string): boolean =>
  glob.every((part) => typeof part === "string" || digits.includes(String.fromCharCode(part)));

/** The places in a glob that some text can have led to, in ascending order. */
type Places = readonly number[];

function advance(glob: readonly GlobPart[], from: Places, text: string): Places {
  const pastStars = (places: Places): Places => [
    ...new Set(places.flatMap((at) => (glob[at] === "*" ? [at, at + 1] : at))),
  ];
  const step = (places: Places, byte: number): Places =>
    pastStars(places.flatMap((at) => (glob[at] === "*" ? at : glob[at] === "?" || glob[at] === byte ? at + 1 : [])));
  return [...Buffer.from(text).reduce(step, pastStars(from))].sort((a, b) => a - b);
}

type Case<Field extends EventField> = [value: bigint | "other", then: IntegerTerm<Field>];

/** Follows the glob through the groups as they are printed, and tests only those that make a difference. */
class FlagTests<Field extends EventField> {
  private readonly yes = constant(1n);
  private readonly no = constant(0n);
  private readonly byPlaces = new Map<string, IntegerTerm<Field>>();
  /** Equal tests are one object, so that they are told by identity. */
  private readonly byContent = new Map<string, IntegerTerm<Field>>();
  private readonly known = new Map<IntegerTerm<Field>, { id: number; size: number }>();
  /** The tests that ask for some bits to be 0, and then for more. A run of them becomes one test. */
  private readonly zeroTests = new Map<IntegerTerm<Field>, { mask: bigint; then: IntegerTerm<Field> }>();

  constructor(
    private readonly operand: IntegerTerm<Field>,
    private readonly groups: readonly FlagGroup[],
    private readonly digits: string,
    private readonly glob: readonly GlobPart[],
  ) {
    [this.yes, this.no, undecided].forEach((term, id) => this.known.set(term, { id, size: 1 }));
  }

  /** Undefined if no flags can match. */
  test(): IntegerTerm<Field> | undefined {
    const test = this.from(0, advance(this.glob, [0], ""));
    return test === this.no ? undefined : test;
  }

  private acceptsAnyRest(places: Places): boolean {
    return this.glob.at(-1) === "*" && places.includes(this.glob.length);
  }

  private from(group: number, places: Places): IntegerTerm<Field> {
    if (places.length === 0) return this.no;
    if (this.acceptsAnyRest(places)) return this.yes;
    const key = `${group} ${places.join()}`;
    if (this.byPlaces.size > MAX_TERMS) throw tooIntricate();
    const test = this.byPlaces.get(key) ?? this.testGroup(group, places);
    this.byPlaces.set(key, test);
    return test;
  }

  private testGroup(group: number, places: Places): IntegerTerm<Field> {
    const { mask, names } = this.groups[group] ?? {};
    if (mask === undefined || !names) return this.testUnnamedBits(places);
    const cases = names.map(([value, name]): [bigint, IntegerTerm<Field>] => [
      value,
      this.from(group + 1, advance(this.glob, places, group === 0 ? name : `|${name}`)),
    ]);
    if (group > 0) cases.push([0n, this.from(group + 1, places)]);
    return this.choice(mask, cases);
  }

  private testUnnamedBits(places: Places): IntegerTerm<Field> {
    const { glob } = this;
    const inDigits = advance(glob, places, "|0x");
    const mayMatch = inDigits.some((at) => at < glob.length && isMadeOf(glob.slice(at), this.digits));
    const withSome = this.acceptsAnyRest(inDigits) ? this.yes : mayMatch ? undecided : this.no;
    const mask = this.groups.reduce((rest, group) => rest & ~group.mask, (1n << 64n) - 1n);
    return this.choice(mask, [
      [0n, places.includes(glob.length) ? this.yes : this.no],
      ["other", withSome],
    ]);
  }

  private choice(mask: bigint, cases: Case<Field>[]): IntegerTerm<Field> {
    if (cases.every(([, then]) => then === cases[0]?.[1])) return cases[0]?.[1] ?? this.no;
    const possible = cases.filter(([, then]) => then !== this.no);
    const ifZero = possible.length === 1 && possible[0]?.[0] === 0n ? possible[0][1] : undefined;
    const next = ifZero && this.zeroTests.get(ifZero);
    const test = next ? this.anyOf(mask | next.mask, [[0n, next.then]]) : this.anyOf(mask, possible);
    if (ifZero) this.zeroTests.set(test, { mask: mask | (next?.mask ?? 0n), then: next?.then ?? ifZero });
    return test;
  }

  private anyOf(mask: bigint, possible: Case<Field>[]): IntegerTerm<Field> {
    const key = `${mask} ${possible.map(([value, then]) => `${value}:${this.known.get(then)?.id}`).join()}`;
    const same = this.byContent.get(key);
    if (same) return same;
    const left = bitAnd(this.operand, constant(mask));
    const size = possible.reduce((sum, [, then]) => sum + subterms(left).length + (this.known.get(then)?.size ?? 0), 0);
    if (size > MAX_TERMS) throw tooIntricate();
    const tests = possible.map(([value, then]): IntegerTerm<Field> => {
      const [operator, right] = value === "other" ? (["!=", 0n] as const) : (["==", value] as const);
      const isCase = { op: "compare", operator, left, right: constant(right), type: conditionType } as const;
      return then === this.yes ? isCase : joined("and", isCase, then);
    });
    const test = tests.reduce((either, or) => joined("or", either, or));
    this.byContent.set(key, test);
    this.known.set(test, { id: this.known.size, size });
    return test;
  }
}

/** Undefined if no number prints so. */
export function matchName<Field extends EventField>(
  operand: IntegerTerm<Field>,
  naming: Naming,
  glob: readonly GlobPart[],
): IntegerTerm<Field> | undefined {
  const { min, max } = rangeOf(operand);
  if (glob.length === 1 && glob[0] === "*") return within(operand, [{ first: min, last: max }]);
  const matches = (name: string): boolean => matchParts(glob, Buffer.from(name));
  const isExact = glob.every((part) => typeof part === "number");
  if (naming.groups && !isExact) return new FlagTests(operand, naming.groups(), naming.digits, glob).test();
  const named = naming.named();
  const intervals: Interval[] = named.filter(({ name }) => matches(name));
  const value = isExact && intervals.length === 0 ? naming.parse(Buffer.from(glob).toString()) : undefined;
  if (value !== undefined && matches(String(naming.print(value)))) intervals.push({ first: value, last: value });
  const test = within(operand, intervals);
  if (isExact || !(isMadeOf(glob, naming.digits) || naming.isPartial?.())) {
    return intervals.length > 0 || naming.knowsElsewhere?.(matches) ? test : undefined;
  }
  if (2 * subterms(operand).length > MAX_TERMS) throw tooIntricate();
  const hasNoName = { op: "not", operand: within(operand, named), type: conditionType } as const;
  return joined("or", test, joined("and", hasNoName, undecided));
}
