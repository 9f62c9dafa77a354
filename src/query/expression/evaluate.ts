import { MAX_ERRNO } from "../../abi/errno.ts";
import { integerType, type EventField, type IntegerType } from "../event.ts";
import { matchParts, type GlobPart } from "../glob.ts";
import { eventText, MAX_STRING_BYTES } from "../../common/text.ts";
import { ipAddressText } from "../socket-address.ts";
import type { StackKind } from "../stack.ts";
import { integerValue, type Value } from "../value.ts";
import { calculate, holds, rangeOfType } from "./arithmetic.ts";
import type { Comparison } from "./syntax.ts";
import {
  isInteger,
  type IntegerContext,
  type IntegerTerm,
  type LookupTerm,
  type Memory,
  type ProcessTerm,
  type StringTerm,
  type Term,
} from "./typed.ts";

/** One hit's values; null where one cannot be read. A string longer than `MAX_STRING_BYTES` counts as cut. */
export interface Hit<Field extends EventField> {
  integerField(field: Field): bigint | null;
  stringField(field: Field): Buffer | null;
  context(name: IntegerContext): bigint | null;
  comm(): Buffer | null;
  /** Up to a NUL. A `length` is from 1 to `MAX_STRING_BYTES + 1`, and the bytes past it need not be readable. */
  stringAt(memory: Memory, address: bigint, length?: number): Buffer | null;
  /** What a hit without one of these would give is unreadable. */
  integerAt?(memory: Memory, address: bigint, type: IntegerType): bigint | null;
  lookUp?(term: LookupTerm<Field>, operand: bigint): Buffer | null;
  processText?(term: ProcessTerm<Field>): Buffer | null;
  stack?(kind: StackKind): Value;
}

/** A hit of which nothing can be read. */
export const blankHit: Hit<EventField> = {
  integerField: () => null,
  stringField: () => null,
  context: () => null,
  comm: () => null,
  stringAt: () => null,
};

const comparisons: Record<Comparison, (left: bigint, right: bigint) => boolean> = {
  "==": (left, right) => left === right,
  "!=": (left, right) => left !== right,
  "<": (left, right) => left < right,
  "<=": (left, right) => left <= right,
  ">": (left, right) => left > right,
  ">=": (left, right) => left >= right,
};

const truth = (condition: boolean): bigint => (condition ? 1n : 0n);

/** Of a cut string only the start is known, which decides some globs and not others. */
function match(glob: GlobPart[], bytes: Buffer): bigint | null {
  if (bytes.length <= MAX_STRING_BYTES) return truth(matchParts(glob, bytes));
  const start = bytes.subarray(0, MAX_STRING_BYTES);
  if (glob.at(-1) === "*" && matchParts(glob, start)) return 1n;
  const star = glob.indexOf("*");
  if (star < 0 && glob.length <= MAX_STRING_BYTES) return 0n;
  const head = glob.slice(0, star < 0 ? MAX_STRING_BYTES : Math.min(star, MAX_STRING_BYTES));
  return matchParts([...head, "*"], start) ? null : 0n;
}

function ipAddressAt<Field extends EventField>(
  memory: Memory,
  address: bigint,
  size: number,
  hit: Hit<Field>,
): Buffer | null {
  const bytes = Array.from(
    { length: size },
    (_, i) => hit.integerAt?.(memory, address + BigInt(i), integerType(8, false)) ?? null,
  );
  return bytes.includes(null) ? null : Buffer.from(ipAddressText(Buffer.from(bytes.map(Number))));
}

function stringAt<Field extends EventField>(
  term: StringTerm<Field> & { op: "string-at" },
  hit: Hit<Field>,
): Buffer | null {
  const address = evaluateInteger(term.address, hit);
  if (address === null) return null;
  if (term.type.format) return ipAddressAt(term.memory, address, term.type.format === "ipv4" ? 4 : 16, hit);
  if (!term.length) return hit.stringAt(term.memory, BigInt.asUintN(64, address));
  const asked = evaluateInteger(term.length, hit);
  if (asked === null || asked < 0n) return null;
  const length = Math.min(Number(asked), MAX_STRING_BYTES + 1);
  if (length === 0) return Buffer.alloc(0);
  return hit.stringAt(term.memory, BigInt.asUintN(64, address), length)?.subarray(0, length) ?? null;
}

function integerAt<Field extends EventField>(
  term: IntegerTerm<Field> & { op: "integer-at" },
  hit: Hit<Field>,
): bigint | null {
  const { memory, type, stored } = term;
  const address = evaluateInteger(term.address, hit);
  const read = stored ? integerType((stored.bytes * 8) as IntegerType["bits"], false) : type;
  const word = address === null ? null : (hit.integerAt?.(memory, BigInt.asUintN(64, address), read) ?? null);
  if (word === null || !stored) return word;
  const { shift, width } = stored.bitField ?? { shift: 0, width: read.bits };
  const ordered = stored.bigEndian
    ? Buffer.from(BigUint64Array.of(word).buffer).readBigUInt64BE() >> BigInt(64 - read.bits)
    : word;
  return (type.signed ? BigInt.asIntN : BigInt.asUintN)(width, ordered >> BigInt(shift));
}

export function bytesOf<Field extends EventField>(term: StringTerm<Field>, hit: Hit<Field>): Buffer | null {
  switch (term.op) {
    case "text":
      return Buffer.from(term.value);
    case "field":
      return hit.stringField(term.field);
    case "comm":
      return hit.comm();
    case "string-at":
      return stringAt(term, hit);
    case "lookup": {
      const operand = evaluateInteger(term.operand, hit);
      return operand === null ? null : (hit.lookUp?.(term, operand) ?? null);
    }
    case "name":
    case "stack":
      throw new Error(`a ${term.op} has no bytes`);
    case "process":
      return hit.processText?.(term) ?? null;
  }
}

function unary(op: "errno" | "log2" | "not", value: bigint): bigint {
  if (op === "not") return truth(value === 0n);
  if (op === "log2") return value < 0n ? -1n : BigInt(value.toString(2).length - 1);
  const signed = BigInt.asIntN(64, value);
  return signed < 0n && signed >= -MAX_ERRNO ? -signed : 0n;
}

/** The meaning of an expression, which every compiler must agree with. Null if it depends on an unreadable value. */
export function evaluateInteger<Field extends EventField>(term: IntegerTerm<Field>, hit: Hit<Field>): bigint | null {
  switch (term.op) {
    case "constant":
      return term.value;
    case "field":
      return hit.integerField(term.field);
    case "context":
      return hit.context(term.name);
    case "match": {
      const bytes = bytesOf(term.subject, hit);
      return bytes && match(term.glob, bytes);
    }
    case "errno":
    case "log2":
    case "not": {
      const value = evaluateInteger(term.operand, hit);
      return value === null ? null : unary(term.op, value);
    }
    case "integer-at":
      return integerAt(term, hit);
    case "within": {
      const value = evaluateInteger(term.operand, hit);
      return value === null ? null : truth(term.intervals.some(({ first, last }) => first <= value && value <= last));
    }
    case "arithmetic": {
      const left = evaluateInteger(term.left, hit);
      const right = evaluateInteger(term.right, hit);
      const value = left === null || right === null ? null : calculate(term.operator, left, right);
      return value !== null && holds(rangeOfType(term.type), value) ? value : null;
    }
    case "and":
    case "or": {
      const deciding = term.op === "or";
      const left = evaluateInteger(term.left, hit);
      if (left !== null && (left !== 0n) === deciding) return truth(deciding);
      const right = evaluateInteger(term.right, hit);
      if (right !== null && (right !== 0n) === deciding) return truth(deciding);
      return left === null || right === null ? null : truth(!deciding);
    }
    case "bit-and":
    case "compare": {
      const left = evaluateInteger(term.left, hit);
      const right = evaluateInteger(term.right, hit);
      if (left === null || right === null) return null;
      return term.op === "compare" ? truth(comparisons[term.operator](left, right)) : left & right;
    }
  }
}

/** A key's or capture's value, ready for output. */
export function evaluateValue<Field extends EventField>(term: Term<Field>, hit: Hit<Field>): Value {
  if (isInteger(term)) {
    const value = evaluateInteger(term, hit);
    return value === null ? null : integerValue(value, term.type.display);
  }
  if (term.op === "text") return term.value;
  if (term.op === "stack") return hit.stack?.(term.what) ?? null;
  if (term.op === "name") {
    const value = evaluateInteger(term.operand, hit);
    return value === null ? null : term.naming.print(value);
  }
  const bytes = bytesOf(term, hit);
  return bytes && eventText(bytes);
}
