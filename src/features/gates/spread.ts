/** What several runs of one command counted, key by key. */
import type { Caveat } from "../../counting/caveats.ts";
import { keyIdentity } from "../../counting/cells.ts";
import type { Key, Row } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { ascending } from "../../counting/row-order.ts";
import { distributionOf } from "../../counting/statistics.ts";
import type { Signed } from "../../output/json-members.ts";

export const MAX_RUNS = 1000;

export interface Spread {
  key: Key;
  /** The median; of two middle values the lower, so that it is a count that some run had. */
  value: Signed;
  /** The least of any run. */
  min: Signed;
  /** The most of any run. */
  max: Signed;
}

export type SpreadRow = Row & Spread;

/** A key that a run lacks was 0 in that run. Its statistics are those of its hits in all the runs together. */
export function spreadRows(runs: readonly CountResult[]): SpreadRow[] {
  const found = new Map<string, Row[]>();
  for (const row of runs.flatMap(({ rows }) => [...rows])) {
    const identity = keyIdentity(row.key ?? {});
    const earlier = found.get(identity);
    if (earlier) earlier.push(row);
    else found.set(identity, [row]);
  }
  return Array.from(found.values(), (rows) => {
    const [{ key = {}, stats }] = rows as [Row];
    const values = runs.map((_, i) => rows[i]?.value ?? 0n).sort(ascending);
    const nth = (place: number): bigint => values.at(place) as bigint;
    const flags = { overflow: rows.some((row) => row.overflow), underflow: rows.some((row) => row.underflow) };
    const spread = { value: nth((runs.length - 1) >> 1), min: nth(0), max: nth(-1) };
    return { key, ...spread, ...flags, ...(stats && { stats: distributionOf(rows) }) };
  });
}

/** Each code once, from the first run that had it. */
export function caveatsOfAll(runs: readonly CountResult[]): Caveat[] {
  const caveats = new Map<string, Caveat>();
  runs.forEach((run, i) => {
    for (const { code, message } of run.caveats) {
      if (!caveats.has(code)) caveats.set(code, { code, message: `in run ${i + 1}, ${message}` });
    }
  });
  return [...caveats.values()];
}
