import { isStack } from "../query/stack.ts";
import { cellLines, datumText, printable } from "./escape.ts";
import type { Datum, Heading, Table } from "./report.ts";

export const BAR_WIDTH = 40;

/** One long value does not widen every row. */
const MAX_PADDED_WIDTH = 80;

export const alignsRight = ({ kind }: Heading): boolean => kind === "count" || kind === "number";

function plainText(datum: Datum, { kind }: Heading): string {
  return kind === "bar" ? "#".repeat(Math.ceil(Number(datum ?? 0) * BAR_WIDTH)) : datumText(datum);
}

/** From the lines of each cell to the cells of each line. An empty line sets a row of several apart from the next. */
export function sideBySide(cells: readonly string[][], setsApart = true): string[][] {
  const depth = Math.max(...cells.map(({ length }) => length));
  return Array.from({ length: depth + Number(setsApart && depth > 1) }, (_, at) =>
    cells.map((lines) => lines[at] ?? ""),
  );
}

/** Aligned columns under a line of titles, in two passes over the rows. */
export function* plainColumns(table: Table): Iterable<string> {
  const { headings } = table;
  const titles = headings.map(({ title }) => printable(title).toUpperCase());
  const widths = titles.map(({ length }) => length);
  const linesOf = (row: Datum[]): string[][] =>
    row.some(isStack)
      ? sideBySide(headings.map((heading, i) => cellLines(row[i], () => plainText(row[i], heading))))
      : [headings.map((heading, i) => plainText(row[i], heading))];
  for (const row of table.rows()) {
    for (const cells of linesOf(row))
      cells.forEach(({ length }, i) => (widths[i] = Math.max(widths[i] ?? 0, Math.min(length, MAX_PADDED_WIDTH))));
  }
  const right = headings.map(alignsRight);
  const pad = (cell: string, i: number): string => cell[right[i] ? "padStart" : "padEnd"](widths[i] ?? 0);
  const line = (cells: string[]): string => `${cells.map(pad).join("  ").trimEnd()}\n`;
  yield line(titles);
  for (const row of table.rows()) yield* linesOf(row).map(line);
}
