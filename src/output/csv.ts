import { flattened } from "../query/value.ts";
import { printable } from "./escape.ts";
import type { Datum, Table } from "./report.ts";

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

export function* csvTable(table: Table): Iterable<string> {
  const isData = (_: unknown, i: number): boolean => table.headings[i]?.kind !== "bar";
  yield csvLine(table.headings.filter(isData).map(({ title }) => title));
  for (const row of table.rows(true)) yield csvLine(row.filter(isData));
}
