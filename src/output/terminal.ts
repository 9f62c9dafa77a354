import { Chalk, type ChalkInstance } from "chalk";
import BoxTable from "cli-table3";
import { alignsRight, BAR_WIDTH, plainColumns } from "./columns.ts";
import { datumText, printable } from "./escape.ts";
import type { Datum, Heading, Table } from "./report.ts";
import type { Sink } from "./sink.ts";

/** cli-table3 takes more than linear time, so longer tables are plain columns. */
const MAX_BOXED_ROWS = 500;

export const colorsFor = (sink: Sink): ChalkInstance => new Chalk({ level: sink.wantsColor ? 1 : 0 });

export const groupDigits = (count: bigint | number): string =>
  String(count).replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

function bar(fraction: number): string {
  const eighths = Math.ceil(fraction * BAR_WIDTH * 8);
  return "█".repeat(eighths >> 3) + (" ▏▎▍▌▋▊▉"[eighths & 7] ?? "").trim();
}

function cellText(datum: Datum, { kind }: Heading, colors: ChalkInstance): string {
  if (kind === "bar") return colors.cyan(bar(Number(datum ?? 0)));
  if (datum === null || datum === undefined) return colors.dim(datumText(datum));
  const isNumber = typeof datum === "bigint" || typeof datum === "number";
  return kind === "count" && isNumber ? colors.green(groupDigits(datum)) : datumText(datum);
}

function terminalWidth(sink: Sink): number {
  return (sink.fd === 1 ? process.stdout : process.stderr).columns || Infinity;
}

export function terminalTable(table: Table, sink: Sink): Iterable<string> {
  if (table.rowCount > MAX_BOXED_ROWS) return plainColumns(table);
  const colors = colorsFor(sink);
  const box = new BoxTable({
    head: table.headings.map(({ title }) => colors.bold(printable(title))),
    colAligns: table.headings.map((heading) => (alignsRight(heading) ? "right" : "left")),
    style: { head: [], border: [], compact: true },
  });
  for (const row of table.rows()) box.push(table.headings.map((heading, i) => cellText(row[i], heading, colors)));
  const text = box.toString();
  // A box that wraps is harder to read than columns that do.
  return text.indexOf("\n") > terminalWidth(sink) ? plainColumns(table) : [`${text}\n`];
}
