import type { Caveat } from "../counting/caveats.ts";

export const commonFormats = ["table", "json", "csv", "markdown"] as const;
export type ExtraFormat = "prometheus" | "folded";
export type Format = (typeof commonFormats)[number] | ExtraFormat;

/** null could not be read; undefined does not apply. */
export type Datum = bigint | number | string | boolean | null | undefined;

export interface Heading {
  title: string;
  /**
   * `count` and `number` align right, and a terminal groups the digits of a `count`. A `bar` is a fraction from 0
   * to 1, drawn in the table format and left out of the others. Where a terminal is too narrow, `text` is cut,
   * `prose` is wrapped, and a `name` stays whole, since it is typed next.
   */
  kind?: "text" | "prose" | "name" | "number" | "count" | "bar";
}

export interface Column<Row> extends Heading {
  value(row: Row): Datum;
}

export interface Table {
  headings: Heading[];
  rowCount: number;
  /** May be called more than once. */
  rows(): Iterable<Datum[]>;
}

export function table<Row>(rows: readonly Row[], columns: readonly Column<Row>[]): Table {
  return {
    headings: [...columns],
    rowCount: rows.length,
    *rows() {
      for (const row of rows) yield columns.map((column) => column.value(row));
    },
  };
}

/** One row for each property. */
export const propertyTable = (properties: Record<string, Datum>): Table =>
  table(Object.entries(properties), [
    { title: "property", value: ([name]) => name },
    { title: "value", value: ([, value]) => value },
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
}

/** The answer of a command that changes something: a line on stderr, or a JSON document. */
export const confirmation = <Json extends object>(note: string, document: Json): Report<Json> => ({
  json: () => document,
  notes: [note],
});
