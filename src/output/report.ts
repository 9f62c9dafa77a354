import type { Caveat } from "../counting/caveats.ts";
import type { WorkloadEnd } from "../workload/workload.ts";
import { type Ended, secondsJson, type Timed, workloadJson } from "./json-members.ts";

export const commonFormats = ["table", "json", "csv", "markdown"] as const;
export type Format = (typeof commonFormats)[number] | "prometheus" | "folded" | "pprof";

/** null could not be read; undefined does not apply. A list, such as a stack, has a line for each item in a table. */
export type Datum = bigint | number | string | boolean | readonly string[] | null | undefined;

export const isNumber = (datum: Datum): datum is bigint | number =>
  typeof datum === "bigint" || typeof datum === "number";

export interface Heading {
  title: string;
  /**
   * `count` and `number` align right, and a terminal groups the digits of a `count`. A `bar` is a fraction from 0
   * to 1, drawn in the table format and left out of the others. Where a terminal is too narrow, `text` is cut,
   * `prose` is wrapped, and a `name` stays whole, since it is typed next.
   */
  kind?: "text" | "prose" | "name" | "number" | "count" | "bar";
  /** Columns with this are left out, the lowest first, where a terminal has no room for a row on one line. */
  priority?: number;
}

export interface Column<Row> extends Heading {
  value(row: Row): Datum;
  /** What people are shown in its place, such as a time with its unit. */
  shown?(row: Row): Datum;
}

/** Columns that show members of each row as they are, under the members' names. */
export const memberColumns = <Name extends string>(
  kinds: Record<Name, Heading["kind"]>,
): Column<Record<Name, Datum>>[] =>
  (Object.keys(kinds) as Name[]).map((title) => ({ title, kind: kinds[title], value: (row) => row[title] }));

export interface Table {
  headings: Heading[];
  rowCount: number;
  /** May be called more than once. With `plain` the data are for a program, and have no units. */
  rows(plain?: boolean): Iterable<Datum[]>;
}

/** The places of the columns that are not drawings. */
export const dataColumns = ({ headings }: Table): number[] =>
  headings.flatMap(({ kind }, i) => (kind === "bar" ? [] : i));

/** `rows` is an array, or anything else that can be iterated more than once. */
export function table<Row>(rows: Iterable<Row> & { length: number }, columns: readonly Column<NoInfer<Row>>[]): Table {
  return {
    headings: [...columns],
    rowCount: rows.length,
    *rows(plain) {
      const getters = columns.map((column) => (column.shown && !plain ? column.shown : column.value));
      for (const row of rows) yield getters.map((get) => get(row));
    },
  };
}

/** One row for each property. */
export const propertyTable = (properties: Record<string, Datum>, nameTitle = "property", valueTitle = "value"): Table =>
  table(Object.entries(properties), [
    { title: nameTitle, value: ([name]) => name },
    { title: valueTitle, value: ([, value]) => value },
  ]);

/** What a command answers. Only the format that was asked for is worked out. */
export interface Report<Json extends object> {
  /** The document, without `schema`. It may hold bigints, and iterables, which are streamed as arrays. */
  json(): Json;
  /** For table, csv and markdown. A confirmation has none. */
  tables?(): Table[];
  /** Lines for people: a total, a confirmation. Not in JSON. */
  notes?: string[];
  /** Warnings, in every format but JSON, whose document holds them itself. */
  caveats?: readonly Caveat[];
  /** A format of the command's own, or its own way with a common one. It escapes what it writes. */
  formats?: Partial<Record<Format, () => Iterable<string>>>;
  /** The whole of a binary format, if that is what was asked for. */
  bytes?: Buffer;
}

/** The answer of a command that changes something: a line on stderr, or a JSON document. */
export const confirmation = <Json extends object>(note: string, document: Json): Report<Json> => ({
  json: () => document,
  notes: [note],
});

/** The report of a command that ran a workload, whose JSON also says how that ended. */
export const withEnd = <Json extends object>(report: Report<Json>, end: WorkloadEnd): Report<Ended<Json>> => ({
  ...report,
  json: () => ({ ...report.json(), workload: workloadJson(end) }),
});

/** A report on a part of what there is, chosen by these flags. Its JSON names them, so that `diff` does not take it for the whole. */
export function withSelection<Json extends object>(report: Report<Json>, flags: Record<string, unknown>): Report<Json> {
  const given = Object.entries(flags).filter(([, value]) => value !== undefined);
  const selection = given.map(([name, value]) => `--${name}${value === true ? "" : ` ${String(value)}`}`).join(" ");
  return selection === "" ? report : { ...report, json: () => ({ ...report.json(), selection }) };
}

/** The report of a run that has a `--name`. */
export const withName = <Json extends object>(report: Report<Json>, name: string | undefined): Report<Json> =>
  name === undefined
    ? report
    : {
        ...report,
        json: () => ({ name, ...report.json() }),
        notes: report.notes?.map((note, i) => (i === 0 ? `${name}: ${note}` : note)),
      };

/** The report of a look at a target, whose JSON and first note also say how long that took. */
export const withElapsed = <Json extends object>(report: Report<Json>, seconds: number): Report<Timed<Json>> => ({
  ...report,
  json: () => ({ ...report.json(), elapsed_seconds: secondsJson(seconds) }),
  notes: report.notes?.map((note, i) => (i === 0 ? `${note} over ${seconds.toFixed(2)} s` : note)),
});
