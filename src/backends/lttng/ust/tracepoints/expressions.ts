/** Expressions as bytecode, for a tracepoint whose fields are known and for one that has yet to load. */
import { HitctlError } from "../../../../common/errors.ts";
import { integerType, stringType, type EventInfo, type FieldType } from "../../../../query/event.ts";
import { checkInteger } from "../../../../query/expression/check.ts";
import { contextNamed } from "../../../../query/expression/names.ts";
import { childrenOf, namesIn, type Expression, type Node } from "../../../../query/expression/syntax.ts";
import type { ContextName, IntegerTerm } from "../../../../query/expression/typed.ts";
import { constantNamed } from "../../../../query/naming/linux.ts";
import { renamedContexts, type FieldResolver } from "../../bytecode/field-resolver.ts";
import { compileFilter, type Selector } from "../../bytecode/filter.ts";
import { eventInfo, type KnownTracepoint, type UstField } from "./tracepoint.ts";

const contexts: Partial<Record<ContextName, string>> = { vpid: "vpid", vtid: "vtid", ...renamedContexts };
/** Adds the ids that mean the same in the application as in hitctl only if the two share their namespaces. */
const sharedContexts: typeof contexts = { ...contexts, pid: "vpid", tid: "vtid", uid: "vuid" };

/**
 * Filters need the root "field": only then does the tracer check a field's type, and compare enumerations properly.
 * Captures need "payload", as the other gives them no value.
 */
export function fieldResolver(root: "field" | "payload", sharesIds: boolean): FieldResolver<UstField> {
  return {
    field: ({ name }) => ({ root, name }),
    context(name) {
      const own = (sharesIds ? sharedContexts : contexts)[name];
      if (own) return { root: "context", name: own };
      if (name in sharedContexts) {
        throw new HitctlError("UNSUPPORTED", `a program in another namespace does not know its ${name}`, {
          hint: "use vpid or vtid, or run hitctl in that namespace",
        });
      }
      throw new HitctlError("UNSUPPORTED", `LTTng-UST has no context ${name}`, {
        hint: `it has ${Object.keys(sharedContexts).join(", ")}`,
      });
    },
  };
}

/** Each name in `node`, with whether it is compared with a string. */
function* namesAndUses(node: Node, besideString = false): Generator<[string, boolean]> {
  if (node.kind === "name") yield [node.name, besideString];
  if (node.kind !== "binary") {
    for (const child of childrenOf(node)) yield* namesAndUses(child);
    return;
  }
  yield* namesAndUses(node.left, node.right.kind === "string");
  yield* namesAndUses(node.right, node.left.kind === "string");
}

export const anyInteger: FieldType = integerType(64, true);

const isPosition = (name: string): boolean => /^arg\d{1,2}$/.test(name);
const isField = (name: string): boolean =>
  name !== "event" && !name.startsWith("$") && !contextNamed(name) && constantNamed(name) === undefined;

/** Stands in for an event of unknown fields. A name that is compared with a string is one, any other is `otherwise`. */
export function assumedEvent(
  expressions: readonly Expression[],
  name = "*:*",
  otherwise = anyInteger,
): EventInfo<UstField> {
  const fields = expressions
    .flatMap(({ root }) => [...namesAndUses(root)])
    .filter(([field]) => isField(field))
    .map(([field, isString]) => ({ name: field.replace(/^args\./, ""), type: isString ? stringType : otherwise }));
  const event = eventInfo(name, fields);
  const positional = (i: number): UstField =>
    fields.find(({ name }) => name === `arg${i}`) ?? { name, type: otherwise };
  return { ...event, args: Array.from({ length: 6 }, (_, i) => positional(i)) };
}

/** The event to check `expression` against, or undefined if it needs what is not known. */
export function eventFor(
  expression: Expression,
  known: KnownTracepoint,
  otherwise = anyInteger,
): EventInfo<UstField> | undefined {
  const { name, fields } = known;
  if (name !== undefined && fields) return eventInfo(name, fields);
  const needs = (used: string): boolean => isPosition(used) || (used === "event" && name === undefined);
  if (namesIn(expression.root).some(needs)) return undefined;
  return assumedEvent([expression], name, otherwise);
}

export interface FilterSelectors {
  /** The hits that pass. */
  accept: Selector;
  /** Selects every hit on which the filter can be evaluated. Where a filter does not fit, the tracer selects none. */
  evaluated(): Selector;
}

/** Throws if `filter` does not fit `event`. */
export function filterSelectors(filter: Expression, event: EventInfo<UstField>, sharesIds: boolean): FilterSelectors {
  const term = checkInteger(filter, event);
  const select = (chosen: IntegerTerm<UstField>): Selector =>
    compileFilter([chosen], fieldResolver("field", sharesIds)).accept;
  const { type } = term;
  return {
    accept: select(term),
    evaluated: () => select({ op: "or", left: term, right: { op: "not", operand: term, type }, type }),
  };
}
