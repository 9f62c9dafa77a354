import type { Key } from "../counting/counter.ts";
import type { Stack } from "../query/stack.ts";
import type { Value } from "../query/value.ts";
import { UNSAFE_CHARACTERS, unicodeEscape } from "./escape.ts";
import type { Signed } from "./json-members.ts";

const SCHEMA_VERSION = 1;

/** Text that is JSON already. In the type of a result, `T | RawJson` is a `T` that may have been encoded early. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** Named by their expressions. Null could not be read. */
export type ValuesJson = Record<string, Signed | string | Stack | null> | RawJson;
/** The same with every integer as text, only if one is beyond 2^53. */
export type ValuesText = Record<string, string | Stack | null> | RawJson;
export type KeyJson = { key: ValuesJson; key_text?: ValuesText };

const plainAscii = /^[ !#-[\]-~]*$/;
const unsafe = new RegExp(`[${UNSAFE_CHARACTERS}]`, "g");

export const jsonString = (text: string): string =>
  plainAscii.test(text) ? `"${text}"` : JSON.stringify(text).replace(unsafe, unicodeEscape);

const isList = (value: unknown): value is Iterable<unknown> =>
  typeof value === "object" && value !== null && Symbol.iterator in value;

/** Whether a JSON reader that uses doubles, as jq and JavaScript do, might round `value`. */
export const isUnsafeInteger = (value: unknown): value is bigint =>
  typeof value === "bigint" && (value > 9_007_199_254_740_991n || value < -9_007_199_254_740_991n);

/** An object's members. An integer that a reader might round is followed by a twin, `NAME_text`, that is a string. */
function* membersOf(object: object): Iterable<[string, unknown]> {
  for (const [name, member] of Object.entries(object)) {
    if (member !== undefined) yield [name, member];
    if (isUnsafeInteger(member)) yield [`${name}_text`, String(member)];
  }
}

/** Like JSON.stringify, but a bigint keeps all its digits and nothing in a string can steer a terminal. */
export function jsonText(value: unknown): string {
  if (typeof value === "bigint") return `${isUnsafeInteger(value) ? value : Number(value)}`;
  if (typeof value === "string") return jsonString(value);
  if (typeof value !== "object" || value === null) return JSON.stringify(value ?? null);
  if (value instanceof RawJson) return value.text;
  if (isList(value)) return `[${Array.from(value, jsonText).join(",")}]`;
  return plainObject(membersOf(value)).text;
}

/** An object of just these members, with no twins among them. */
export function plainObject(members: Iterable<[string, unknown]>): RawJson {
  let text = "";
  for (const [name, member] of members) text += `${text && ","}${jsonString(name)}:${jsonText(member)}`;
  return new RawJson(`{${text}}`);
}

/** The twin of a key or of a record's captures, in which every integer is a string. */
export const textTwin = (values: [string, Value][]): RawJson =>
  plainObject(values.map(([name, value]) => [name, typeof value === "bigint" ? String(value) : value]));

/** `key`, and `key_text` if a reader might round one of its values. The user names its members, so none is added. */
export function keyMembers(key: Key): KeyJson {
  const values = Object.entries(key);
  const needsTwin = values.some(([, value]) => isUnsafeInteger(value));
  return { key: plainObject(values), key_text: needsTwin ? textTwin(values) : undefined };
}

/** A list that is not an array makes its items as they are asked for, and may have millions. */
const holdsLazyList = (value: unknown): value is object =>
  typeof value === "object" &&
  value !== null &&
  !(value instanceof RawJson) &&
  !isList(value) &&
  Object.values(value).some((member) => isList(member) && !Array.isArray(member));

/** `opening` is the text up to the first of these members. */
function* objectPieces(object: object, opening: string, closing: string): Iterable<string> {
  let comma = opening === "{" ? "" : ",";
  yield opening;
  for (const [name, member] of membersOf(object)) {
    yield `${comma}${jsonString(name)}:`;
    comma = ",";
    if (!isList(member)) {
      yield jsonText(member);
      continue;
    }
    let separator = "[";
    for (const item of member) {
      if (holdsLazyList(item)) {
        yield separator;
        yield* objectPieces(item, "{", "}");
      } else {
        yield separator + jsonText(item);
      }
      separator = ",";
    }
    yield separator === "[" ? "[]" : "]";
  }
  yield closing;
}

/** One answer on one line, in pieces: its lists are never held as text all at once. */
export const jsonDocument = (document: object): Iterable<string> =>
  objectPieces(document, `{"schema":${SCHEMA_VERSION}`, "}\n");
