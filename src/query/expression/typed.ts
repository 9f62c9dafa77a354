import { integerType, stringType, type EventField, type IntegerType } from "../event.ts";
import type { GlobPart } from "../glob.ts";
import type { Comparison } from "./syntax.ts";

export const contextTypes = {
  pid: integerType(32, true),
  tid: integerType(32, true),
  ppid: integerType(32, true),
  vpid: integerType(32, true),
  vtid: integerType(32, true),
  vppid: integerType(32, true),
  comm: stringType,
  prio: integerType(32, true),
  nice: integerType(32, true),
  uid: integerType(32, false),
  cpu: integerType(32, false),
  cgroup: integerType(64, false),
  time: { ...integerType(64, false), display: "time" } satisfies IntegerType as IntegerType,
};

export type ContextName = keyof typeof contextTypes;
export type IntegerContext = Exclude<ContextName, "comm">;

export type Memory = "user" | "kernel";
/** Texts that the kernel has for a descriptor, for the address of a `struct sockaddr`, or for the task's cgroup. */
export type Lookup = "path" | "peer" | "sockaddr" | "cgroup-path";
export const processTexts = ["cmdline", "exe"] as const;
export type ProcessText = (typeof processTexts)[number];

/** Integers compare by their mathematical value, whatever their types. A condition is 1 or 0. */
export type IntegerTerm<Field extends EventField = EventField> = { type: IntegerType } & (
  | { op: "constant"; value: bigint }
  | { op: "field"; field: Field }
  | { op: "context"; name: IntegerContext }
  /** Minus the operand if that lies in -4095..-1, else 0. */
  | { op: "errno"; operand: IntegerTerm<Field> }
  /** Rounded down; 0 for 0, and -1 for a negative operand. */
  | { op: "log2"; operand: IntegerTerm<Field> }
  | { op: "bit-and"; left: IntegerTerm<Field>; right: IntegerTerm<Field> }
  | { op: "compare"; operator: Comparison; left: IntegerTerm<Field>; right: IntegerTerm<Field> }
  | { op: "match"; subject: StringTerm<Field>; glob: GlobPart[] }
  | { op: "not"; operand: IntegerTerm<Field> }
  | { op: "and" | "or"; left: IntegerTerm<Field>; right: IntegerTerm<Field> }
);

export type StringTerm<Field extends EventField = EventField> = { type: { kind: "string" } } & (
  | /** Known before any hit, as `event` is. Never the subject of a match, which is decided at once. */
    { op: "text"; value: string }
  | { op: "field"; field: Field }
  | { op: "comm" }
  /** With a length, at most that many bytes. A length of 0 gives "" and reads nothing; a negative one is unreadable. */
  | { op: "string-at"; memory: Memory; address: IntegerTerm<Field>; length?: IntegerTerm<Field> }
  | { op: "lookup"; what: Lookup; operand: IntegerTerm<Field> }
  | { op: "process"; what: ProcessText }
);

/** An expression that has been checked against one event: what back ends compile. */
export type Term<Field extends EventField = EventField> = IntegerTerm<Field> | StringTerm<Field>;

export const isInteger = <Field extends EventField>(term: Term<Field>): term is IntegerTerm<Field> =>
  term.type.kind === "integer";

function operandsOf<Field extends EventField>(term: Term<Field>): Term<Field>[] {
  if ("left" in term) return [term.left, term.right];
  if ("operand" in term) return [term.operand];
  if (term.op === "match") return [term.subject];
  if (term.op !== "string-at") return [];
  return term.length ? [term.address, term.length] : [term.address];
}

/** `term` and everything in it, operands first. */
export const subterms = <Field extends EventField>(term: Term<Field>): Term<Field>[] => [
  ...operandsOf(term).flatMap(subterms),
  term,
];
