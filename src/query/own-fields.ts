/** What `trace` captures of an event unless it is told otherwise. */
import type { EventField, EventInfo } from "./event.ts";
import { contextNamed } from "./expression/names.ts";
import type { Term } from "./expression/typed.ts";

/** A system call's number is left out where the event's name says it. */
export const ownFields = <Field extends EventField>({ fields, shortName }: EventInfo<Field>): Field[] =>
  fields.filter(
    ({ name, type, needsStart }) =>
      type.kind !== "opaque" && !needsStart && (!/^_*syscall_nr$/.test(name) || shortName === "unknown"),
  );

/** The expression for a field, which no context can be taken for. */
export const captureName = ({ name }: EventField): string =>
  name === "event" || name === "duration" || contextNamed(`$ctx.${name}`) ? `args.${name}` : name;

/** `field` must not be opaque. */
export const fieldTerm = <Field extends EventField>(field: Field): Term<Field> =>
  ({ op: "field", field, type: field.type }) as Term<Field>;
