export interface IntegerType {
  kind: "integer";
  bits: 8 | 16 | 32 | 64;
  signed: boolean;
  /** Keys and captures show an address in hexadecimal, an errno by name, and nanoseconds since 1970 as a time. */
  display?: "address" | "errno" | "time";
}

/** An opaque field (an array, a struct, a float) is listed, but expressions cannot use it. */
export type FieldType = IntegerType | { kind: "string" } | { kind: "opaque"; description: string };

export const integerType = (bits: IntegerType["bits"], signed: boolean): IntegerType => ({
  kind: "integer",
  bits,
  signed,
});
export const addressType: IntegerType = { kind: "integer", bits: 64, signed: false, display: "address" };
export const stringType: FieldType = { kind: "string" };

/** Back ends extend this with where the value is found. */
export interface EventField {
  name: string;
  type: FieldType;
  /** A register whose C type is not known, which `i32()` and `u32()` may narrow. */
  untyped?: boolean;
  /** Set for what only a hit's start can give, such as an argument at a return. */
  needsStart?: boolean;
}

/** One event that a probe matched. */
export interface EventInfo<Field extends EventField = EventField> {
  /** The value of the key `event`: the probe that names just this event, such as `syscall:write`. */
  name: string;
  /** `{provider_name}` in a key template: a tracepoint's group or provider, else the probe's kind. */
  provider: string;
  /** `{event_name}` in a key template: the last part of `name`. */
  shortName: string;
  fields: readonly Field[];
  /** What `arg0` and up stand for. */
  args: readonly Field[];
  /** What `ret` stands for, on probes that fire at a return. */
  ret?: Field;
}

export function describeType(type: FieldType): string {
  if (type.kind === "opaque") return type.description;
  if (type.kind === "string") return "string";
  return type.display ?? `${type.signed ? "i" : "u"}${type.bits}`;
}
