import type { Reference } from "../../../abi/lttng/bytecode.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { EventField } from "../../../query/event.ts";
import type { ContextName, Term } from "../../../query/expression/typed.ts";

/** Where an LTTng tracer keeps a value, and how its form differs from hitctl's. */
export interface Source extends Reference {
  /** What to add to the tracer's integer. */
  bias?: bigint;
  /** The tracer may declare the integer with another sign or more bits, so only the low bits are trusted. */
  lowBitsOnly?: boolean;
  /** For the user: how the tracer's integer can differ from the true one. */
  truncationNote?: string;
  /** The string is in user memory, where the tracer takes one that it cannot read as empty. */
  mayFault?: boolean;
}

/** One tracer's names for an event's fields and for the contexts. Both throw UNSUPPORTED for what it lacks. */
export interface FieldResolver<Field extends EventField> {
  field(field: Field): Source;
  context(name: ContextName): Source;
}

/** The contexts that both tracers name differently from hitctl. */
export const renamedContexts: Partial<Record<ContextName, string>> = { comm: "procname", cpu: "cpu_id" };

export const unsupportedInBytecode = (message: string, advice: string): HitctlError =>
  new HitctlError("UNSUPPORTED", message, { hint: `${advice}; for kernel events --backend bpf has no such limit` });

/** Undefined for a term that is computed from others, or constant. */
export function sourceOf<Field extends EventField>(
  term: Term<Field>,
  resolver: FieldResolver<Field>,
): Source | undefined {
  switch (term.op) {
    case "field":
      return resolver.field(term.field);
    case "context":
      return resolver.context(term.name);
    case "comm":
      return resolver.context("comm");
    case "string-at":
      throw unsupportedInBytecode("an LTTng tracer cannot read a string at an address", "use a field that is a string");
    case "integer-at":
      throw unsupportedInBytecode("an LTTng tracer cannot read an integer at an address", "use a field");
    case "stack":
      throw unsupportedInBytecode(`an LTTng tracer cannot give ${term.what}`, "use a field or a context");
    case "lookup":
    case "process": {
      const what = term.op === "process" ? term.what : term.what === "cgroup-path" ? "name(cgroup)" : `${term.what}()`;
      throw unsupportedInBytecode(`an LTTng tracer cannot give ${what}`, "use a field or a context");
    }
    default:
      return undefined;
  }
}
