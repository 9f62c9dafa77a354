/** What a hit gains from being paired with its start: `duration`, and under `--since` the names `start.NAME`. */
import { HitctlError } from "../common/errors.ts";
import { integerType, type EventField, type EventInfo } from "./event.ts";
import { contextNamed } from "./expression/names.ts";
import { parseExpression } from "./expression/parse.ts";
import { expressionError, namesIn, type Expression } from "./expression/syntax.ts";
import { isInteger, type ContextName, type Term } from "./expression/typed.ts";
import { termsOf, type EventPlan } from "./plan.ts";
import type { Probe } from "./probe.ts";
import { expressionsOf, type Query } from "./query.ts";
import type { Since } from "./since.ts";

const START_PREFIX = "start.";
const durationNames = ["duration", "$ctx.duration"];
const returnKinds = ["syscall-exit", "uretprobe", "kretprobe"];

export const isReturnProbe = ({ kind }: Probe): boolean => returnKinds.includes(kind);

export const isReturn = ({ name }: EventInfo): boolean => returnKinds.some((kind) => name.startsWith(`${kind}:`));

const namesUsed = (query: Query): string[] => [...new Set(expressionsOf(query).flatMap(({ root }) => namesIn(root)))];

/** Whether the query's text shows that its hits need their starts. An entry's arguments are not looked for. */
export const isTimed = (query: Query): boolean =>
  query.since !== undefined ||
  (query.probes.some(isReturnProbe) && namesUsed(query).some((name) => durationNames.includes(name)));

/** The query's probes, and that of its starts. */
export const probesOf = ({ probes, since }: Query): Probe[] =>
  since && !probes.some(({ text }) => text === since.probe.text) ? [...probes, since.probe] : probes;

export const durationFields = durationNames.map((name): EventField => ({
  name,
  type: integerType(64, true),
  needsStart: true,
}));

const startNames = (query: Query): string[] => namesUsed(query).filter((name) => name.startsWith(START_PREFIX));

const matches =
  (context: ContextName) =>
  ({ end, start }: Since["match"][number]): boolean =>
    [end, start].every(({ root }) => root.kind === "name" && contextNamed(root.name) === context);

export const isThreadMatch = matches("tid");

/** Whether an end's start can only have been in its own process. */
export const staysInProcess = ({ match }: Since): boolean => match.some(isThreadMatch) || match.some(matches("pid"));

/**
 * What is evaluated at a start. The `match` of its plans has the start's side of `--match`, and then a value for each of
 * `startFields`.
 */
export function startQuery(query: Query, since: Since): Query {
  const kept = startNames(query).map((name) => parseExpression(name.slice(START_PREFIX.length)));
  const match = [...since.match.map(({ start }) => start), ...kept].map((one) => ({ end: one, start: one }));
  const { directory, scope, program, token } = query;
  return {
    probes: [since.probe],
    directory,
    scope,
    program,
    token,
    role: "key",
    columns: [],
    since: { ...since, match },
  };
}

/** The terms that the plans have in one place of their `match`. */
export const matchTerms = <Field extends EventField>(
  plans: readonly EventPlan<Field>[],
  place: number,
): Term<Field>[] => plans.flatMap(({ match }) => match?.[place] ?? []);

const whole = ({ source, root }: Expression, message: string, hint: string): Error =>
  expressionError(source, root, message, hint);

const isMixed = (terms: readonly Term[]): boolean => terms.some(isInteger) && !terms.every(isInteger);

/** The fields `start.NAME` that the query uses, given the plans of its `startQuery`. */
export function startFields(query: Query, since: Since, starts: readonly EventPlan[]): EventField[] {
  return startNames(query).map((name, i) => {
    const terms = matchTerms(starts, since.match.length + i);
    if (isMixed(terms)) {
      const message = `${name} is a string on some events of ${since.probe.text}, and an integer on others`;
      throw whole(parseExpression(name), message, "narrow the probe of --since");
    }
    const [first] = terms as [Term];
    const isAlike = terms.every(({ type }) => JSON.stringify(type) === JSON.stringify(first.type));
    const untyped = terms.every((term) => term.op === "field" && term.field.untyped);
    return { name, type: isAlike ? first.type : integerType(64, true), untyped, needsStart: true };
  });
}

export const needsStart = (term: Term): boolean => term.op === "field" && term.field.needsStart === true;

/** Whether a hit that has passed the filter still needs its start. */
export const rowNeedsStart = (plan: EventPlan): boolean =>
  plan.match !== undefined || termsOf({ ...plan, filter: undefined }).some(needsStart);

export const entryLostToSince = (): HitctlError =>
  new HitctlError("BAD_EXPRESSION", "with --since, a return does not have the arguments of its entry", {
    hint: "make the entry the start, and write start.arg0",
  });

/** Refuses a `--match` whose two sides could never be equal, or that needs the pair which it is to find. */
export function checkMatch(since: Since, ends: readonly EventPlan[], starts: readonly EventPlan[]): void {
  since.match.forEach(({ end, start }, i) => {
    const known = namesIn(end.root).find((name) => name.startsWith(START_PREFIX));
    if (known ?? matchTerms(ends, i).some(needsStart)) {
      throw whole(end, `${end.source} is known only once a start has been found`, "write --match END=START");
    }
    if (isMixed([...matchTerms(ends, i), ...matchTerms(starts, i)])) {
      const message = `${end.source} at the end and ${start.source} at the start are not both integers or both strings`;
      throw whole(end, message, "hitctl list PROBE shows each field's type");
    }
  });
}

/** The event with more fields. Its own come first, and so win. */
export function withFields<Field extends EventField>(
  event: EventInfo<Field>,
  more: readonly Field[],
): EventInfo<Field> {
  const { name, provider, shortName, fields, args, ret } = event;
  return { name, provider, shortName, fields: [...fields, ...more], args, ret };
}
