/** The report of `run`, `counter read` and `counter aggregate`. */
import { GLOBAL_CPU, statsOf, type Dimension, type Key, type Row, type Rows, type Cell } from "../counting/counter.ts";
import type { CountResult } from "../counting/result.ts";
import { statisticsOf } from "../counting/statistics.ts";
import { plural } from "../common/text.ts";
import { isUnsafeInteger, jsonString, jsonText, keyMembers, RawJson, type KeyJson } from "./json.ts";
import { table, type Column, type Datum, type Report, type Table } from "./report.ts";
import type { Signed, Exactness } from "./json-members.ts";
import type { BackendName } from "../counting/backend.ts";
import { statisticColumns, type StatisticsJson } from "./statistics.ts";
import { TextBuffer } from "./text-buffer.ts";
import { unitText } from "./units.ts";
import type { Unit } from "../counting/units.ts";
import { keyText } from "../counting/selection.ts";

export interface CellJson extends Omit<Cell, "value" | "stats"> {
  /** -1 is the global value. @minimum -1 */
  cpu?: number;
  value: Signed;
  stats?: StatisticsJson;
}

export type PlaceJson = KeyJson | { index: number[] };

/** What was counted, in the words of the flags. The filters and starts of a counter's rules are joined by "; ". */
export type CountedJson = Partial<Record<"filter" | "sum" | "stats" | "since", string>> & {
  probes: string[];
  by: string[];
  lines?: boolean;
  match?: string[];
};

export interface CountsJson<Members = CellJson> extends Exactness {
  backend: BackendName;
  /** An interval does not give it, nor does the first release. */
  counted?: CountedJson;
  /** The flags that chose some of a counter's cells, if any did. */
  selection?: string;
  /** The sum of the selected rows, before any --limit. */
  total: Signed;
  /** Hits that found no cell. */
  dropped: bigint;
  /** Hits that needed a value that could not be read. */
  unreadable: bigint;
  /** Hits that needed a start, such as their call's entry, and had none. The first release does not give it. */
  unpaired?: bigint;
  rows: Iterable<(PlaceJson & Members) | RawJson>;
}

/** A key's values or an index's parts, joined by commas. */
export const placeText = ({ key, index = [] }: Row): string => (key ? keyText(key) : index.join(","));

export const cpuLabel = (cpu: number | undefined): Datum => (cpu === GLOBAL_CPU ? "global" : cpu);

/** A row with whatever members it has. */
export function rowJson<Wide extends Row>(
  row: Wide,
): PlaceJson & Omit<Wide, "key" | "index" | "stats"> & Pick<CellJson, "stats"> {
  const { key, index = [], stats, ...members } = row;
  return { ...(key ? keyMembers(key) : { index }), ...members, stats: stats && statisticsOf(stats) };
}

/** Whether it has statistics, an integer with a twin, or a flag. */
function isUnusual({ key, value, stats, overflow, underflow }: Row): boolean {
  for (const name in key) if (isUnsafeInteger(key[name])) return true;
  return stats !== undefined || overflow || underflow || isUnsafeInteger(value);
}

/** The usual row is written by hand, as there may be millions. An item of this list is many rows, with their commas. */
function* jsonRows(rows: Rows): CountsJson["rows"] {
  const out = new TextBuffer();
  const labels: { name: string; text: string }[] = [];
  const [valueLabel, noFlags] = [Buffer.from(',"value":'), Buffer.from(',"overflow":false,"underflow":false}')];
  function writeKey(key: Key): void {
    let part = 0;
    for (const name in key) {
      if (labels[part]?.name !== name)
        labels[part] = { name, text: `${part === 0 ? '{"key":{' : ","}${jsonString(name)}:` };
      out.text(labels[part++]?.text ?? "");
      const value = key[name];
      if (typeof value === "bigint") out.number(value);
      else out.text(jsonText(value));
    }
    out.text(part === 0 ? '{"key":{}' : "}");
  }
  function writeIndex(index: readonly number[]): void {
    for (let i = 0; i < index.length; i++) {
      out.text(i === 0 ? '{"index":[' : ",");
      out.number(index[i] ?? 0);
    }
    out.text("]");
  }
  function writeRow(row: Row): void {
    const { key, index, cpu, value } = row;
    if (!out.isEmpty) out.text(",");
    if (isUnusual(row)) {
      const { overflow, underflow, stats } = row;
      return out.text(jsonText(rowJson({ key, index, cpu, value, overflow, underflow, stats })));
    }
    if (index) writeIndex(index);
    else writeKey(key ?? {});
    if (cpu !== undefined) {
      out.text(',"cpu":');
      out.number(cpu);
    }
    out.encoded(valueLabel);
    out.number(value);
    out.encoded(noFlags);
  }
  for (const row of rows) {
    writeRow(row);
    if (out.isFull) yield new RawJson(out.take());
  }
  if (!out.isEmpty) yield new RawJson(out.take());
}

export function countsJson(result: CountResult): CountsJson {
  const { backend, exact, caveats, total, dropped, unreadable, unpaired = 0n, rows } = result;
  return { backend, exact, caveats, total, dropped, unreadable, unpaired, rows: jsonRows(rows) };
}

function powerOfTwo(exponent: number): string {
  const unit = Math.min(Math.floor(exponent / 10), 6);
  return `${2 ** (exponent - unit * 10)}${["", "K", "M", "G", "T", "P", "E"][unit]}`;
}

/** The values whose `log2` is `bucket`. */
function bucketRange(bucket: Datum, dimension?: Dimension, unit?: Unit): Datum {
  if (typeof bucket !== "bigint" && typeof bucket !== "number") return undefined;
  const exponent = Number(bucket);
  if (exponent < 0) return "negative";
  if (exponent > 63) return undefined;
  const bound = (power: number): string => (unit === "nanoseconds" ? unitText(2 ** power, unit) : powerOfTwo(power));
  const range = `[${exponent === 0 ? 0 : bound(exponent)},${bound(exponent + 1)})`;
  return `${range}${exponent === dimension?.underflow ? "+underflow" : ""}${exponent === dimension?.overflow ? "+overflow" : ""}`;
}

const placeColumns = ({ shape, columns }: CountResult): Column<Row>[] =>
  columns.flatMap(({ name, type, logarithmic, unit }, i) => {
    const value = ({ key, index }: Row): Datum => (key ? key[name] : index?.[i]);
    const column: Column<Row> = { title: name, kind: type === "integer" ? "number" : "text", value };
    const dimension = shape.kind === "indexed" ? shape.dimensions[i] : undefined;
    if (!logarithmic) return column;
    const range = (row: Row): Datum => bucketRange(value(row), dimension);
    return [column, { title: "range", value: range, shown: (row) => bucketRange(value(row), dimension, unit) }];
  });

const flagsText = (row: Row): Datum =>
  (["overflow", "underflow"] as const).filter((flag) => row[flag]).join("+") || undefined;

/** A flag on any row brings a caveat, so most results need no search. */
function hasFlags({ rows, caveats }: CountResult): boolean {
  if (!caveats.some(({ code }) => code === "overflow" || code === "underflow")) return false;
  for (const { overflow, underflow } of rows) if (overflow || underflow) return true;
  return false;
}

/** The `added` columns follow the value, and the statistics follow those. */
export function countsTable<Wide extends Row>(
  result: Omit<CountResult, "rows"> & { rows: Rows<Wide> },
  added: Column<Wide>[] = [],
): Table {
  const { rows } = result;
  const columns: Column<Wide>[] = placeColumns(result);
  if (result.perCpu) {
    const title = columns.some((column) => column.title === "cpu") ? "on_cpu" : "cpu";
    columns.push({ title, kind: "number", value: ({ cpu }) => cpuLabel(cpu) });
  }
  // Scripts read a sum of bytes from piped tables, so only a sum of times gets its unit.
  const isTime = result.unit === "nanoseconds" && statsOf(result.shape) === undefined;
  const shown = isTime ? ({ value }: Row): Datum => unitText(value, "nanoseconds") : undefined;
  columns.push({ title: "value", kind: "count", value: ({ value }) => value, shown }, ...added);
  if (statsOf(result.shape) !== undefined) columns.push(...statisticColumns(result.unit));
  if (hasFlags(result)) columns.push({ title: "flags", value: flagsText });
  if (result.columns.some(({ logarithmic }) => logarithmic)) {
    let largest = 1;
    for (const { value } of rows) largest = Math.max(largest, Number(value));
    columns.push({ title: "histogram", kind: "bar", value: ({ value }) => Math.max(0, Number(value)) / largest });
  }
  return table(rows, columns);
}

export function countsSummary(result: CountResult): string {
  const { total, dropped, unpaired, rows, selected, exact, backend } = result;
  const shown = rows.length < selected ? `, ${rows.length} shown` : "";
  const lost = `${dropped ? `, ${dropped} dropped` : ""}${unpaired ? `, ${unpaired} unpaired` : ""}`;
  return `total ${total} in ${plural(selected, "row")}${shown}${lost} (${exact ? "exact" : "inexact"}, ${backend})`;
}

function countedJson({ probes, shape, columns, sum, conditions }: CountResult): CountedJson {
  const [filter, since] = [conditions.filter, conditions.since].map((all) => all.join("; ") || undefined);
  const match = conditions.match.length > 0 ? conditions.match : undefined;
  const lines = shape.kind === "keyed" ? shape.lines : undefined;
  return { probes, by: columns.map(({ name }) => name), lines, filter, sum, stats: statsOf(shape), since, match };
}

export const countsReport = (result: CountResult): Report<CountsJson> => ({
  json: () => ({ ...countsJson(result), counted: countedJson(result) }),
  tables: () => [countsTable(result)],
  notes: [countsSummary(result)],
  caveats: result.caveats,
});
