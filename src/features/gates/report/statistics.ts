/** The checks of statistics: in words, as a table and in JSON. */
import { plural } from "../../../common/text.ts";
import type { Real, Signed } from "../../../output/json-members.ts";
import { memberColumns, type Column } from "../../../output/report.ts";
import type { Bound } from "../limits.ts";
import type { StatisticCheck } from "../statistic-check.ts";

const timeUnits = ["ns", "us", "ms", "s"];

/** Only a mean is rounded, so that a value just beyond its limit does not read the same as that. */
function amountText({ unit }: Bound, value: bigint | number): string {
  const amount = typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(9)) : value;
  if (unit !== "nanoseconds") return `${amount}${unit ? "B" : ""}`;
  const power = Math.max(
    0,
    timeUnits.findLastIndex((_, i) => amount >= 1000 ** i),
  );
  return `${Number((Number(amount) / 1000 ** power).toPrecision(15))}${timeUnits[power]}`;
}

/** An estimate is given as the range in which the true value lies. */
function knownText(check: StatisticCheck): string | undefined {
  const [low, high] = check.range ?? [check.value, check.value];
  if (low === null || high === null) return undefined;
  return low === high ? amountText(check, low) : `${amountText(check, low)} to ${amountText(check, high)}`;
}

export const statisticName = ({ statistic, glob }: StatisticCheck): string => `${statistic} of ${glob}`;

export function statisticText(check: StatisticCheck): string {
  const { kind, bound, value, undecided, result, doubt } = check;
  const limit = `its ${kind} of ${amountText(check, bound)}`;
  if (doubt === "no_hits") return `${statisticName(check)} is not known, since no hit matched: ${limit} is undecided`;
  const found = `${statisticName(check)} is ${knownText(check)}`;
  const side = `${result === "pass" ? "within" : kind === "max" ? "above" : "below"} ${limit}`;
  if (doubt === undefined) return `${found}, ${side}`;
  if (result !== "undecided" && value !== null)
    return `${found}; --allow-inexact takes that for ${amountText(check, value)}, ${side}`;
  const reasons = {
    inexact: "the result is inexact",
    keys: `${plural(undecided, "hit")} whose keys were unreadable, cut or unnamed may belong; --allow-inexact leaves those out`,
    range:
      value === null
        ? "some of its values found no bucket"
        : "a percentile is known no more closely; move the limit, or let --allow-inexact take the middle",
  };
  return `${found} against ${limit}: undecided, since ${reasons[doubt]}`;
}

export const checkColumns: Column<StatisticCheck>[] = [
  { title: "statistic", value: ({ statistic }) => statistic },
  { title: "limit", kind: "number", value: (check) => amountText(check, check.bound) },
  { title: "value", kind: "number", value: knownText },
  ...memberColumns({ hits: "count", matched: "count" }),
];

export interface StatisticJson extends Pick<StatisticCheck, "statistic" | "hits" | "doubt"> {
  /** Null if no hit matched, or if a percentile's buckets were dropped. */
  value: Signed | Real | null;
  /** Of a percentile: the least that it may be. */
  low?: Signed;
  /** Of a percentile: the most that it may be. */
  high?: Signed;
}

export function statisticJson({ statistic, value, range, hits, doubt }: StatisticCheck): StatisticJson {
  return { statistic, value, low: range?.[0], high: range?.[1], hits, doubt };
}
