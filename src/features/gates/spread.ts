/** What several runs of one command counted, key by key. */
import type { Caveat } from "../../counting/caveats.ts";
import { keyIdentity } from "../../counting/cells.ts";
import type { Key, Row } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { ascending } from "../../counting/row-order.ts";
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

/** A key that a run lacks was 0 in that run. */
export function spreadRows(runs: readonly CountResult[]): SpreadRow[] {
  const rowsByKey = new Map<string, Row[]>();
  for (const { rows } of runs) {
    for (const row of rows) {
      const identity = keyIdentity(row.key ?? {});
      const same = rowsByKey.get(identity);
      if (same) same.push(row);
      else rowsByKey.set(identity, [row]);
    }
  }
  return Array.from(rowsByKey.values(), (rows) => {
    const values = runs.map((_, i) => rows[i]?.value ?? 0n).sort(ascending);
    return {
      key: rows[0]?.key ?? {},
      value: values[(values.length - 1) >> 1] ?? 0n,
      min: values[0] ?? 0n,
      max: values.at(-1) ?? 0n,
      overflow: rows.some(({ overflow }) => overflow),
      underflow: rows.some(({ underflow }) => underflow),
    };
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
