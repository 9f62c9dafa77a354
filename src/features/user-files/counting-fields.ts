/** The fields that say what to count, which budgets, baselines and apply files share. */
import { parseExpression, splitExpressions, splitItems } from "../../query/expression/parse.ts";
import { MAX_KEYS } from "../../common/limits.ts";
import { parseProbe, splitProbes } from "../../query/probe.ts";
import type { SinceText } from "../../query/since.ts";
import type { Entry, Fields } from "./entry.ts";
import type { Places } from "./places.ts";

/** What to count, as far as a file or the flags say. */
export interface Counting extends SinceText {
  probes?: string[];
  by?: string[];
  filter?: string;
  sum?: string;
  stats?: string;
  lines?: boolean;
  maxKeys?: number;
}

export const countingFields = [
  "probes",
  "by",
  "lines",
  "filter",
  "sum",
  "stats",
  "since",
  "match",
  "max_keys",
] as const;

function someItems(entry: Entry): Entry[] {
  const items = entry.items();
  if (items.length > 0) return items;
  throw entry.error(`${entry.label} is empty`, "give it a value, or remove the line");
}

export const probesIn = (entry: Entry): string[] =>
  someItems(entry).flatMap((item) => item.parse((text) => splitProbes(text).map((part) => parseProbe(part).text)));

export const expressionIn = (entry: Entry): string => entry.parse(parseExpression).source;

/** A list, or one text with commas as on the command line. */
export const expressionsIn = (entry: Entry): string[] =>
  someItems(entry).flatMap((item) =>
    item.parse((text) => splitExpressions(text).map((part) => parseExpression(part).source)),
  );

export function sinceIn(entry: Entry): string {
  const [probe, another] = probesIn(entry);
  if (probe !== undefined && another === undefined) return probe;
  throw entry.error(`${entry.label} takes one probe`, "keep one, which may be a glob");
}

/** The expressions of each `END` or `END=START`. */
const matchSidesIn = (entry: Entry): string[][] =>
  someItems(entry).flatMap((item) =>
    item.parse((text) =>
      splitItems(text, "=").map((sides) =>
        sides.flatMap((side) => (side === undefined ? [] : parseExpression(side).source)),
      ),
    ),
  );

export const matchesIn = (entry: Entry): string[] => matchSidesIn(entry).map((sides) => sides.join("="));

/** The same text for each way of writing one `match`: its order, an `A=A` and the default make no difference. */
export function matchText({ since, match }: SinceText): string | undefined {
  if (since === undefined && match === undefined) return undefined;
  const pairs = (match ?? ["tid"]).flatMap((item) => splitItems(item, "="));
  return pairs
    .map(([end, start = end]) => (end === start ? end : `${end}=${start}`))
    .sort()
    .join(",");
}

export const maxKeysIn = (entry: Entry): number => entry.integer({ min: 1, max: MAX_KEYS });

const placesOf = (entry: Entry | undefined, textsIn: (item: Entry) => string[]): Places =>
  (entry?.items() ?? []).flatMap((item): Places => textsIn(item).map((text) => [text, item.place]));

/** Where each probe and expression is written. */
export const placesIn = ({
  probes,
  by,
  filter,
  sum,
  stats,
  since,
  match,
}: Fields<(typeof countingFields)[number]>): Places => [
  ...placesOf(probes, probesIn),
  ...placesOf(since, probesIn),
  ...placesOf(by, expressionsIn),
  ...placesOf(match, (item) => matchSidesIn(item).flat()),
  ...[filter, sum, stats].flatMap((entry) => placesOf(entry, (item) => [expressionIn(item)])),
];

export function countingIn(fields: Fields<(typeof countingFields)[number]>): Counting {
  const { probes, by, lines, filter, sum, stats, since, match, max_keys } = fields;
  return {
    probes: probes && probesIn(probes),
    by: by && expressionsIn(by),
    lines: lines?.boolean() || undefined,
    filter: filter && expressionIn(filter),
    sum: sum && expressionIn(sum),
    stats: stats && expressionIn(stats),
    since: since && sinceIn(since),
    match: match && matchesIn(match),
    maxKeys: max_keys && maxKeysIn(max_keys),
  };
}
