import {
  integerType,
  stringType,
  withNaming,
  type EventField,
  type IntegerType,
  type Storage,
  type StringType,
} from "../event.ts";
import { userNaming } from "../naming/machine.ts";
import type { Naming } from "../naming/naming.ts";
import type { GlobPart } from "../glob.ts";
import type { StackKind } from "../stack.ts";
import type { Arithmetic, Comparison } from "./syntax.ts";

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
  uid: withNaming(integerType(32, false), userNaming),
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

/** The arguments with which an exec asks for a program and its command line. */
export interface AskedExec<Field extends EventField> {
  directory?: Field;
  filename: Field;
  vector: Field;
}

export interface Interval {
  first: bigint;
  last: bigint;
}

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
  | { op: "arithmetic"; operator: Arithmetic; left: IntegerTerm<Field>; right: IntegerTerm<Field> }
  | { op: "integer-at"; memory: Memory; address: IntegerTerm<Field>; stored?: Storage }
  /** The intervals are in ascending order, lie apart, and hold only values that the operand can have. */
  | { op: "within"; operand: IntegerTerm<Field>; intervals: Interval[] }
  | { op: "compare"; operator: Comparison; left: IntegerTerm<Field>; right: IntegerTerm<Field> }
  | { op: "match"; subject: StringTerm<Field>; glob: GlobPart[] }
  | { op: "not"; operand: IntegerTerm<Field> }
  | { op: "and" | "or"; left: IntegerTerm<Field>; right: IntegerTerm<Field> }
);

export type StringTerm<Field extends EventField = EventField> = { type: StringType } & (
  | /** Known before any hit, as `event` is. Never the subject of a match, which is decided at once. */
    { op: "text"; value: string }
  | { op: "field"; field: Field }
  | { op: "comm" }
  /** With a length, at most that many bytes. A length of 0 gives "" and reads nothing; a negative one is unreadable. */
  | { op: "string-at"; memory: Memory; address: IntegerTerm<Field>; length?: IntegerTerm<Field> }
  | {
      op: "lookup";
      what: Lookup;
      operand: IntegerTerm<Field>;
      /** Set unless the descriptor is a result or is unsigned, where -100 is not the working directory. */
      mayBeCwd?: true;
      /** The length of a socket address, or a pointer to it. */
      addressLength?: IntegerTerm<Field>;
    }
  | { op: "process"; what: ProcessText; asked?: AskedExec<Field> }
  /** Never the subject of a match, which becomes a test of the operand. */
  | { op: "name"; operand: IntegerTerm<Field>; naming: Naming }
  /** Only ever a whole key or capture. */
  | { op: "stack"; what: StackKind }
);

export type LookupTerm<Field extends EventField> = StringTerm<Field> & { op: "lookup" };
export type ProcessTerm<Field extends EventField> = StringTerm<Field> & { op: "process" };

/** An expression that has been checked against one event: what back ends compile. */
export type Term<Field extends EventField = EventField> = IntegerTerm<Field> | StringTerm<Field>;

export const isInteger = <Field extends EventField>(term: Term<Field>): term is IntegerTerm<Field> =>
  term.type.kind === "integer";

export const conditionType = integerType(8, false);

export const constant = (value: bigint): IntegerTerm<never> => ({
  op: "constant",
  value,
  type: integerType(64, value < 0n),
});

export const bitAnd = <Field extends EventField>(
  left: IntegerTerm<Field>,
  right: IntegerTerm<Field>,
): IntegerTerm<Field> => ({
  op: "bit-and",
  left,
  right,
  type: integerType(64, left.type.signed && right.type.signed),
});

function operandsOf<Field extends EventField>(term: Term<Field>): Term<Field>[] {
  if ("left" in term) return [term.left, term.right];
  if ("operand" in term) return [term.operand];
  if (term.op === "match") return [term.subject];
  if (!("address" in term)) return [];
  return term.op === "string-at" && term.length ? [term.address, term.length] : [term.address];
}

/** `term` and everything in it, operands first. */
export const subterms = <Field extends EventField>(term: Term<Field>): Term<Field>[] => [
  ...operandsOf(term).flatMap(subterms),
  term,
];
