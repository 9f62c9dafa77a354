import { HitctlError } from "../../../../common/errors.ts";
import { stringType, type EventInfo } from "../../../../query/event.ts";
import { checkValue } from "../../../../query/expression/check.ts";
import type { Expression } from "../../../../query/expression/syntax.ts";
import { subterms, type Term } from "../../../../query/expression/typed.ts";
import type { Value } from "../../../../query/value.ts";
import { planCaptures, type CapturePlan } from "../../bytecode/captures.ts";
import { anyInteger, eventFor, fieldResolver } from "./expressions.ts";
import type { KnownTracepoint, UstField } from "./tracepoint.ts";

/** The providers whose text fields end in a NUL, although they have a length. */
const terminatingProviders = /^lttng_ust_trace(f|log)$/;

/** Throws if `expression` cannot be captured from `event`. */
export function capturedTerm(expression: Expression, event: EventInfo<UstField>, sharesIds: boolean): Term<UstField> {
  const term = checkValue(expression, event);
  planCaptures([term], fieldResolver("payload", sharesIds));
  for (const part of subterms(term)) {
    if (part.op !== "field" || !part.field.counted || terminatingProviders.test(event.provider)) continue;
    throw new HitctlError("UNSUPPORTED", `${part.field.name} of ${event.name} cannot be captured`, {
      hint: "the tracer would read past the end of text that has a length; a filter can use it",
    });
  }
  return term;
}

/** The terms that a capture may stand for. With unknown fields, a bare name may be an integer or a string. */
export function captureReadings(expression: Expression, known: KnownTracepoint, sharesIds: boolean): Term<UstField>[] {
  const types = !known.fields && expression.root.kind === "name" ? [anyInteger, stringType] : [anyInteger];
  const events = types.flatMap((type) => eventFor(expression, known, type) ?? []);
  return events.map((event) => capturedTerm(expression, event, sharesIds));
}

/** Each capture takes the value of its first reading that has one, or else null. */
export function planReadings(readings: Term<UstField>[][], sharesIds: boolean): CapturePlan {
  const { programs, decode } = planCaptures(readings.flat(), fieldResolver("payload", sharesIds));
  const pick = (values: Value[]): Value[] =>
    readings.map(({ length }) => values.splice(0, length).find((value) => value !== null) ?? null);
  return { programs, decode: (payload) => pick(decodeOrNull(decode, payload)) };
}

/** Captures that did not fit in a record are cut off in the middle of a value. */
function decodeOrNull(decode: CapturePlan["decode"], payload: Uint8Array): Value[] {
  try {
    return decode(payload);
  } catch {
    return decode(payload.subarray(0, 0));
  }
}
