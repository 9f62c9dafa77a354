/** The bounds of --max and --min, on a count or on a statistic, and the checks on them that need no run. */
import { HitctlError } from "../../common/errors.ts";
import { checkRange, I64_RANGE, parseCount } from "../../common/quantities.ts";
import { statisticNames } from "../../counting/statistics.ts";
import { unitOf, type Unit } from "../../counting/units.ts";
import { parseExpression } from "../../query/expression/parse.ts";
import type { Counting } from "../user-files/counting-fields.ts";

export interface KeyGlob {
  glob: string;
  /** The plain globs that it stands for: several, if it names a group. */
  alternatives?: readonly string[];
  /** The flag, or the file and line, that it came from. */
  origin: string;
}

export interface Bound {
  /** `sum`, `min`, `max`, `mean` or a percentile such as `p99.9`. Without one, the rows' values are bounded. */
  statistic?: string;
  bound: bigint;
  /** Set if the bound was written as a time or a size. */
  unit?: Unit;
}

export interface Limit extends KeyGlob, Bound {
  kind: "max" | "min";
}

/** A check is undecided if what the result lacks, or knows only roughly, might change it. */
export type CheckResult = "pass" | "fail" | "undecided";

/** Stands for the number of hits where a budget bounds that beside statistics. */
export const HITS = "hits";

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

const withUnit = /^(-?\d+(?:[._]\d+)*) ?([nuµμm]?s|[kKMGT]?i?B)$/;

/** A count, or a constant with a unit as in an expression. */
function parseAmount(text: string, what: string): Omit<Bound, "statistic"> {
  const [, amount = "", unit] = withUnit.exec(text) ?? [];
  if (unit === undefined && /^-?[\d.,_]+ ?[a-z]+$/i.test(text) && !/\d[kKMG]$|^-?0x/.test(text))
    throw usage(`${what} takes a number, a time or a size, not '${text}'`, "write it like 500, 10ms, 1.5s or 4KiB");
  if (unit === undefined) return { bound: parseCount(text, what) };
  const { root } = parseExpression(amount + unit.replace(/[µμ]/, "u"));
  const bound = checkRange((root as Extract<typeof root, { kind: "integer" }>).value, what, I64_RANGE);
  return { bound, unit: unit.endsWith("s") ? "nanoseconds" : "bytes" };
}

export function parseStatisticBound(statistic: string, text: string, what: string): Bound {
  const isPercentile = /^p\d\d?(?:\.\d{1,3})?$/.test(statistic) && Number(statistic.slice(1)) > 0;
  if (isPercentile || statisticNames.some((name) => name === statistic))
    return { statistic, ...parseAmount(text, what) };
  throw usage(`'${statistic}' is not a statistic`, "use sum, min, max, mean, or a percentile such as p50 or p99.9");
}

/** `AMOUNT`, or `STATISTIC:AMOUNT`. */
export function parseBound(text: string, what: string): Bound {
  const [, statistic, amount = ""] = /^([a-z][\w.]*) ?: ?(.*)$/i.exec(text) ?? [];
  if (statistic !== undefined) return parseStatisticBound(statistic, amount, what);
  return withUnit.test(text) ? parseAmount(text, what) : { bound: parseCount(text, what) };
}

/** A time against a size, or against a field in microseconds, would be judged wrongly. */
function checkFits({ glob, statistic, unit, origin }: Limit, { stats, sum, probes = [], since }: Counting): void {
  if (statistic !== undefined && stats === undefined)
    throw usage(`${origin}: a limit on ${statistic} needs --stats`, "say of what, as with --stats duration");
  const isOfClock = /^perf:\w+-clock$/.test(glob) && (statistic ?? sum) === undefined;
  if (unit === undefined || (unit === "nanoseconds" && isOfClock)) return;
  const [source, quantity] = [statistic === undefined ? sum : stats, unit === "bytes" ? "a size" : "a time"];
  if (source === undefined) {
    throw usage(
      `${origin}: the limit is ${quantity}, but it bounds a number of hits`,
      "name a statistic of --stats before it, as in p99:10ms or sum:1MiB",
    );
  }
  const isTime = unitOf(source, probes.length > 0 ? [{ probes, since }] : []) === "nanoseconds";
  if (isTime === (unit === "nanoseconds")) return;
  throw usage(
    `${origin}: the limit is ${quantity}, and ${source} is not known to be one`,
    isTime ? "write it like 10ms" : "write it as a plain number",
  );
}

/** Refuses limits that cannot be judged, or that no run could pass. */
export function checkLimits(limits: readonly Limit[], counting: Counting): void {
  const subject = ({ glob, statistic }: Limit): string => (statistic ? `${statistic} of '${glob}'` : `'${glob}'`);
  const maxima = new Map(limits.filter(({ kind }) => kind === "max").map((limit) => [subject(limit), limit]));
  for (const limit of limits) {
    checkFits(limit, counting);
    const { kind, bound, origin } = limit;
    const max = maxima.get(subject(limit));
    if (kind !== "min" || !max || bound <= max.bound) continue;
    throw usage(
      `${origin}: the min ${bound} of ${subject(limit)} is above its max ${max.bound}`,
      `no run could pass; change this or ${max.origin}`,
    );
  }
}
