/** Works out which hits of which targets a query is about: its filter and scope, as bytecode. */
import type { Bytecode } from "../../../../abi/lttng/bytecode.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { integerType, type EventField } from "../../../../query/event.ts";
import { checkInteger } from "../../../../query/expression/check.ts";
import { constant } from "../../../../query/expression/names.ts";
import type { Expression } from "../../../../query/expression/syntax.ts";
import type { IntegerTerm } from "../../../../query/expression/typed.ts";
import { compileFilter, type CompiledFilter, type Selector } from "../../bytecode/filter.ts";
import type { FieldResolver, Source } from "../../bytecode/field-resolver.ts";
import { noValuesOn } from "./code-probes.ts";
import { allOf, anyOf, assuming, comparing, negated, tracerField, unlistedNumber, usesResult } from "./terms.ts";
import { takesBytecode, type Target } from "../tracer/target.ts";
import { contextSource, type TracerEvent } from "./tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";

export function resolverFor(tracer: Tracer, event: TracerEvent): FieldResolver<EventField & { tracerSource?: Source }> {
  return {
    field: (field) => field.tracerSource ?? event.sourceOf(field),
    context(name) {
      if (!takesBytecode(event.target)) throw noValuesOn(event.info);
      return contextSource(tracer, name);
    },
  };
}

/** A probe on code has arguments on other back ends, so naming one there is no mistake of the user's. */
export function checked<T>(event: TracerEvent, check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw takesBytecode(event.target) || !(error instanceof HitctlError) ? error : noValuesOn(event.info);
  }
}

const numberIn = (list: readonly number[]): IntegerTerm =>
  anyOf(...list.map((n) => comparing(unlistedNumber, "==", n)));

function numberTerm({ numbers }: TracerEvent): IntegerTerm {
  if (!numbers) return constant(1n);
  return numbers.except ? negated(numberIn(numbers.list)) : numberIn(numbers.list);
}

/**
 * Always true, but only the unlisted calls have `args`, so a filter with this term links to no other event. The first
 * test spares the second, since `args` must never be loaded: see `notifiesExitsAsEntries`.
 */
function onUnlistedOnly(): IntegerTerm {
  const argument = tracerField({ root: "payload", name: "args", index: 0 }, integerType(64, true));
  return anyOf(comparing(unlistedNumber, "==", unlistedNumber), comparing(argument, "==", argument));
}

/** When a hit of `event` passes `filter`, and when that hangs on a result that the tracer has lost. */
function judged(event: TracerEvent, filter: IntegerTerm): { passes: IntegerTerm; undecided: IntegerTerm } {
  const { resultless = [] } = event;
  const passes = allOf(numberTerm(event), filter);
  if (resultless.length === 0 || !usesResult(filter)) return { passes, undecided: constant(0n) };
  const [lost, surely, possibly] = [numberIn(resultless), assuming(false, filter), assuming(true, filter)];
  const others = resultless.length < (event.numbers?.list.length ?? 0) ? [allOf(negated(lost), passes)] : [];
  return { passes: anyOf(allOf(lost, surely), ...others), undecided: allOf(lost, possibly, negated(surely)) };
}

/** Some hits of a target: all of them, or those that pass `filter`. */
export interface TracerRule {
  target: Target;
  filter?: Bytecode;
}

export interface Selected {
  /** The first is the one whose fields apply. There are more only where unlisted calls share a target. */
  events: [TracerEvent, ...TracerEvent[]];
  /** Undefined where no hit can pass. */
  accepted?: TracerRule;
  /** The hits that the filter cannot judge, if there can be any. */
  unreadable?: TracerRule;
}

const hitsOf = (target: Target, selector: Selector): TracerRule | undefined =>
  selector === false ? undefined : { target, filter: selector === true ? undefined : selector };

function grouped(events: readonly TracerEvent[]): Selected["events"][] {
  const together = ["syscall", "syscall-exit"].flatMap((provider): Selected["events"][] => {
    const [first, ...rest] = events.filter(({ pooled, info }) => pooled && info.provider === provider);
    return first ? [[first, ...rest]] : [];
  });
  return [...events.filter(({ pooled }) => !pooled).map((event): [TracerEvent] => [event]), ...together];
}

/** Whether `event` is a 32-bit call whose 64-bit form is among `events`, and is the one that an expression must fit. */
export const hasNativeForm = ({ compatOnly, info }: TracerEvent, events: readonly TracerEvent[]): boolean =>
  compatOnly === true && events.some((other) => other.info.name === info.name && !other.compatOnly);

/** `scope` gives conditions on contexts, which apply to every event that takes a filter. */
export function selectHits(
  tracer: Tracer,
  events: readonly TracerEvent[],
  filter: Expression | undefined,
  scope: (event: TracerEvent) => readonly IntegerTerm[] = () => [],
): Selected[] {
  return grouped(events).map((group) => {
    const [first] = group;
    const own = [...(takesBytecode(first.target) ? scope(first) : []), ...(first.numbers ? [onUnlistedOnly()] : [])];
    const compile = (termOf: (event: TracerEvent) => IntegerTerm): CompiledFilter => {
      const each = group.map((event) => judged(event, termOf(event)));
      const forAny = (terms: IntegerTerm[]): CompiledFilter =>
        compileFilter([...own, anyOf(...terms)], resolverFor(tracer, first));
      const { accept, unreadable } = forAny(each.map(({ passes }) => passes));
      // Only listed calls have strings that can be unreadable, and only unlisted ones lose their results.
      return { accept, unreadable: first.numbers ? forAny(each.map(({ undecided }) => undecided)).accept : unreadable };
    };
    const everything = (): IntegerTerm => constant(1n);
    let compiled: CompiledFilter;
    try {
      compiled = compile(filter ? (event) => checked(event, () => checkInteger(filter, event.info)) : everything);
    } catch (error) {
      if (!hasNativeForm(first, events) || !(error instanceof HitctlError)) throw error;
      compiled = { accept: false, unreadable: compile(everything).accept };
    }
    const { accept, unreadable } = compiled;
    return { events: group, accepted: hitsOf(first.target, accept), unreadable: hitsOf(first.target, unreadable) };
  });
}

/** The name that the hits of a group count under. */
export function eventOf({ events }: Selected): TracerEvent {
  const [first] = events;
  if (events.length === 1) return first;
  const { provider, ret } = first.info;
  return { ...first, info: { name: `${provider}:unknown`, provider, shortName: "unknown", fields: [], args: [], ret } };
}
