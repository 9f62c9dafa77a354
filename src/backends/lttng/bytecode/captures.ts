/** The tracers capture plain fields and contexts as MessagePack; expressions over them are worked out here. */
import type * as MessagePack from "@msgpack/msgpack";
import { untilNul } from "../../../abi/layout.ts";
import { assembleCapture, type Bytecode } from "../../../abi/lttng/bytecode.ts";
import { integerType, type EventField, type FieldType } from "../../../query/event.ts";
import { evaluateValue, type Hit } from "../../../query/expression/evaluate.ts";
import { subterms, type Term } from "../../../query/expression/typed.ts";
import { evaluateOwn } from "../../../sys/own-files.ts";
import type { Value } from "../../../query/value.ts";
import { sourceOf, type Source, type FieldResolver } from "./field-resolver.ts";

/** Null is a field that is missing, did not fit, or is neither an integer nor a string. */
export type Captured = bigint | Buffer | null;

let decoder: MessagePack.Decoder | undefined;

/** Loaded at the first record, since a command that only counts has no use for it. */
function newDecoder(): MessagePack.Decoder {
  const { Decoder } = evaluateOwn("messagePack") as typeof MessagePack;
  return new Decoder({ rawStrings: true, useBigInt64: true });
}

function captured(element: unknown): Captured {
  if (typeof element === "bigint") return element;
  if (typeof element === "number") return Number.isInteger(element) ? BigInt(element) : null;
  // A string from user memory comes with its final NUL.
  if (element instanceof Uint8Array) return untilNul(Buffer.from(element.buffer, element.byteOffset, element.length));
  const isEnum = typeof element === "object" && element !== null && "value" in element;
  return isEnum ? captured(element.value) : null;
}

/** The values in a notification's capture buffer. Strings share its memory. */
export function decodeCaptures(payload: Uint8Array): Captured[] {
  if (payload.length === 0) return [];
  decoder ??= newDecoder();
  const elements = decoder.decode(payload);
  return Array.isArray(elements) ? elements.map(captured) : [];
}

export interface CapturePlan {
  /** To attach in this order, with rising `seqnum`. */
  programs: Bytecode[];
  /** A value for each term, from one notification's capture buffer. */
  decode(payload: Uint8Array): Value[];
}

const sourceKey = ({ root, name }: Source): string => `${root}.${name}`;

export function planCaptures<Field extends EventField>(
  terms: readonly Term<Field>[],
  resolver: FieldResolver<Field>,
): CapturePlan {
  const sources = terms.flatMap(subterms).flatMap((term) => sourceOf(term, resolver) ?? []);
  const distinct = new Map(sources.map((source) => [sourceKey(source), source]));
  const positions = new Map([...distinct.keys()].map((key, position) => [key, position]));
  let values: Captured[] = [];

  const valueOf = (source: Source): Captured => values[positions.get(sourceKey(source)) ?? -1] ?? null;

  function integerOf(source: Source, type: FieldType): bigint | null {
    const value = valueOf(source);
    if (typeof value !== "bigint" || type.kind !== "integer") return null;
    return (type.signed ? BigInt.asIntN : BigInt.asUintN)(type.bits, value + (source.bias ?? 0n));
  }

  function stringOf(source: Source): Buffer | null {
    const value = valueOf(source);
    return Buffer.isBuffer(value) && !(source.mayFault && value.length === 0) ? value : null;
  }

  const hit: Hit<Field> = {
    integerField: (field) => integerOf(resolver.field(field), field.type),
    stringField: (field) => stringOf(resolver.field(field)),
    context: (name) => integerOf(resolver.context(name), integerType(64, true)),
    comm: () => stringOf(resolver.context("comm")),
    stringAt: () => null,
  };
  return {
    programs: [...distinct.values()].map(assembleCapture),
    decode(payload) {
      values = decodeCaptures(payload);
      return terms.map((term) => evaluateValue(term, hit));
    },
  };
}
