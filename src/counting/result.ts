import type { BackendName } from "./backend.ts";
import { isExact, unpairedCaveat, unreadableCaveat, type Caveat } from "./caveats.ts";
import type { Reading, Row, Shape } from "./counter.ts";
import { sortRows } from "./row-order.ts";
import { emptyDistribution } from "./statistics.ts";
import { plural } from "../common/text.ts";
import type { QueryColumn } from "../query/columns.ts";
import { TEMPLATE_COLUMN } from "../query/query.ts";

/** What `run`, `counter read` and `counter aggregate` answer. */
export interface CountResult extends Reading {
  backend: BackendName;
  exact: boolean;
  /** The sum of the selected rows, before any limit. */
  total: bigint;
  /** How many rows there were before any limit. */
  selected: number;
  shape: Shape;
  perCpu: boolean;
  /** One for each part of the rows' keys or indexes. */
  columns: ResultColumn[];
}

export type ResultColumn = Pick<QueryColumn, "name" | "logarithmic"> & { type: NonNullable<QueryColumn["type"]> };

export interface Arrangement {
  /** By default keys go by value, most first; indexes, histograms and per-CPU rows go by key. */
  sort?: "key" | "value";
  limit?: number;
}

interface Origin extends Pick<CountResult, "backend" | "shape" | "perCpu"> {
  /** One list for a keyed counter: its key's columns. For an indexed counter, a list for each rule's index. */
  columns: readonly (readonly QueryColumn[])[];
}

function resultColumns({ shape, columns }: Origin, rows: readonly Row[]): ResultColumn[] {
  if (shape.kind === "indexed") {
    return shape.dimensions.map((_, i, { length }) => ({
      name: length === 1 ? "index" : `index${i}`,
      type: "integer",
      logarithmic: columns.length > 0 && columns.every((index) => index[i]?.logarithmic),
    }));
  }
  const [keyColumns = []] = columns;
  // The counts of a rule with a key template outlast the rule, so only the rows tell whether that column is in use.
  const template = { name: TEMPLATE_COLUMN, type: "string", logarithmic: false } as const;
  const inUse = (shape.by.join() === "event" ? [...keyColumns, template] : []).filter(({ name }) =>
    rows.some(({ key }) => key?.[name] !== undefined),
  );
  return (inUse.length > 0 ? inUse : keyColumns).map(({ name, type, logarithmic }) => ({
    name,
    type: type ?? (rows.some(({ key }) => typeof key?.[name] === "string") ? "string" : "integer"),
    logarithmic,
  }));
}

function impliedCaveats({ rows, dropped, unreadable, unpaired }: Reading, shape: Shape): Caveat[] {
  const caveats: Caveat[] = [];
  if (dropped !== 0n) {
    const cause = shape.kind === "keyed" ? `found no room (--max-keys is ${shape.maxKeys})` : "had no index in range";
    caveats.push({ code: "dropped", message: `${plural(dropped, "hit")} ${cause}` });
  }
  if (unreadable !== 0n) caveats.push(unreadableCaveat(unreadable));
  if (unpaired) caveats.push(unpairedCaveat(unpaired));
  for (const code of ["overflow", "underflow"] as const) {
    const flagged = rows.reduce((count, row) => count + Number(row[code]), 0);
    if (flagged > 0) caveats.push({ code, message: `${plural(flagged, "value")} ${code}ed and wrapped` });
  }
  return caveats;
}

/** Totals and sorts a reading, and adds the caveats that follow from its numbers and flags. */
export function countResult<Wide extends Row>(
  reading: Omit<Reading, "rows"> & { rows: Wide[] },
  origin: Origin,
  { sort, limit }: Arrangement = {},
): Omit<CountResult, "rows"> & { rows: Wide[] } {
  const { backend, shape, perCpu } = origin;
  if (shape.kind === "keyed" && shape.stats !== undefined) {
    for (const row of reading.rows) row.stats ??= emptyDistribution();
  }
  const columns = resultColumns(origin, reading.rows);
  const stated = new Set(reading.caveats.map(({ code }) => code));
  const caveats = [...reading.caveats, ...impliedCaveats(reading, shape).filter(({ code }) => !stated.has(code))];
  const isRanking = shape.kind === "keyed" && !perCpu && !columns.some(({ logarithmic }) => logarithmic);
  const rows =
    limit === 0 ? [] : sortRows(reading.rows, { shape, columns, perCpu }, sort ?? (isRanking ? "value" : "key"));
  return {
    ...reading,
    backend,
    exact: isExact(caveats),
    caveats,
    total: reading.rows.reduce((sum, { value }) => sum + value, 0n),
    selected: reading.rows.length,
    rows: limit === undefined ? rows : rows.slice(0, limit),
    shape,
    perCpu,
    columns,
  };
}
