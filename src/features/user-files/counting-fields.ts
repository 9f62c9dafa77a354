/** The fields that say what to count, which budgets, baselines and apply files share. */
import { parseExpression, splitExpressions } from "../../query/expression/parse.ts";
import { MAX_KEYS } from "../../common/limits.ts";
import { parseProbe, splitProbes } from "../../query/probe.ts";
import type { Entry, Fields } from "./entry.ts";
import type { Places } from "./places.ts";

/** What to count, as far as a file or the flags say. */
export interface Counting {
  probes?: string[];
  by?: string[];
  filter?: string;
  sum?: string;
  maxKeys?: number;
}

export const countingFields = ["probes", "by", "filter", "sum", "max_keys"] as const;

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

export const maxKeysIn = (entry: Entry): number => entry.integer({ min: 1, max: MAX_KEYS });

const placesOf = (entry: Entry | undefined, textsIn: (item: Entry) => string[]): Places =>
  (entry?.items() ?? []).flatMap((item): Places => textsIn(item).map((text) => [text, item.place]));

/** Where each probe and expression is written. */
export const placesIn = ({ probes, by, filter, sum }: Fields<(typeof countingFields)[number]>): Places => [
  ...placesOf(probes, probesIn),
  ...placesOf(by, expressionsIn),
  ...[filter, sum].flatMap((entry) => placesOf(entry, (item) => [expressionIn(item)])),
];

export function countingIn({ probes, by, filter, sum, max_keys }: Fields<(typeof countingFields)[number]>): Counting {
  return {
    probes: probes && probesIn(probes),
    by: by && expressionsIn(by),
    filter: filter && expressionIn(filter),
    sum: sum && expressionIn(sum),
    maxKeys: max_keys && maxKeysIn(max_keys),
  };
}
