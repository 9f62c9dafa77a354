/** How a key or a notifier's record lies in memory: a tag byte for each value, then a column for each. */
import { alignUp } from "../../../abi/layout.ts";
import type { Term } from "../../../query/expression/typed.ts";
import { eventText, MAX_STRING_BYTES } from "../../../common/text.ts";
import { openFlagsNaming } from "../../../query/naming/linux.ts";
import { deviceNaming, groupNaming, symbolNaming, userNaming } from "../../../query/naming/machine.ts";
import type { Naming } from "../../../query/naming/naming.ts";
import { integerValue, type Value } from "../../../query/value.ts";
import type { EventPlan } from "../../../query/plan.ts";
import type { Field } from "../probes/hook.ts";

/** NEGATIVE follows UNSIGNED so that a program can add the sign bit. */
export const Tag = {
  UNSIGNED: 0,
  NEGATIVE: 1,
  ADDRESS: 2,
  ERRNO: 3,
  LABEL: 4,
  TEMPLATE: 5,
  STRING: 6,
  CUT_STRING: 7,
  UNREADABLE: 8,
  TIME: 9,
  OPEN_FLAGS: 10,
  USER: 11,
  GROUP: 12,
  DEVICE: 13,
  SYMBOL: 14,
  STACK: 15,
  CALLER: 16,
} as const;

/** The numbers that get their names when a row is read. The names of all others are labels. */
export const taggedNamings = new Map<number | undefined, Naming>([
  [Tag.OPEN_FLAGS, openFlagsNaming],
  [Tag.USER, userNaming],
  [Tag.GROUP, groupNaming],
  [Tag.DEVICE, deviceNaming],
  [Tag.SYMBOL, symbolNaming],
]);

export const WORD = 8;
export const COMM_WIDTH = 16;
/** Room for an IPv6 address in brackets, and a port. */
const NETWORK_ADDRESS_WIDTH = 56;
export const STRING_WIDTH = MAX_STRING_BYTES + 1;

/** The bytes that a term's value needs, a string's final NUL included. */
export function widthOf(term: Term<Field>): number {
  if (term.type.kind === "integer" || ["text", "name", "stack"].includes(term.op)) return WORD;
  if (term.op === "comm") return COMM_WIDTH;
  if (term.type.format) return NETWORK_ADDRESS_WIDTH;
  const source = term.op === "field" ? term.field.source : undefined;
  if (typeof source === "object" && source.in === "start") return source.size;
  if (typeof source !== "object" || source.in !== "inline-string") return STRING_WIDTH;
  return Math.min(alignUp(source.size + 1, WORD), STRING_WIDTH);
}

/** Each column as wide as the widest value that any event puts there. */
export function columnWidths(plans: readonly { groups: EventPlan<Field>[] }[]): number[] {
  const widths: number[] = [];
  for (const { values } of plans.flatMap(({ groups }) => groups)) {
    values.forEach((term, column) => (widths[column] = Math.max(widths[column] ?? 0, widthOf(term))));
  }
  return widths;
}

/** Texts that are known before any hit, such as event names. Rows hold their numbers, which never change. */
export class Labels {
  private numbers: Map<string, number> | undefined;

  constructor(readonly texts: string[] = []) {}

  numberOf(text: string): number {
    this.numbers ??= new Map(this.texts.map((known, number) => [known, number]));
    let number = this.numbers.get(text);
    if (number === undefined) this.numbers.set(text, (number = this.texts.push(text) - 1));
    return number;
  }
}

/** Names the stacks of which a row holds only an id. */
export interface StackDecoder {
  decode(tag: number, buffer: Buffer, at: number): Value;
}

export class RowLayout {
  readonly columns: { offset: number; width: number }[] = [];
  readonly size: number;

  constructor(
    widths: readonly number[],
    public stacks?: StackDecoder,
  ) {
    let offset = alignUp(Math.max(widths.length, 1), WORD);
    for (const width of widths) {
      this.columns.push({ offset, width });
      offset += width;
    }
    this.size = offset;
  }

  valueAt(buffer: Buffer, row: number, column: number, labelOf: (number: number) => string): Value {
    const tag = buffer[row + column];
    const at = row + (this.columns[column]?.offset ?? 0);
    if (tag === Tag.STACK || tag === Tag.CALLER) return this.stacks?.decode(tag, buffer, at) ?? null;
    return decodeValue(buffer, tag, at, labelOf);
  }

  decode(buffer: Buffer, row: number, labelOf: (number: number) => string): Value[] {
    return this.columns.map((_, column) => this.valueAt(buffer, row, column, labelOf));
  }
}

const BACKSLASH = 0x5c;

/** Most strings are plain ASCII, which needs no escaping and is several times as quick to decode. */
function decodeString(buffer: Buffer, at: number, isCut: boolean): string {
  let end = at;
  for (let byte = buffer[end] ?? 0; byte > 0 && byte < 0x80 && byte !== BACKSLASH; byte = buffer[end] ?? 0) end++;
  if (buffer[end] === 0 && !isCut) return buffer.toString("latin1", at, end);
  return eventText(buffer.subarray(at, buffer.indexOf(0, at)), isCut);
}

function decodeValue(buffer: Buffer, tag: number | undefined, at: number, labelOf: (number: number) => string): Value {
  switch (tag) {
    case Tag.UNSIGNED:
      // readBigUInt64LE makes three bigints on the way to one, so small values avoid it.
      return buffer.readUInt32LE(at + 4) === 0 ? BigInt(buffer.readUInt32LE(at)) : buffer.readBigUInt64LE(at);
    case Tag.NEGATIVE:
      return buffer.readBigInt64LE(at);
    case Tag.ADDRESS:
      return integerValue(buffer.readBigUInt64LE(at), "address");
    case Tag.ERRNO:
      return integerValue(buffer.readBigUInt64LE(at), "errno");
    case Tag.TIME:
      return integerValue(buffer.readBigUInt64LE(at), "time");
    case Tag.LABEL:
    case Tag.TEMPLATE:
      return labelOf(buffer.readUInt32LE(at));
    case Tag.STRING:
    case Tag.CUT_STRING:
      return decodeString(buffer, at, tag === Tag.CUT_STRING);
    default:
      return taggedNamings.get(tag)?.print(buffer.readBigUInt64LE(at)) ?? null;
  }
}
