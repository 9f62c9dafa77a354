import type { BackendName } from "./backend.ts";
import { isExact, type Caveat } from "./caveats.ts";
import type { Reading, Row, Rule, Shape } from "./counter.ts";
import { sortRows } from "./row-order.ts";
import { plural } from "../common/text.ts";

/** What `run`, `counter read` and `counter aggregate` answer. */
export interface CountResult extends Reading {
  backend: BackendName;
  exact: boolean;
  /** Of the selected rows, before any limit. */
  total: bigint;
  /** How many rows there were before any limit. */
  selected: number;
  shape: Shape;
  perCpu: boolean;
  /** For each key or dimension, whether it is a `log2(...)`. */
  logarithmic: boolean[];
}

export interface Arrangement {
  /** By default keys go by value, most first; indexes, histograms and per-CPU rows go by key. */
  sort?: "key" | "value";
  limit?: number;
}

export interface Source {
  backend: BackendName;
  shape: Shape;
  rules: readonly Rule[];
  perCpu: boolean;
}

const isLog2 = (expression = ""): boolean => /^log2\s*\(.*\)$/s.test(expression);

function logarithmicParts({ shape, rules }: Source): boolean[] {
  if (shape.kind === "keyed") return shape.by.map(isLog2);
  return shape.dimensions.map((_, i) => rules.length > 0 && rules.every(({ index }) => isLog2(index?.[i])));
}

export const unreadableCaveat = (hits: bigint): Caveat => ({
  code: "unreadable",
  message: `${plural(hits, "hit")} needed a value that could not be read`,
});

function impliedCaveats({ rows, dropped, unreadable }: Reading, shape: Shape): Caveat[] {
  const caveats: Caveat[] = [];
  if (dropped !== 0n) {
    const cause = shape.kind === "keyed" ? `found no room (--max-keys is ${shape.maxKeys})` : "had no index in range";
    caveats.push({ code: "dropped", message: `${plural(dropped, "hit")} ${cause}` });
  }
  if (unreadable !== 0n) caveats.push(unreadableCaveat(unreadable));
  for (const code of ["overflow", "underflow"] as const) {
    const flagged = rows.reduce((count, row) => count + Number(row[code]), 0);
    if (flagged > 0) caveats.push({ code, message: `${plural(flagged, "value")} ${code}ed and wrapped` });
  }
  return caveats;
}

/** Totals and sorts a reading, and adds the caveats that follow from its numbers and flags. */
export function countResult<Wide extends Row>(
  reading: Omit<Reading, "rows"> & { rows: Wide[] },
  source: Source,
  { sort, limit }: Arrangement = {},
): Omit<CountResult, "rows"> & { rows: Wide[] } {
  const { backend, shape, perCpu } = source;
  const logarithmic = logarithmicParts(source);
  const stated = new Set(reading.caveats.map(({ code }) => code));
  const caveats = [...reading.caveats, ...impliedCaveats(reading, shape).filter(({ code }) => !stated.has(code))];
  const isRanking = shape.kind === "keyed" && !perCpu && !logarithmic.includes(true);
  const rows = limit === 0 ? [] : sortRows(reading.rows, shape, sort ?? (isRanking ? "value" : "key"));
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
    logarithmic,
  };
}
