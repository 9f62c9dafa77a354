/** How a record holds an event's own fields. Strings come first, so that few columns need room for one. */
import { integerType } from "../../../query/event.ts";
import type { Term } from "../../../query/expression/typed.ts";
import { captureName, fieldTerm, ownFields } from "../../../query/own-fields.ts";
import { integerValue, type Value } from "../../../query/value.ts";
import type { Field, HookEvent } from "./hook.ts";

/** Every system call keeps these whole, so that one piece of code serves hundreds. Their types are applied on reading. */
const callWords = ([0, 1, 2, 3, 4, 5, "nr", "ret"] as const).map((source): Field => ({
  name: `${source}`,
  type: integerType(64, false),
  source,
}));

const isCall = (event: HookEvent): boolean => "abi" in event;

/** A 32-bit call has the name of its native form, but fields of its own. */
export const variantLabel = (event: HookEvent): string =>
  "abi" in event && event.abi === "compat" ? `${event.name} compat` : event.name;

function keptFields(event: HookEvent): Field[] {
  const fields = ownFields(event).filter(({ source }) => source !== "unavailable");
  const words = isCall(event)
    ? callWords.filter(({ source }) => source !== "ret" || event.ret)
    : fields.filter(({ type }) => type.kind === "integer");
  return [...fields.filter(({ type }) => type.kind === "string"), ...words];
}

export const ownTerms = (event: HookEvent): Term<Field>[] => keptFields(event).map(fieldTerm);

export interface OwnFieldReader {
  names: string[];
  /** Takes the fields from the columns of a record, where they begin at `first`. */
  read(columns: readonly Value[], first: number): Value[];
}

export function ownFieldReader(event: HookEvent): OwnFieldReader {
  const [fields, kept] = [ownFields(event), keptFields(event)];
  const places = fields.map((field) => {
    const own = kept.indexOf(field);
    return own >= 0 ? own : kept.findIndex(({ source }) => source === field.source);
  });
  const read = (columns: readonly Value[], first: number): Value[] =>
    fields.map(({ type }, i) => {
      const place = places[i] ?? -1;
      const value = place < 0 ? null : (columns[first + place] ?? null);
      if (typeof value !== "bigint" || type.kind !== "integer") return value;
      return integerValue((type.signed ? BigInt.asIntN : BigInt.asUintN)(type.bits, value), type.display);
    });
  return { names: fields.map(captureName), read };
}
