import { isStack } from "../query/stack.ts";
import { cellLines, datumText, printable } from "./escape.ts";
import { isNumber, type Datum, type Heading, type Table } from "./report.ts";
import { numberLength, TextBuffer } from "./text-buffer.ts";

export const BAR_WIDTH = 40;

/** One long value does not widen every row. */
const MAX_PADDED_WIDTH = 80;
const GAP = 2;

export const alignsRight = ({ kind }: Heading): boolean => kind === "count" || kind === "number";

function plainText(datum: Datum, { kind }: Heading): string {
  return kind === "bar" ? "#".repeat(Math.ceil(Number(datum ?? 0) * BAR_WIDTH)) : datumText(datum);
}

/** From the lines of each cell to the cells of each line. An empty line sets a row of several apart from the next. */
export function sideBySide(cells: readonly string[][], setsApart = true): string[][] {
  if (cells.every(({ length }) => length === 1)) return [cells.map(([line = ""]) => line)];
  const depth = Math.max(...cells.map(({ length }) => length));
  return Array.from({ length: depth + Number(setsApart && depth > 1) }, (_, at) =>
    cells.map((lines) => lines[at] ?? ""),
  );
}

/** A number is left as it is until it is written, which is much quicker than making a string of it. */
type Cell = string | bigint | number;

const lengthOf = (cell: Cell): number => (typeof cell === "string" ? cell.length : numberLength(cell));

const isBlank = (cell: Cell | undefined): boolean => typeof cell === "string" && cell.trimEnd() === "";

/** Calls `visit` with the cells of each line of a row. */
function forEachLine(row: Datum[], headings: readonly Heading[], visit: (cells: readonly Cell[]) => void): void {
  if (row.some(isStack)) {
    sideBySide(headings.map((heading, i) => cellLines(row[i], () => plainText(row[i], heading)))).forEach(visit);
    return;
  }
  visit(
    headings.map((heading, i) => {
      const datum = row[i];
      return isNumber(datum) && heading.kind !== "bar" ? datum : plainText(datum, heading);
    }),
  );
}

/** Aligned columns under a line of titles, in two passes over the rows. */
export function* plainColumns(table: Table): Iterable<string> {
  const { headings } = table;
  const titles = headings.map(({ title }) => printable(title).toUpperCase());
  const widths = titles.map(({ length }) => length);
  function widen(cells: readonly Cell[]): void {
    for (let i = 0; i < cells.length; i++)
      widths[i] = Math.max(widths[i] ?? 0, Math.min(lengthOf(cells[i] ?? ""), MAX_PADDED_WIDTH));
  }
  for (const row of table.rows()) forEachLine(row, headings, widen);
  const right = headings.map(alignsRight);
  const out = new TextBuffer();
  function write(cells: readonly Cell[]): void {
    // No line ends in white space.
    let last = cells.length - 1;
    while (last >= 0 && isBlank(cells[last])) last--;
    for (let i = 0; i <= last; i++) {
      const cell = cells[i] ?? "";
      const padding = Math.max(0, (widths[i] ?? 0) - lengthOf(cell));
      if (right[i]) out.spaces(padding);
      if (typeof cell !== "string") out.number(cell);
      else out.text(i === last ? cell.trimEnd() : cell);
      if (i < last) out.spaces(GAP + (right[i] ? 0 : padding));
    }
    out.text("\n");
  }
  write(titles);
  for (const row of table.rows()) {
    forEachLine(row, headings, write);
    if (out.isFull) yield out.take();
  }
  yield out.take();
}
