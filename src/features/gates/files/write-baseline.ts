import { keyIdentity } from "../../../counting/cells.ts";
import { ascending } from "../../../counting/row-order.ts";
import { BASELINE_VERSION, type Baseline } from "../baseline.ts";
import { jsonText, plainObject, type ValuesJson } from "../../../output/json.ts";
import type { Signed } from "../../../output/json-members.ts";
import type { Spread } from "../spread.ts";
import type { FullCounting } from "../counting.ts";

type RowJson = { key: ValuesJson; value: Signed } & Partial<Pick<Spread, "min" | "max">>;
type CountingJson = Omit<FullCounting, "maxKeys"> & { max_keys?: number };
type HeadJson = { version: typeof BASELINE_VERSION } & CountingJson & Omit<Required<Baseline>, "counting" | "rows">;
export type BaselineJson = HeadJson & { rows: RowJson[] };

/** A line for each key, in a fixed order, so that a diff of two baselines shows just what changed. */
export function baselineText({ counting, backend, exact, runs, rows }: Required<Baseline>): string {
  const { probes, by, lines: hasLines, filter, sum, stats, since, match, maxKeys: max_keys } = counting;
  const counted: CountingJson = { probes, by, lines: hasLines, filter, sum, stats, since, match, max_keys };
  const head: HeadJson = { version: BASELINE_VERSION, ...counted, backend, exact, runs };
  const fields = Object.entries(head).flatMap(([name, value]) =>
    value === undefined ? [] : `  "${name}": ${jsonText(value)},\n`,
  );
  const lines = rows
    .filter(({ min, max }) => min !== 0n || max !== 0n)
    .map((row) => ({ ...row, identity: keyIdentity(row.key) }))
    .sort((a, b) => ascending(a.identity, b.identity))
    .map(({ key, value, min, max }) => {
      // The file's reader keeps every digit, and refuses a member that it does not know.
      const members: RowJson = { key: plainObject(Object.entries(key)), value, ...(min !== max && { min, max }) };
      return `\n    ${plainObject(Object.entries(members)).text}`;
    });
  return `{\n${fields.join("")}  "rows": [${lines.join(",")}\n  ]\n}\n`;
}
