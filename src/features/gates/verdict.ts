/** Judging counts against limits and a baseline. */
import { caveatCodes, type Caveat } from "../../counting/caveats.ts";
import { keyIdentity } from "../../counting/cells.ts";
import type { Key, Row } from "../../counting/counter.ts";
import { ascending } from "../../counting/row-order.ts";
import { magnitude, slackOf, type Tolerance } from "./amounts.ts";
import type { Baseline } from "./baseline.ts";
import type { Spread } from "./spread.ts";
import { rowMatcher, type JudgedRun } from "./key-globs.ts";
import type { CheckResult, Limit } from "./limits.ts";
import { ignoredBy, toleranceFinder, type NoiseRules } from "./noise.ts";
import { checkStatistic, type StatisticCheck } from "./statistic-check.ts";
import type { Signed } from "../../output/json-members.ts";

export interface Gates extends NoiseRules {
  limits: Limit[];
  baseline?: Baseline & { path: string };
  allowInexact: boolean;
}

export interface LimitCheck extends Limit {
  statistic?: undefined;
  /** The sum of the matching rows, in the run that came off worst. */
  value: Signed;
  /** How many rows matched. */
  matched: number;
  /** What rows with an unreadable or cut key would add against the limit, if they matched. */
  undecided: Signed;
  result: CheckResult;
}

export const changeKinds = ["rose", "appeared", "fell", "vanished", "unchanged"] as const;

export interface KeyCheck {
  key: Key;
  change: (typeof changeKinds)[number];
  before: Omit<Spread, "key">;
  value: Signed;
  /** The most that passes; null if anything does. */
  allowed: Signed | null;
  result: CheckResult;
  /** An ignored key passes. */
  isIgnored: boolean;
}

export interface Verdict {
  passed: boolean;
  exactness: { passed: boolean; faults: Caveat[] };
  limits: (LimitCheck | StatisticCheck)[];
  baseline?: { path: string; keys: KeyCheck[] };
  /** The globs of the keys that were not judged. */
  ignored: string[];
}

const sumOf = (rows: readonly Row[]): bigint => rows.reduce((sum, { value }) => sum + value, 0n);

/** With `isInDoubt` hits may be missing, which settles nothing but a max that is exceeded already. */
function checkLimit(
  limit: Omit<Limit, "statistic">,
  runs: readonly JudgedRun[],
  allowInexact: boolean,
  isInDoubt: boolean,
): LimitCheck {
  const direction = limit.kind === "max" ? 1n : -1n;
  const sums = runs.map(rowMatcher(limit)).map(({ matching, doubtful }) => {
    const undecided = sumOf(doubtful.filter(({ value }) => value * direction > 0n));
    return { value: sumOf(matching), matched: matching.length, undecided };
  });
  const isBroken = ({ value }: (typeof sums)[number]): boolean => (value - limit.bound) * direction > 0n;
  const excess = ({ value, undecided }: (typeof sums)[number]): bigint =>
    (value + (allowInexact ? 0n : undecided) - limit.bound) * direction;
  const worst = (sums.some(isBroken) ? sums.filter(isBroken) : sums).reduce((a, b) => (excess(b) > excess(a) ? b : a));
  const fails = isBroken(worst) && (limit.kind === "max" || !isInDoubt);
  return { ...limit, ...worst, result: fails ? "fail" : isInDoubt || excess(worst) > 0n ? "undecided" : "pass" };
}

/** A new run exceeds the max of N earlier ones with odds of 1 in N + 1, so their spread is added on top of that max. */
function allowance({ value, min, max }: KeyCheck["before"], tolerance: Tolerance): bigint | null {
  const slack = slackOf(value, tolerance);
  return slack === null ? null : max + (max - min) + slack;
}

function changeOf({ min, max }: KeyCheck["before"], value: bigint): KeyCheck["change"] {
  if (value >= min && value <= max) return "unchanged";
  if (min === 0n && max === 0n) return "appeared";
  if (value === 0n) return "vanished";
  return value > max ? "rose" : "fell";
}

/** Failures first and ignored keys last, then by kind of change, largest first. */
function compareKeys(
  baseline: Baseline,
  rows: readonly Spread[],
  { tolerances, ignores }: NoiseRules,
  isInDoubt: boolean,
): KeyCheck[] {
  const [toleranceOf, ignoresKey] = [toleranceFinder(tolerances), ignoredBy(ignores)];
  const check = (key: Key, before: KeyCheck["before"], value: bigint): KeyCheck => {
    const isIgnored = ignoresKey(key);
    const allowed = isIgnored ? null : allowance(before, toleranceOf(key));
    const result = allowed === null ? "pass" : value > allowed ? "fail" : isInDoubt ? "undecided" : "pass";
    return { key, change: changeOf(before, value), before, value, allowed, result, isIgnored };
  };
  const unseen = new Map(baseline.rows.map((row) => [keyIdentity(row.key), row]));
  const checks: KeyCheck[] = [];
  for (const { key, value } of rows) {
    const before = unseen.get(keyIdentity(key));
    unseen.delete(keyIdentity(key));
    if (before || value !== 0n) checks.push(check(key, before ?? { value: 0n, min: 0n, max: 0n }, value));
  }
  for (const before of unseen.values()) checks.push(check(before.key, before, 0n));
  const size = ({ before, value }: KeyCheck): bigint => magnitude(value - before.value);
  return checks.sort(
    (a, b) =>
      Number(b.result === "fail") - Number(a.result === "fail") ||
      Number(a.isIgnored) - Number(b.isIgnored) ||
      changeKinds.indexOf(a.change) - changeKinds.indexOf(b.change) ||
      ascending(size(b), size(a)),
  );
}

/** Limits must hold in every one of `allRuns`. The baseline is compared with `summary`, their medians. */
export function judge(
  gates: Gates,
  allRuns: readonly JudgedRun[],
  summary: { rows: readonly Spread[]; caveats: readonly Caveat[] },
): Verdict {
  const { limits, ignores, baseline, allowInexact } = gates;
  const isIgnored = ignoredBy(ignores);
  const judged = (run: JudgedRun): JudgedRun => ({
    ...run,
    rows: [...run.rows].filter(({ key = {} }) => !isIgnored(key)),
  });
  const runs = ignores.length === 0 ? allRuns : allRuns.map(judged);
  const faults = summary.caveats.filter(({ code }) => caveatCodes[code].inexact);
  const exactness = { passed: allowInexact || faults.length === 0, faults };
  const isInDoubt = !exactness.passed;
  const limitChecks = limits.map(({ statistic, ...limit }) =>
    statistic === undefined
      ? checkLimit(limit, runs, allowInexact, isInDoubt)
      : checkStatistic({ ...limit, statistic }, runs, { allowInexact, isInDoubt }),
  );
  const keys = baseline ? compareKeys(baseline, summary.rows, gates, isInDoubt) : [];
  const passed = !isInDoubt && [...limitChecks, ...keys].every(({ result }) => result === "pass");
  return {
    passed,
    exactness,
    limits: limitChecks,
    baseline: baseline && { path: baseline.path, keys },
    ignored: ignores.map(({ glob }) => glob),
  };
}
