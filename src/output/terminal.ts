/** Tables for a terminal: in colour, and never wider than it is. A number is never cut. */
import { Chalk, type ChalkInstance } from "chalk";
import BoxTable from "cli-table3";
import { isStack } from "../query/stack.ts";
import { alignsRight, BAR_WIDTH, sideBySide } from "./columns.ts";
import { cellLines, datumText, printable } from "./escape.ts";
import { isNumber, type Datum, type Heading, type Table } from "./report.ts";
import type { Sink } from "./sink.ts";
import { numberLength } from "./text-buffer.ts";
import { cutToWidth, widthOf, wrapToWidth } from "./text-width.ts";

/** cli-table3 takes more than linear time, so longer tables are plain columns. */
const MAX_BOXED_ROWS = 500;
/** Text that is cut any shorter tells too little. */
const MIN_TEXT_WIDTH = 12;
/** Prose and bars keep this much for as long as text can be cut instead. */
const ROOMY_WIDTH = 24;
const GAP = "  ";
const CUT_NOTE = "… marks text that was cut; --json gives it whole";

export const colorsFor = (sink: Sink): ChalkInstance =>
  new Chalk({ level: sink.takesEscapes && !process.env.NO_COLOR ? 1 : 0 });

/** A serial line, or a pseudo-terminal that nobody has sized, reports 0 columns. */
export const terminalWidth = (sink: Sink): number =>
  (sink.fd === 1 ? process.stdout : process.stderr).columns || Number(process.env.COLUMNS) || 80;

export function groupDigits(count: bigint | number): string {
  const text = String(count);
  return text.length <= 3 ? text : text.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

function bar(fraction: number, width: number): string {
  const eighths = Math.ceil(fraction * width * 8);
  return "█".repeat(eighths >> 3) + (" ▏▎▍▌▋▊▉"[eighths & 7] ?? "").trim();
}

function cellText(datum: Datum, { kind }: Heading, barWidth = BAR_WIDTH): string {
  if (kind === "bar") return bar(Number(datum ?? 0), barWidth);
  return kind === "count" && isNumber(datum) ? groupDigits(datum) : datumText(datum);
}

function painted(text: string, datum: Datum, { kind }: Heading, colors: ChalkInstance): string {
  if (kind === "bar") return colors.cyan(text);
  if (datum === null || datum === undefined) return colors.dim(text);
  return kind === "count" && /^-?\d/.test(String(datum)) ? colors.green(text) : text;
}

interface MeasuredColumn {
  heading: Heading;
  title: string;
  /** The width at which nothing is cut. */
  whole: number;
  /** The width of its longest number, address or name. */
  least: number;
  hasLists: boolean;
}

function mustBeWhole(datum: Datum, heading: Heading): boolean {
  if (heading.kind === "bar") return false;
  return alignsRight(heading) || heading.kind === "name" || /^(?:-?\d+|0x[\da-f]+)$/.test(String(datum));
}

function cellWidth(datum: Datum, heading: Heading): number {
  if (!isNumber(datum) || heading.kind === "bar")
    return Math.max(...cellLines(datum, () => cellText(datum, heading)).map(widthOf));
  return heading.kind === "count" ? groupDigits(datum).length : numberLength(datum);
}

function measure(table: Table): MeasuredColumn[] {
  const columns = table.headings.map((heading) => {
    const title = printable(heading.title);
    return { heading, title, whole: widthOf(title), least: 0, hasLists: false };
  });
  for (const row of table.rows()) {
    columns.forEach((column, i) => {
      const { heading } = column;
      const width = cellWidth(row[i], heading);
      column.hasLists ||= isStack(row[i]);
      column.whole = Math.max(column.whole, width);
      if (mustBeWhole(row[i], heading)) column.least = Math.max(column.least, width);
    });
  }
  return columns;
}

const sum = (widths: readonly number[]): number => widths.reduce((total, width) => total + width, 0);

/** Wrapping prose and scaling a bar lose nothing. */
const shrinksFreely = ({ kind }: Heading): boolean => kind === "prose" || kind === "bar";

/** What shrinks freely gives way first, and then the widest text. Undefined if the columns cannot fit in `room`. */
function fittingWidths(columns: readonly MeasuredColumn[], room: number): number[] | undefined {
  const widthsUnder = (freeCap: number, textCap: number): number[] =>
    columns.map(({ heading, whole, least }) =>
      Math.max(least, Math.min(whole, shrinksFreely(heading) ? freeCap : textCap)),
    );
  for (let cap = room; cap >= ROOMY_WIDTH; cap--) {
    if (sum(widthsUnder(cap, Infinity)) <= room) return widthsUnder(cap, Infinity);
  }
  for (let cap = room; cap >= MIN_TEXT_WIDTH; cap--) {
    const widths = widthsUnder(Math.min(cap, ROOMY_WIDTH), cap);
    if (sum(widths) <= room) return widths;
  }
  return undefined;
}

function boxed(table: Table, colors: ChalkInstance): string {
  const { headings } = table;
  const box = new BoxTable({
    head: headings.map(({ title }) => colors.bold(printable(title))),
    colAligns: headings.map((heading) => (alignsRight(heading) ? "right" : "left")),
    style: { head: [], border: [], compact: true },
  });
  for (const row of table.rows()) {
    box.push(headings.map((heading, i) => painted(cellText(row[i], heading), row[i], heading, colors)));
  }
  return `${box.toString()}\n`;
}

/** Columns without a box, each cut or wrapped to its `width`. */
function* unboxed(
  table: Table,
  fitted: (MeasuredColumn & { width: number })[],
  gap: string,
  colors: ChalkInstance,
): Iterable<string> {
  const line = (texts: string[], paint: (text: string, column: number) => string): string => {
    const cells = fitted.map(({ heading, width }, i) => {
      const text = texts[i] ?? "";
      const padding = " ".repeat(Math.max(0, width - widthOf(text)));
      return alignsRight(heading) ? padding + paint(text, i) : paint(text, i) + padding;
    });
    return `${cells.join(gap).trimEnd()}\n`;
  };
  const titles = fitted.map(({ title, width }) => cutToWidth(title.toUpperCase(), width));
  yield line(titles, (title) => colors.bold(title));
  for (const row of table.rows()) {
    const cells = fitted.map(({ heading, width, whole }, i) => {
      const lines = cellLines(row[i], () => cellText(row[i], heading, width < whole ? width : BAR_WIDTH));
      if (width >= whole) return lines;
      return lines.flatMap((text) => (heading.kind === "prose" ? wrapToWidth(text, width) : cutToWidth(text, width)));
    });
    for (const texts of sideBySide(cells, row.some(isStack)))
      yield line(texts, (text, i) =>
        text === "" ? text : painted(text, row[i], table.headings[i] as Heading, colors),
      );
  }
}

/** A paragraph for each row, with a line for each column. */
function* stacked(table: Table, columns: MeasuredColumn[], terminal: number, colors: ChalkInstance): Iterable<string> {
  const titles = columns.map(({ title }) => cutToWidth(title.toUpperCase(), terminal >> 1));
  const indent = Math.max(...titles.map(widthOf)) + GAP.length;
  let separator = "";
  for (const row of table.rows()) {
    yield separator;
    separator = "\n";
    for (const [i, { heading }] of columns.entries()) {
      const title = titles[i] ?? "";
      const texts = cellLines(row[i], () =>
        cellText(row[i], heading, Math.max(1, Math.min(BAR_WIDTH, terminal - indent))),
      );
      const lines = alignsRight(heading) ? texts : texts.flatMap((text) => wrapToWidth(text, terminal - indent));
      const body = lines.map((each) => painted(each, row[i], heading, colors)).join(`\n${" ".repeat(indent)}`);
      yield `${colors.bold(title)}${" ".repeat(indent - widthOf(title))}${body}\n`;
    }
  }
}

/** The table without the column that matters least; undefined if all must stay. */
function narrowed(table: Table): { table: Table; title: string } | undefined {
  const least = Math.min(...table.headings.map(({ priority = Infinity }) => priority));
  const at = table.headings.findIndex(({ priority }) => priority === least);
  const heading = table.headings[at];
  if (!heading) return undefined;
  function* rows(): Iterable<Datum[]> {
    for (const row of table.rows()) yield row.toSpliced(at, 1);
  }
  return { table: { ...table, headings: table.headings.toSpliced(at, 1), rows }, title: heading.title };
}

/** A line for each row, in a box if that fits in `terminal` columns. Undefined if no such form does. */
function inLines(table: Table, terminal: number, colors: ChalkInstance): Iterable<string>[] | undefined {
  const columns = measure(table);
  const boxWidth = sum(columns.map(({ whole }) => whole + 3)) + 1;
  const isPlain = table.rowCount <= MAX_BOXED_ROWS && !columns.some(({ hasLists }) => hasLists);
  if (boxWidth <= terminal && isPlain) return [[boxed(table, colors)]];
  for (const gap of [GAP, " "]) {
    const widths = fittingWidths(columns, terminal - gap.length * (columns.length - 1));
    if (!widths) continue;
    const fitted = columns.map((column, i) => ({ ...column, width: widths[i] ?? 0 }));
    const isCut = fitted.some(({ heading, width, whole }) => width < whole && !shrinksFreely(heading));
    return [unboxed(table, fitted, gap, colors), isCut ? [`${colors.dim(cutToWidth(CUT_NOTE, terminal))}\n`] : []];
  }
  return undefined;
}

/** The first form that fits in `terminal` columns. */
export function* terminalTable(table: Table, terminal: number, colors: ChalkInstance): Iterable<string> {
  const leftOut: string[] = [];
  for (let shown: Table | undefined = table; shown;) {
    const parts = inLines(shown, terminal, colors);
    if (parts) {
      for (const part of parts) yield* part;
      const note = `no room for ${leftOut.join(", ")}; --json has every column`;
      if (leftOut.length > 0) yield `${colors.dim(cutToWidth(note, terminal))}\n`;
      return;
    }
    const next = narrowed(shown);
    if (next) leftOut.push(next.title);
    shown = next?.table;
  }
  yield* stacked(table, measure(table), terminal, colors);
}
