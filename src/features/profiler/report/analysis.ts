import { basename } from "node:path";
import type { Analysis, ProfileRow } from "../analysis/analysis.ts";
import { plural } from "../../../common/text.ts";
import { printable } from "../../../output/escape.ts";
import { type Column, type Report, memberColumns, table } from "../../../output/report.ts";
import { type Real, type Hexadecimal, type Exactness, exactnessJson } from "../../../output/json-members.ts";
import { registry } from "../../../backends/registry.ts";
import { withPlace } from "../../../query/stack.ts";

export type ShareJson = { symbol: string; samples: number; percentage: Real; kernel: boolean };
type CodeJson = { function: string | null; address: Hexadecimal } & Pick<ProfileRow, "object"> & {
    source?: ProfileRow["place"];
  };
type RowJson = ShareJson & CodeJson & Pick<ProfileRow, "pid" | "lwp" | "cpu"> & { event_samples: number[] };

export interface AnalysisHeadJson extends Exactness, Pick<Analysis, "backend" | "samples"> {
  file: string;
  record_size: number | null;
  events: string[];
  /** The flags that chose some of the samples, if any did. */
  selection?: string;
}

export interface AnalysisJson extends AnalysisHeadJson {
  rows: Iterable<RowJson>;
}

export function analysisHead({ path, backend, recordSize, samples, eventNames, caveats }: Analysis): AnalysisHeadJson {
  return { backend, ...exactnessJson(caveats), file: path, record_size: recordSize, events: eventNames, samples };
}

export const samplesNote = ({ samples, eventNames, path }: Analysis): string =>
  `${plural(samples, "sample")} of ${eventNames.join(", ") || "unnamed events"} in ${path}`;

const shareOf = (row: ProfileRow, { samples }: Analysis): number => (100 * row.samples) / samples;
const hexAddress = ({ address }: ProfileRow): string => address.toString(16).padStart(16, "0");

function symbolOf(row: ProfileRow): string {
  const { name = `<${hexAddress(row)}>`, offset, place } = row;
  const symbol = offset === 0 ? name : `${name}+0x${offset.toString(16)}`;
  return place ? withPlace(symbol, place) : symbol;
}

/** As tprof(8) prints it: worked out in single precision, and with a tie going to the even digit. */
export function percentageText(samples: number, total: number): string {
  const millionths = Math.fround(Math.fround(samples / total) * 100) * 1e6;
  const rounded = millionths % 1 === 0.5 ? 2 * Math.round(millionths / 2) : Math.round(millionths);
  return `${(rounded / 1e6).toFixed(6)}%`;
}

const eventHeading = (counter: number): string => `event#${String(counter).padStart(2, "0")}`;
const countersOf = ({ counters }: Analysis): number[] => Array.from({ length: counters }, (_, counter) => counter);

/** tprof(8)'s report, column for column, and the names of the events where they are known. */
function* classicTable(analysis: Analysis, limit: number, emphasise: (text: string) => string): Iterable<string> {
  yield `File: ${printable(analysis.path)}\nNumber of samples: ${analysis.samples}\n`;
  for (const [counter, name] of analysis.eventNames.entries()) yield `${eventHeading(counter)}: ${printable(name)}\n`;
  const events = countersOf(analysis).map(eventHeading);
  const idWidth = Object.entries(registry).find(([name]) => name === analysis.backend)?.[1].pidDigits ?? 6;
  const titles = ["percentage", "nsamples", ...events, "pid", "lwp", "cpu", "k", "address", "symbol"];
  const widths = [12, 8, ...events.map(() => 8), idWidth, idWidth, 4, 1, 16, 6];
  yield `\n${emphasise(titles.map((title, i) => title.padEnd(widths[i] ?? 0)).join(" "))}\n`;
  yield `${widths.map((width) => "-".repeat(width)).join(" ")}\n`;
  for (const row of analysis.rows(limit)) {
    const { samples, samplesByEvent, pid, lwp, cpu, kernel } = row;
    const share = percentageText(samples, analysis.samples);
    const cells = [share, samples, ...samplesByEvent, pid, lwp, cpu, Number(kernel)];
    const numbers = cells.map((cell, i) => String(cell).padStart(widths[i] ?? 0)).join(" ");
    yield `${numbers} ${hexAddress(row)} ${printable(symbolOf(row))}\n`;
  }
}

function* jsonRows(analysis: Analysis, limit: number): Iterable<RowJson> {
  for (const row of analysis.rows(limit)) {
    yield {
      symbol: symbolOf(row),
      samples: row.samples,
      percentage: shareOf(row, analysis),
      function: row.name ?? null,
      object: row.object,
      source: row.place,
      address: `0x${row.address.toString(16)}`,
      pid: row.pid,
      lwp: row.lwp,
      cpu: row.cpu,
      kernel: row.kernel,
      event_samples: row.samplesByEvent,
    };
  }
}

const eventColumns = (analysis: Analysis): Column<ProfileRow>[] =>
  countersOf(analysis).map((counter) => ({
    title: analysis.eventNames[counter] ?? eventHeading(counter),
    kind: "count",
    value: (row) => row.samplesByEvent[counter],
  }));

const placeColumns = memberColumns({ pid: "number", lwp: "number", cpu: "number" });

function columnsOf(analysis: Analysis): Column<ProfileRow>[] {
  return [
    { title: "percentage", kind: "number", value: (row) => Number(shareOf(row, analysis).toFixed(6)) },
    { title: "samples", kind: "count", value: (row) => row.samples },
    ...eventColumns(analysis),
    ...placeColumns,
    { title: "kernel", value: (row) => row.kernel },
    { title: "address", value: (row) => `0x${row.address.toString(16)}` },
    { title: "symbol", value: symbolOf },
    { title: "object", value: (row) => row.object },
  ];
}

/** For a terminal that tprof(8)'s report is too wide for, or for --functions. It leaves out what the symbol or the samples say already. */
function narrowColumnsOf(analysis: Analysis, byFunction: boolean): Column<ProfileRow>[] {
  const inKernel: Column<ProfileRow> = { title: "k", kind: "number", value: (row) => Number(row.kernel) };
  const byEvent = analysis.counters > 1 ? eventColumns(analysis) : [];
  return [
    { title: "share", kind: "number", value: (row) => `${shareOf(row, analysis).toFixed(2)}%` },
    { title: "samples", kind: "count", value: (row) => row.samples },
    ...byEvent,
    ...(byFunction ? [] : [...placeColumns, inKernel]),
    { title: "symbol", value: symbolOf },
    ...(byFunction ? [{ title: "object", value: (row: ProfileRow) => basename(row.object) }] : []),
  ];
}

function fitsIn(lines: Iterable<string>, width: number): boolean {
  for (const text of lines) if (text.split("\n").some(({ length }) => length > width)) return false;
  return true;
}

/** `terminal` is given if the table goes to a terminal. */
export function analysisReport(
  analysis: Analysis,
  limit: number,
  emphasise: (text: string) => string,
  terminal?: { width: number; byFunction: boolean },
): Report<AnalysisJson> {
  const isClassic =
    !terminal || (!terminal.byFunction && fitsIn(classicTable(analysis, limit, String), terminal.width));
  const rows = { length: Math.min(limit, analysis.rowCount), [Symbol.iterator]: () => analysis.rows(limit) };
  const columns = isClassic ? columnsOf(analysis) : narrowColumnsOf(analysis, terminal.byFunction);
  return {
    notes: isClassic ? [] : [samplesNote(analysis)],
    json: () => ({ ...analysisHead(analysis), rows: jsonRows(analysis, limit) }),
    tables: () => [table(rows, columns)],
    caveats: analysis.caveats,
    formats: isClassic ? { table: () => classicTable(analysis, limit, emphasise) } : {},
  };
}
