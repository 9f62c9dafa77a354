import { HitctlError } from "../../../../common/errors.ts";
import { stringType, type EventInfo } from "../../../../query/event.ts";
import { checkValue } from "../../../../query/expression/check.ts";
import type { Expression } from "../../../../query/expression/syntax.ts";
import { subterms, type Term } from "../../../../query/expression/typed.ts";
import { planCaptures, type CapturePlan } from "../../bytecode/captures.ts";
import { anyInteger, assumedEvent, eventFor, fieldResolver, type KnownTracepoint } from "./expressions.ts";
import type { UstField } from "./tracepoint.ts";

/** The providers whose text fields end in a NUL, although they have a length. */
const terminatingProviders = /^lttng_ust_trace(f|log)$/;

function capturedTerm(expression: Expression, event: EventInfo<UstField>, sharesIds: boolean): Term<UstField> {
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

export class Captures {
  /** Throws for a mistake that no tracepoint's fields could put right. */
  constructor(private readonly expressions: readonly Expression[]) {
    for (const one of this.expressions) capturedTerm(one, assumedEvent([one]), true);
  }

  /** A capture that does not fit the tracepoint throws. Given `typeMismatch`, it is reported there and yields null. */
  plan(known: KnownTracepoint, sharesIds: boolean, typeMismatch?: (error: HitctlError) => void): CapturePlan {
    // Where the fields are not known, a bare name may turn out to be an integer or a string.
    const readings = this.expressions.map((expression) => {
      const types = !known.fields && expression.root.kind === "name" ? [anyInteger, stringType] : [anyInteger];
      try {
        const events = types.flatMap((type) => eventFor(expression, known, type) ?? []);
        return events.map((event) => capturedTerm(expression, event, sharesIds));
      } catch (error) {
        if (!(error instanceof HitctlError && typeMismatch)) throw error;
        typeMismatch(error);
        return [];
      }
    });
    const { programs, decode } = planCaptures(readings.flat(), fieldResolver("payload", sharesIds));
    return {
      programs,
      decode(payload) {
        const values = decode(payload);
        return readings.map(({ length }) => values.splice(0, length).find((value) => value !== null) ?? null);
      },
    };
  }
}
