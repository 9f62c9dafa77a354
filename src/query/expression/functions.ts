/** The functions of the language: what each takes, and the term that it checks to. */
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { addressType, integerType, type EventField, type EventInfo, type IntegerType } from "../event.ts";
import { errnoNaming, openFlagsNaming, signalNaming, syscallNamings } from "../naming/linux.ts";
import { deviceNaming, groupNaming, symbolNaming, userNaming } from "../naming/machine.ts";
import type { Naming } from "../naming/naming.ts";
import { closedFields, hasClosed, lengthBeside } from "./call-facts.ts";
import { expressionError, type Node } from "./syntax.ts";
import { bitAnd, constant, isInteger, type IntegerTerm, type Memory, type Term } from "./typed.ts";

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

/** The address of a string that is pointed to: a member that is a `char *`, or a system call's argument. */
export function addressOf<Field extends EventField>(term: Term<Field>, node: Node): IntegerTerm<Field> | undefined {
  if (isInteger(term)) return term;
  if (term.op === "string-at" && node.kind === "member" && !term.type.format) return term.address;
  if (term.op !== "field" || !("source" in term.field) || typeof term.field.source === "object") return undefined;
  return { op: "field", field: { ...term.field, type: addressType }, type: addressType };
}

function addressIn<Field extends EventField>(
  checking: Checking<Field>,
  node: Node,
  term = checking.term(node),
): IntegerTerm<Field> {
  const address = addressOf(term, node);
  if (address) return address;
  const message = `${checking.quote(node)} of ${checking.event.name} is a string, but an address is needed here`;
  throw expressionError(checking.source, node, message, `write ${checking.quote(node)} alone`);
}

const stringAt = (memory: Memory): Definition => ({
  parameters: ["ADDRESS", "[LENGTH]"],
  gives: "string",
  check(checking, { operands: [pointer, length] }) {
    const term = checking.term(pointer);
    const isPointedTo = isInteger(term) || (pointer.kind === "member" && term.op === "string-at" && !term.length);
    if (!isPointedTo && !length) return term;
    const address = addressIn(checking, pointer, term);
    return { op: "string-at", memory, address, length: length && checking.integer(length), type: { kind: "string" } };
  },
});

const integerAt = (type: IntegerType): Definition => ({
  parameters: ["ADDRESS"],
  gives: "integer",
  check: (checking, { operands }) => ({
    op: "integer-at",
    memory: "user",
    address: addressIn(checking, operands[0]),
    type,
  }),
});

const ofDescriptor = (what: "path" | "peer"): Definition => ({
  parameters: ["FD"],
  gives: "string",
  check(checking, call) {
    const { event, source } = checking;
    const operand = checking.integer(call.operands[0]);
    const is = (field: EventField | undefined): boolean => operand.op === "field" && operand.field.name === field?.name;
    const type = { kind: "string" } as const;
    if (hasClosed(event) && is(event.args[0])) {
      const field = event.fields.find(({ name }) => name === closedFields.find((one) => one.what === what)?.name);
      if (field) return { op: "field", field, type };
      throw expressionError(source, call, `${event.name} has closed this descriptor`, `use syscall:${event.shortName}`);
    }
    const mayBeCwd = what === "path" && !is(event.ret) && (operand.type.signed || operand.type.bits === 64);
    return { op: "lookup", what, operand, ...(mayBeCwd && { mayBeCwd }), type };
  },
});

const sockaddr: Definition = {
  parameters: ["ADDRESS"],
  gives: "string",
  check(checking, { operands }) {
    const operand = checking.integer(operands[0]);
    const addressLength = lengthBeside(operand, checking.event);
    return { op: "lookup", what: "sockaddr", operand, addressLength, type: { kind: "string" } };
  },
};

/** What the second argument of `name()` may be. */
const namings = new Map([
  ["signal", signalNaming],
  ["errno", errnoNaming],
  ["open_flags", openFlagsNaming],
  ["syscall", syscallNamings[process.arch === "arm64" ? "arm64" : "x64"]],
  ["user", userNaming],
  ["group", groupNaming],
  ["device", deviceNaming],
  ["symbol", symbolNaming],
]);

function named<Field extends EventField>(number: IntegerTerm<Field>, naming: Naming): Term<Field> & { op: "name" } {
  const { bits } = naming;
  const operand = bits && number.type.signed ? bitAnd(number, constant(BigInt.asUintN(bits, -1n))) : number;
  return { op: "name", operand, naming, type: { kind: "string" } };
}

const name: Definition = {
  parameters: ["NUMBER", "[KIND]"],
  gives: "string",
  check(checking, { operands: [number, kind] }) {
    const operand = checking.integer(number);
    if (!kind && operand.op === "context" && operand.name === "cgroup")
      return { op: "lookup", what: "cgroup-path", operand, type: { kind: "string" } };
    const asked = kind && checking.quote(kind).replace(/^["'](.*)["']$/, "$1");
    const naming = asked === undefined ? operand.type.naming?.() : namings.get(asked);
    if (naming) return named(operand, naming);
    const [kinds, quoted] = [[...namings.keys()], checking.quote(number)];
    const slip =
      asked === undefined
        ? operand.op === "field" && quoted === "ret"
          ? ["name(errno)"]
          : []
        : nearNames(asked, kinds);
    const hint = `${didYouMean(slip)}write name(${quoted}, KIND) with one of ${kinds.join(", ")}`;
    const message = kind
      ? `name() knows no kind of number called ${asked}`
      : `it is not known what kind of number ${quoted} of ${checking.event.name} is`;
    throw expressionError(checking.source, kind ?? number, message, hint);
  },
};

const definitions = new Map<string, Definition>([
  ["log2", log2],
  ["str", stringAt("user")],
  ["kstr", stringAt("kernel")],
  ["i32", narrowed(true)],
  ["u32", narrowed(false)],
  ["path", ofDescriptor("path")],
  ["peer", ofDescriptor("peer")],
  ["sockaddr", sockaddr],
  ["name", name],
  ...[false, true].flatMap((signed) =>
    ([8, 16, 32, 64] as const).map(
      (bits) => [`read_${signed ? "i" : "u"}${bits}`, integerAt(integerType(bits, signed))] as const,
    ),
  ),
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
