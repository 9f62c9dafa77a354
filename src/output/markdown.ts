import { alignsRight } from "./columns.ts";
import { datumText, printable } from "./escape.ts";
import type { Datum, Table } from "./report.ts";

/** An underscore inside a word, and a colon that starts no link, need no escape. */
const markup = /[\\`*[\]<>|&~$#!@]|(?<![a-z\d])_|_(?![a-z\d])|:(?=\/\/|[\w+-]+:)|(?<=www)\./gi;

/** Addresses, mentions and references are found after escapes are undone, so only a comment breaks them up. */
const reference = /\\@(?=[a-z\d])|\\#(?=\d)/gi;

/** Text that stays text: no markup, link, mention or emoji. */
export const markdownText = (text: string): string =>
  printable(text).replace(markup, "\\$&").replace(reference, "$&<!-- -->");

export const markdownLine = (cells: string[]): string => `| ${cells.join(" | ")} |\n`;
const cell = (datum: Datum): string => markdownText(datumText(datum));

export function* markdownTable(table: Table): Iterable<string> {
  const isData = (_: unknown, i: number): boolean => table.headings[i]?.kind !== "bar";
  const headings = table.headings.filter(isData);
  yield markdownLine(headings.map(({ title }) => markdownText(title)));
  yield markdownLine(headings.map((heading) => (alignsRight(heading) ? "---:" : "---")));
  for (const row of table.rows()) yield markdownLine(row.filter(isData).map(cell));
}
