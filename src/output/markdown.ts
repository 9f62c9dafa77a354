import { alignsRight } from "./columns.ts";
import { datumText, printable } from "./escape.ts";
import { dataColumns, isNumber, type Table } from "./report.ts";
import { TextBuffer } from "./text-buffer.ts";

/** An underscore inside a word, and a colon that starts no link, need no escape. */
const markup = /[\\`*[\]<>|&~$#!@]|(?<![a-z\d])_|_(?![a-z\d])|:(?=\/\/|[\w+-]+:)|(?<=www)\./gi;

/** Addresses, mentions and references are found after escapes are undone, so only a comment breaks them up. */
const reference = /\\@(?=[a-z\d])|\\#(?=\d)/gi;

/** Text that stays text: no markup, link, mention or emoji. */
export const markdownText = (text: string): string =>
  printable(text).replace(markup, "\\$&").replace(reference, "$&<!-- -->");

export const markdownLine = (cells: string[]): string => `| ${cells.join(" | ")} |\n`;

export function* markdownTable(table: Table): Iterable<string> {
  const columns = dataColumns(table);
  const headings = table.headings.filter((_, i) => columns.includes(i));
  yield markdownLine(headings.map(({ title }) => markdownText(title)));
  yield markdownLine(headings.map((heading) => (alignsRight(heading) ? "---:" : "---")));
  const out = new TextBuffer();
  for (const row of table.rows()) {
    for (let i = 0; i < columns.length; i++) {
      const datum = row[columns[i] as number];
      out.text(i === 0 ? "| " : " | ");
      if (isNumber(datum)) out.number(datum);
      else out.text(markdownText(datumText(datum)));
    }
    out.text(" |\n");
    if (out.isFull) yield out.take();
  }
  yield out.take();
}
