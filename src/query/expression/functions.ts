/** The functions of the language: what each takes, and the term that it checks to. */
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { integerType, type EventField, type EventInfo } from "../event.ts";
import { expressionError, type Node } from "./syntax.ts";
import { isInteger, type IntegerTerm, type Lookup, type Memory, type Term } from "./typed.ts";

/** An expression that is being checked against an event. */
export interface Checking<Field extends EventField> {
  readonly source: string;
  readonly event: EventInfo<Field>;
  quote(node: Node): string;
  term(node: Node): Term<Field>;
  integer(node: Node): IntegerTerm<Field>;
}

type Call = Node & { kind: "call" };

interface Definition {
  /** Those in brackets may be left out. */
  parameters: string[];
  gives: "integer" | "string";
  check<Field extends EventField>(checking: Checking<Field>, call: Call): Term<Field>;
}

const log2: Definition = {
  parameters: ["X"],
  gives: "integer",
  check: (checking, { operands }) => ({
    op: "log2",
    operand: checking.integer(operands[0]),
    type: integerType(8, true),
  }),
};

const narrowed = (signed: boolean): Definition => ({
  parameters: ["REGISTER"],
  gives: "integer",
  check(checking, call) {
    const operand = checking.integer(call.operands[0]);
    const type = integerType(32, signed);
    if (operand.op === "field" && operand.field.untyped)
      return { op: "field", field: { ...operand.field, type }, type };
    const message = `${checking.quote(call.operands[0])} of ${checking.event.name} is not a register of unknown type`;
    throw expressionError(checking.source, call, message, `write it without ${call.name}()`);
  },
});

const stringAt = (memory: Memory): Definition => ({
  parameters: ["ADDRESS", "[LENGTH]"],
  gives: "string",
  check(checking, { operands: [pointer, length] }) {
    if (length) {
      const address = checking.integer(pointer);
      return { op: "string-at", memory, address, length: checking.integer(length), type: { kind: "string" } };
    }
    const address = checking.term(pointer);
    return isInteger(address) ? { op: "string-at", memory, address, type: { kind: "string" } } : address;
  },
});

const lookup = (what: Lookup, parameter: string): Definition => ({
  parameters: [parameter],
  gives: "string",
  check: (checking, { operands }) => ({
    op: "lookup",
    what,
    operand: checking.integer(operands[0]),
    type: { kind: "string" },
  }),
});

const name: Definition = {
  parameters: ["X"],
  gives: "string",
  check(checking, call) {
    const operand = checking.integer(call.operands[0]);
    if (operand.op === "context" && operand.name === "cgroup")
      return { op: "lookup", what: "cgroup-path", operand, type: { kind: "string" } };
    const message = `it is not known what kind of number ${checking.quote(call.operands[0])} is`;
    throw expressionError(checking.source, call, message, "write it without name()");
  },
};

const definitions = new Map<string, Definition>([
  ["log2", log2],
  ["str", stringAt("user")],
  ["kstr", stringAt("kernel")],
  ["i32", narrowed(true)],
  ["u32", narrowed(false)],
  ["path", lookup("path", "FD")],
  ["peer", lookup("peer", "FD")],
  ["sockaddr", lookup("sockaddr", "ADDRESS")],
  ["name", name],
]);

export const resultKindOf = (name: string): Definition["gives"] | undefined => definitions.get(name)?.gives;

export function checkCall<Field extends EventField>(checking: Checking<Field>, call: Call): Term<Field> {
  const definition = definitions.get(call.name);
  if (!definition) {
    const names = [...definitions.keys()];
    const hint = `${didYouMean(nearNames(call.name, names))}the functions are ${names.join(", ")}`;
    throw expressionError(checking.source, call, `there is no function '${call.name}'`, hint);
  }
  const extra = call.operands[definition.parameters.length];
  if (!extra) return definition.check(checking, call);
  const hint = `write ${call.name}(${definition.parameters.join(", ")})`;
  throw expressionError(checking.source, extra, `${call.name}() has too many arguments`, hint);
}
