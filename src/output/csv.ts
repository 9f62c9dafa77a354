import { flattened } from "../query/value.ts";
import { printable } from "./escape.ts";
import { dataColumns, isNumber, type Datum, type Table } from "./report.ts";
import { TextBuffer } from "./text-buffer.ts";

/** What a spreadsheet would take for a formula, and the apostrophe that guards against that. */
const formulaStart = /^\s*[=+\-@'＝＋－＠]/;

/** null is an empty field, and the empty string is `""`. */
function field(given: Datum): string {
  const datum = flattened(given);
  if (typeof datum !== "string") return String(datum ?? "");
  const text = (formulaStart.test(datum) ? "'" : "") + printable(datum);
  return /^$|[",;]|^\s|\s$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export const csvLine = (data: readonly Datum[]): string => `${data.map(field).join(",")}\n`;

/** The line of titles is a piece by itself. */
export function* csvTable(table: Table): Iterable<string> {
  const columns = dataColumns(table);
  yield csvLine(columns.map((i) => table.headings[i]?.title));
  const out = new TextBuffer();
  for (const row of table.rows(true)) {
    for (let i = 0; i < columns.length; i++) {
      const datum = row[columns[i] as number];
      if (i > 0) out.text(",");
      if (isNumber(datum)) out.number(datum);
      else out.text(field(datum));
    }
    out.text("\n");
    if (out.isFull) yield out.take();
  }
  yield out.take();
}
