/** Works out which hits of which targets a query is about: its filter and scope, as bytecode. */
import type { Bytecode } from "../../../../abi/lttng/bytecode.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { integerType, type EventField } from "../../../../query/event.ts";
import { checkInteger } from "../../../../query/expression/check.ts";
import { constant } from "../../../../query/expression/names.ts";
import type { Expression } from "../../../../query/expression/syntax.ts";
import type { IntegerTerm } from "../../../../query/expression/typed.ts";
import { compileFilter, type CompiledFilter, type Selector } from "../../bytecode/filter.ts";
import type { Source, FieldResolver } from "../../bytecode/field-resolver.ts";
import { changedFileCaveats, probedFile } from "../../../../symbols/probed-file.ts";
import { noValuesOn } from "./code-probes.ts";
import type { Resolved } from "./events.ts";
import { assuming, usesResult } from "./missing-result.ts";
import { UNLISTED_NUMBER } from "./syscalls.ts";
import { takesBytecode, type Target } from "../tracer/target.ts";
import { contextSource, type TracerEvent } from "./tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";

const condition = integerType(8, false);
const numberType = integerType(32, true);
const callNumber: EventField = { name: "the call's number", type: numberType };

const firstArgument: EventField = { name: "the call's first argument", type: integerType(64, true) };
const inodeType = integerType(32, false);
const timeNamespaceInode: EventField = { name: "the time namespace", type: inodeType };

/** Values that the tracer has and hitctl's expressions have no name for. */
export const ownSources = new Map<EventField, Source>([
  [timeNamespaceInode, { root: "context", name: "time_ns" }],
  [callNumber, UNLISTED_NUMBER],
  [firstArgument, { root: "payload", name: "args", index: 0 }],
]);

export const unlistedNumber: IntegerTerm = { op: "field", field: callNumber, type: numberType };
export const timeNamespace: IntegerTerm = { op: "field", field: timeNamespaceInode, type: inodeType };
export const processId: IntegerTerm = { op: "context", name: "pid", type: numberType };

export const comparing = (left: IntegerTerm, operator: "==" | "!=", value: number): IntegerTerm => ({
  op: "compare",
  operator,
  left,
  right: constant(BigInt(value)),
  type: condition,
});

export const joined = (op: "and" | "or", terms: readonly IntegerTerm[]): IntegerTerm =>
  terms.reduce((left, right) => ({ op, left, right, type: condition }), constant(op === "and" ? 1n : 0n));

export function resolverFor(tracer: Tracer, event: TracerEvent): FieldResolver<EventField> {
  return {
    field: (field) => ownSources.get(field) ?? event.sourceOf(field),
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

const negated = (operand: IntegerTerm): IntegerTerm => ({ op: "not", operand, type: condition });

const numberIn = (list: readonly number[]): IntegerTerm =>
  joined(
    "or",
    list.map((value) => comparing(unlistedNumber, "==", value)),
  );

function numberTerm({ numbers }: TracerEvent): IntegerTerm {
  if (!numbers) return constant(1n);
  return numbers.except ? negated(numberIn(numbers.list)) : numberIn(numbers.list);
}

/**
 * Always true, but a filter with it links to no event other than the unlisted calls, which alone have `args`. That
 * field must never be loaded: see `notifiesExitsAsEntries`.
 */
function onUnlistedOnly(): IntegerTerm {
  const isItself = (term: IntegerTerm): IntegerTerm => ({
    op: "compare",
    operator: "==",
    left: term,
    right: term,
    type: condition,
  });
  const argument: IntegerTerm = { op: "field", field: firstArgument, type: integerType(64, true) };
  return joined("or", [isItself(unlistedNumber), isItself(argument)]);
}

/** When a hit of `event` passes `filter`, and when that hangs on a result that the tracer has lost. */
function judged(event: TracerEvent, filter: IntegerTerm): { passes: IntegerTerm; undecided: IntegerTerm } {
  const { resultless = [] } = event;
  const passes = joined("and", [numberTerm(event), filter]);
  if (resultless.length === 0 || !usesResult(filter)) return { passes, undecided: constant(0n) };
  const [lost, surely, possibly] = [numberIn(resultless), assuming(false, filter), assuming(true, filter)];
  const hasOthers = resultless.length < (event.numbers?.list.length ?? 0);
  return {
    passes: joined("or", [
      joined("and", [lost, surely]),
      ...(hasOthers ? [joined("and", [negated(lost), passes])] : []),
    ]),
    undecided: joined("and", [lost, possibly, negated(surely)]),
  };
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
        compileFilter([...own, joined("or", terms)], resolverFor(tracer, first));
      const { accept, unreadable } = forAny(each.map(({ passes }) => passes));
      // Only listed calls have strings that can be unreadable, and only unlisted ones lose their results.
      return { accept, unreadable: first.numbers ? forAny(each.map(({ undecided }) => undecided)).accept : unreadable };
    };
    const everything = (): IntegerTerm => constant(1n);
    let compiled: CompiledFilter;
    try {
      compiled = compile(filter ? (event) => checked(event, () => checkInteger(filter, event.info)) : everything);
    } catch (error) {
      const hasNativeForm = events.some((other) => other.info.name === first.info.name && !other.compatOnly);
      if (!first.compatOnly || !hasNativeForm || !(error instanceof HitctlError)) throw error;
      compiled = { accept: false, unreadable: compile(everything).accept };
    }
    const { target } = first;
    return {
      events: group,
      accepted: hitsOf(target, compiled.accept),
      unreadable: hitsOf(target, compiled.unreadable),
    };
  });
}

/** The name that the hits of a group count under. */
export function eventOf({ events }: Selected): TracerEvent {
  const [first] = events;
  if (events.length === 1) return first;
  const { provider, ret } = first.info;
  return { ...first, info: { name: `${provider}:unknown`, provider, shortName: "unknown", fields: [], args: [], ret } };
}

/** Caveats that hold whatever is counted. */
function standingCaveats(tracer: Tracer, events: readonly TracerEvent[]): Caveat[] {
  const caveats: Caveat[] = [];
  if (events.some(({ target }) => target.kind === "kprobe" || target.kind === "kretprobe")) {
    caveats.push({
      code: "skips_unknown",
      message: "LTTng does not report the hits that the kernel skips on a kprobe",
    });
  }
  if (!tracer.dialect.counterEvents && events.some(({ target }) => target.kind === "kretprobe")) {
    const message = `a kretprobe follows only so many calls at once, and ${tracer.name} cannot tell when it skips one`;
    caveats.push({ code: "skips_unknown", message });
  }
  if (events.some(({ numbers, compatOnly }) => numbers && !compatOnly)) {
    const message = "LTTng does not see a call whose number lies past this kernel's table, and which fails with ENOSYS";
    caveats.push({ code: "skips_unknown", message });
  }
  return caveats;
}

/** Those, and what the probes miss: matches left out, bits of fields, and files that have changed since this call. */
export function coverageCaveats(tracer: Tracer, { events, caveats = [], fieldCaveats }: Resolved): () => Caveat[] {
  const fixed = [...standingCaveats(tracer, events), ...caveats];
  const paths = new Set(events.flatMap(({ target }) => (target.kind === "uprobe" ? [target.path] : [])));
  const files = [...paths].map(probedFile);
  return () => [...fixed, ...fieldCaveats(), ...changedFileCaveats(files)];
}
