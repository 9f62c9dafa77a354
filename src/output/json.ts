import { UNSAFE_CHARACTERS, unicodeEscape } from "./escape.ts";

export const SCHEMA_VERSION = 1;

/** Text that is JSON already. */
export class RawJson {
  constructor(readonly text: string) {}
}

const plainAscii = /^[ !#-[\]-~]*$/;
const unsafe = new RegExp(`[${UNSAFE_CHARACTERS}]`, "g");

export const jsonString = (text: string): string =>
  plainAscii.test(text) ? `"${text}"` : JSON.stringify(text).replace(unsafe, unicodeEscape);

const isList = (value: unknown): value is Iterable<unknown> =>
  typeof value === "object" && value !== null && Symbol.iterator in value;

/** Like JSON.stringify, but a bigint keeps all its digits and nothing in a string can steer a terminal. */
export function jsonText(value: unknown): string {
  if (typeof value === "bigint") return unsafeIntegerText(value) ?? `${Number(value)}`;
  if (typeof value === "string") return jsonString(value);
  if (typeof value !== "object" || value === null) return JSON.stringify(value ?? null);
  if (value instanceof RawJson) return value.text;
  if (isList(value)) return `[${Array.from(value, jsonText).join(",")}]`;
  let members = "";
  for (const [name, member] of Object.entries(value)) {
    if (member !== undefined) members += `${members && ","}${jsonString(name)}:${jsonText(member)}`;
  }
  return `{${members}}`;
}

/** For `value_text`: the digits of a count that a JSON reader might round, else undefined. */
export const unsafeIntegerText = (value: bigint): string | undefined =>
  Number.isSafeInteger(Number(value)) ? undefined : value.toString();

/** One answer on one line, in pieces: its lists are never held as text all at once. */
export function* jsonDocument(document: object): Iterable<string> {
  yield `{"schema":${SCHEMA_VERSION}`;
  for (const [name, member] of Object.entries(document)) {
    if (member === undefined || name === "schema") continue;
    yield `,${jsonString(name)}:`;
    if (!isList(member)) {
      yield jsonText(member);
      continue;
    }
    let separator = "[";
    for (const item of member) {
      yield separator + jsonText(item);
      separator = ",";
    }
    yield separator === "[" ? "[]" : "]";
  }
  yield "}\n";
}
