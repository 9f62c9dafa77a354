import { caveatCodes, type Caveat } from "../counting/caveats.ts";
import { lineBreak } from "../common/open-line.ts";
import { plainColumns } from "./columns.ts";
import { printable } from "./escape.ts";
import { jsonDocument } from "./json.ts";
import { notice } from "./messages.ts";
import type { Format, Report, Table } from "./report.ts";
import { stderr, stdout, type Sink } from "./sink.ts";

export const caveatLine = ({ code, message }: Caveat): string =>
  `${caveatCodes[code].inexact ? "inexact" : "note"}: ${message} [${code}]`;

/** For a report on several objects, where each caveat has to name its own. */
export const caveatsAbout = (name: string, caveats: readonly Caveat[]): Caveat[] =>
  caveats.map(({ code, message }) => ({ code, message: `${name}: ${message}` }));

const remarksOf = (report: Report<object>): string[] => [
  ...(report.notes ?? []),
  ...(report.caveats ?? []).map(caveatLine),
];

function* separated(tables: Table[], render: (table: Table) => Iterable<string>): Iterable<string> {
  for (const [i, table] of tables.entries()) {
    if (i > 0) yield "\n";
    yield* render(table);
  }
}

async function printTables(report: Report<object>, sink: Sink): Promise<void> {
  const tables = report.tables?.() ?? [];
  if (tables.length > 0 && sink.isTerminal) {
    const { colorsFor, terminalTable, terminalWidth } = await import("./terminal.ts");
    const { wrapToWidth } = await import("./text-width.ts");
    const [colors, width] = [colorsFor(sink), terminalWidth(sink)];
    const filled = tables.filter(({ rowCount }) => rowCount > 0);
    await sink.send(separated(filled, (table) => terminalTable(table, width, colors)));
    const paragraph = (text: string): string => wrapToWidth(printable(text), width).join("\n");
    await sink.send((report.notes ?? []).map((note) => `${paragraph(note)}\n`));
    await sink.send((report.caveats ?? []).map((caveat) => `${colors.yellow(paragraph(caveatLine(caveat)))}\n`));
    return;
  }
  await sink.send(separated(tables, plainColumns));
  // A pipe gets rows alone; a report file must stand by itself.
  if (sink === stdout || sink === stderr) remarksOf(report).forEach(notice);
  else await sink.send(remarksOf(report).map((remark) => `# ${printable(remark)}\n`));
}

/** Returns once all of the report is written. */
export async function printReport(report: Report<object>, format: Format, sink: Sink): Promise<void> {
  if (sink.isTerminal) sink.write(lineBreak());
  const own = report.formats?.[format];
  if (own ?? report.bytes) {
    await (own ? sink.send(own()) : sink.write(report.bytes as Buffer));
    report.caveats?.map(caveatLine).forEach(notice);
  } else if (format === "json") {
    await sink.send(jsonDocument(report.json()));
  } else if (format === "markdown") {
    const { markdownTable, markdownText } = await import("./markdown.ts");
    await sink.send(separated(report.tables?.() ?? [], markdownTable));
    await sink.send(remarksOf(report).map((remark) => `\n${markdownText(remark)}\n`));
  } else if (format === "csv") {
    const { csvTable } = await import("./csv.ts");
    await sink.send(separated(report.tables?.() ?? [], csvTable));
    remarksOf(report).forEach(notice);
  } else if (format === "table") {
    await printTables(report, sink);
  } else {
    throw new Error(`this report has no ${format} form`);
  }
}
