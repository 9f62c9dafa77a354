import type { Naming } from "./naming/naming.ts";

export interface IntegerType {
  kind: "integer";
  bits: 8 | 16 | 32 | 64;
  signed: boolean;
  /** Keys and captures show an address in hexadecimal, an errno by name, and nanoseconds since 1970 as a time. */
  display?: "address" | "errno" | "time";
  /** What `name()` makes of it, and what `->` finds behind it. Each is worked out only when an expression asks. */
  naming?: () => Naming | undefined;
  pointee?: () => StructType | undefined;
}

/** Bytes that are shown as the address that they hold. A "sockaddr" has a port too. */
export type NetworkFormat = "ipv4" | "ipv6" | "sockaddr";

export interface StringType {
  kind: "string";
  /** Set where the text is made from bytes at the string's place. */
  format?: NetworkFormat;
}

/** How an integer lies in memory, if not as its type says. */
export interface Storage {
  bytes: 1 | 2 | 4 | 8;
  bigEndian?: boolean;
  bitField?: { shift: number; width: number };
}

export type Member = { offset: number } & (
  | { kind: "integer"; type: IntegerType; stored?: Storage }
  | { kind: "string-pointer" }
  /** A length of 0 is that of an array that runs on past its struct. */
  | { kind: "characters"; length: number }
  | { kind: "network-address"; format: NetworkFormat }
  | { kind: "struct"; struct: StructType }
  | { kind: "opaque"; description: string }
);

/** A struct or union of the kernel. The members of its anonymous members are its own. */
export interface StructType {
  /** As in C: `struct file`. */
  name: string;
  /** Set for one that is an address as a whole. */
  format?: NetworkFormat;
  memberNames(): string[];
  member(name: string): Member | undefined;
}

/** An opaque field (an array, a struct, a float) is listed, but expressions cannot use it. */
export type FieldType = IntegerType | StringType | { kind: "opaque"; description: string };

export const integerType = (bits: IntegerType["bits"], signed: boolean): IntegerType => ({
  kind: "integer",
  bits,
  signed,
});
export const withNaming = (type: IntegerType, naming: Naming): IntegerType => ({ ...type, naming: () => naming });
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
  if (type.kind === "string") return type.format ?? "string";
  return type.display ?? `${type.signed ? "i" : "u"}${type.bits}`;
}
