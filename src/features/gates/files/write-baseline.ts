import { keyIdentity } from "../../../counting/cells.ts";
import type { Key } from "../../../counting/counter.ts";
import { ascending } from "../../../counting/row-order.ts";
import { BASELINE_VERSION, type Baseline } from "../baseline.ts";
import { jsonText, plainObject, type RawJson, type ValuesJson } from "../../../output/json.ts";
import type { Signed } from "../../../output/json-members.ts";
import { toleranceText } from "../amounts.ts";
import type { Source, Sources } from "../explain/sources.ts";
import { NO_RULES, type NoiseRules } from "../noise.ts";
import type { Spread } from "../spread.ts";
import type { FullCounting } from "../counting.ts";

type RowJson = { key: ValuesJson; value: Signed } & Partial<Pick<Spread, "min" | "max">>;
type SourcesJson = { key: ValuesJson } & Sources<Omit<Source, "sum" | "max"> | RawJson>;
type CountingJson = Omit<FullCounting, "maxKeys"> & { max_keys?: number };
type RulesJson = { ignore?: string[]; rewrite?: string[]; tolerance?: Record<string, string> | RawJson };
type HeadJson = { version: typeof BASELINE_VERSION } & CountingJson &
  RulesJson &
  Pick<Required<Baseline>, "backend" | "exact" | "runs"> &
  Pick<Baseline, "platform">;
export type BaselineJson = HeadJson & { rows: RowJson[]; sources?: SourcesJson[] };

/** The file's reader keeps every digit, and refuses a member that it does not know, so no number gets a twin. */
const plain = (members: object): RawJson =>
  plainObject(Object.entries(members).filter(([, value]) => value !== undefined));

function rulesJson({ ignores, rewrites, tolerances }: NoiseRules): RulesJson {
  const latest = tolerances.filter(({ glob }, i) => tolerances.findLastIndex((other) => other.glob === glob) === i);
  return {
    ...(ignores.length > 0 && { ignore: ignores.map(({ glob }) => glob) }),
    ...(rewrites.length > 0 && { rewrite: rewrites.map(({ text }) => text) }),
    ...(latest.length > 0 && {
      tolerance: plainObject(latest.map(({ glob, amount }) => [glob, toleranceText(amount)])),
    }),
  };
}

/** A line for each key, in a fixed order, so that a diff of two baselines shows just what changed. */
function listText<Item extends { key: Key }>(items: readonly Item[], membersOf: (item: Item) => object): string {
  const lines = items
    .map((item) => ({ item, identity: keyIdentity(item.key) }))
    .sort((a, b) => ascending(a.identity, b.identity))
    .map(({ item }) => `\n    ${plain({ key: plain(item.key), ...membersOf(item) }).text}`);
  return `[${lines.join(",")}\n  ]`;
}

export function baselineText(baseline: Baseline & Pick<HeadJson, "backend">): string {
  const { counting, rules = NO_RULES, backend, platform, exact, runs, rows, sources } = baseline;
  const { probes, by, lines, filter, sum, stats, since, match, maxKeys: max_keys } = counting;
  const counted: CountingJson = { probes, by, lines, filter, sum, stats, since, match, max_keys };
  const head: HeadJson = { version: BASELINE_VERSION, ...counted, ...rulesJson(rules), backend, platform, exact, runs };
  const fields = Object.entries(head).flatMap(([name, value]) =>
    value === undefined ? [] : `"${name}": ${jsonText(value)}`,
  );
  const counts = rows.filter(({ min, max }) => min !== 0n || max !== 0n);
  fields.push(`"rows": ${listText(counts, ({ value, min, max }) => ({ value, ...(min !== max && { min, max }) }))}`);
  if (sources)
    fields.push(
      `"sources": ${listText(sources, ({ callers, paths }) => ({ callers: callers.map(plain), paths: paths.map(plain) }))}`,
    );
  return `{\n  ${fields.join(",\n  ")}\n}\n`;
}
