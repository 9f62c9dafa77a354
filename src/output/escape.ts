import { hexEscape } from "../common/text.ts";
import { isStack, stackText } from "../query/stack.ts";
import type { Datum } from "./report.ts";

/** Controls, line separators, bidirectional and zero-width marks. Spelled out, as \p{C} is slow to compile. */
export const UNSAFE_CHARACTERS =
  "\\x00-\\x1f\\x7f-\\x9f\\xad\\u061c\\u200b\\u200e\\u200f\\u2028-\\u202e\\u2060-\\u206f\\ufeff\\ufff9-\\ufffb";

const unsafe = new RegExp(`[${UNSAFE_CHARACTERS}]`, "g");

export const unicodeEscape = (character: string): string =>
  `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** Text that is safe on a terminal. `\x9b` is left to mean a byte that is not UTF-8, so U+009B is `\u009b`. */
export const printable = (text: string): string =>
  text.replace(unsafe, (character) =>
    character < "\x80" ? hexEscape(character.charCodeAt(0)) : unicodeEscape(character),
  );

/** Strings that would vanish in a table, or pass for something else. */
const needsQuotes = /^(?:$|null$|-$|["\s])|\s$/;

/** A value as a table shows it. Distinct values stay distinct. */
export function datumText(datum: Datum): string {
  if (datum === undefined) return "-";
  if (typeof datum === "boolean") return datum ? "yes" : "no";
  if (isStack(datum)) return datum.length === 0 ? "-" : printable(stackText(datum));
  if (typeof datum !== "string") return String(datum);
  const text = printable(datum);
  return needsQuotes.test(text) ? `"${text}"` : text;
}

/** The lines of a table's cell, given its text as one line. */
export const cellLines = (datum: Datum, text: () => string): string[] =>
  isStack(datum) && datum.length > 0 ? datum.map(printable) : [text()];
