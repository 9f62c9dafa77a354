/** A verdict in words, shared by every format. */
import type { Judgement } from "../outcome.ts";
import { explanationNotes, leadingCallers } from "./explanation.ts";
import type { KeyCheck, LimitCheck, Verdict } from "../verdict.ts";
import type { StatisticCheck } from "../statistic-check.ts";
import { statisticText } from "./statistics.ts";
import { plural } from "../../../common/text.ts";
import type { WorkloadEnd } from "../../../workload/workload.ts";
import { keyText } from "../../../counting/selection.ts";

const MAX_LISTED_FAILURES = 20;
const MAX_LISTED_OF_ATTEMPT = 3;

const IN_DOUBT = "undecided, since the result is inexact";

export const changed = ({ baseline }: Verdict): KeyCheck[] =>
  (baseline?.keys ?? []).filter(({ change }) => change !== "unchanged");

/** A command that broke off early meets any max, and a pipe to jq hides its exit status. */
export const hasPassed = (
  { end, interruption }: Pick<Judgement, "end" | "interruption">,
  { passed }: Verdict,
): boolean => passed && !(interruption ?? end)?.status;

export const percentChange = (before: bigint, value: bigint): string =>
  ((100 * Number(value - before)) / Math.abs(Number(before))).toFixed(1);

export function differenceText(before: bigint, value: bigint): string {
  const difference = value - before;
  const sign = difference > 0n ? "+" : "";
  return `${sign}${difference}${before === 0n ? "" : ` (${sign}${percentChange(before, value)}%)`}`;
}

function countText({ kind, glob, bound, value, undecided, result }: LimitCheck): string {
  const against = (sum: bigint): string => {
    const isBeyond = kind === "max" ? sum > bound : sum < bound;
    return `${!isBeyond ? "within" : kind === "max" ? "above" : "below"} its ${kind} of ${bound}`;
  };
  if (result !== "undecided") return `${glob} is ${value}, ${against(value)}`;
  if (against(value) === against(value + undecided))
    return `${glob} is ${value} against its ${kind} of ${bound}: ${IN_DOUBT}`;
  const doubt = `keys that were unreadable, cut or unnamed may make it ${value + undecided}`;
  return `${glob} is ${value}, but ${doubt}, ${against(value + undecided)}: undecided; --allow-inexact leaves those out`;
}

export const limitText = (check: LimitCheck | StatisticCheck): string =>
  check.statistic === undefined ? countText(check) : statisticText(check);

export function changeText({ key, change, before, value, allowed, result, isIgnored }: KeyCheck): string {
  const story = {
    rose: `rose from ${before.value} to ${value}`,
    fell: `fell from ${before.value} to ${value}`,
    appeared: `appeared with ${value}`,
    vanished: `vanished from ${before.value}`,
    unchanged: `is unchanged at ${value}`,
  };
  const allowance = isIgnored ? "; it is ignored" : allowed === null ? "" : `; at most ${allowed} passes`;
  return `${keyText(key)} ${story[change]}${allowance}${result === "undecided" ? `: ${IN_DOUBT}` : ""}`;
}

export const inexactText = ({ exactness }: Verdict): string =>
  `the result is inexact (${exactness.faults.map(({ code }) => code).join(", ")}); --allow-inexact accepts that`;

export function endText({ signal, exitCode, timedOut }: WorkloadEnd): string {
  if (timedOut) return "the command was ended at its --timeout";
  return signal === null ? `the command exited with status ${exitCode}` : `the command was killed by ${signal}`;
}

export function failureTexts(verdict: Verdict, most = MAX_LISTED_FAILURES): string[] {
  const texts = [
    ...(verdict.exactness.passed ? [] : [inexactText(verdict)]),
    ...verdict.limits.filter(({ result }) => result === "fail").map(limitText),
    ...(verdict.baseline?.keys ?? []).filter(({ result }) => result === "fail").map(changeText),
    ...verdict.limits.filter(({ result }) => result === "undecided").map(limitText),
  ];
  const rest = texts.splice(most);
  return rest.length > 0 ? [...texts, `and ${rest.length} more`] : texts;
}

export function changeCounts(keys: readonly KeyCheck[]): Record<KeyCheck["change"], number> {
  const counts = { rose: 0, appeared: 0, fell: 0, vanished: 0, unchanged: 0 };
  for (const { change } of keys) counts[change]++;
  return counts;
}

function baselineSummary({ path, keys }: NonNullable<Verdict["baseline"]>): string {
  const parts = Object.entries(changeCounts(keys)).flatMap(([kind, count]) => (count > 0 ? `${count} ${kind}` : []));
  return `${plural(keys.length, "key")} compared with ${path}${parts.length > 0 ? ": " : ""}${parts.join(", ")}`;
}

export const verdictSummary = (verdict: Verdict | undefined): string[] => [
  ...(verdict?.baseline ? [baselineSummary(verdict.baseline)] : []),
  ...(verdict?.ignored.length ? [`not judged: ${verdict.ignored.join(", ")}`] : []),
];

/** Why each attempt before the last failed. */
export const earlierAttempts = ({ attempts = [] }: Judgement): string[] =>
  attempts.slice(0, -1).map(({ verdict }) => failureTexts(verdict, MAX_LISTED_OF_ATTEMPT).join("; "));

export function platformLines({ platformChanges = [] }: Judgement): string[] {
  const changes = platformChanges.map(({ baseline, now }) => `${baseline}, now ${now}`);
  return changes.length === 0
    ? []
    : [`the baseline is from another platform, which may make other calls: ${changes.join("; ")}`];
}

/** All that there is to say of the gates themselves, but that they passed. */
export function judgementLines(judgement: Judgement): string[] {
  const { verdict, explanation } = judgement;
  const guessed = (verdict?.limits ?? []).filter(
    (check) => check.statistic !== undefined && check.doubt && check.result === "pass",
  );
  return [
    ...earlierAttempts(judgement).map((text, i) => `attempt ${i + 1} failed: ${text}`),
    ...(verdict ? failureTexts(verdict).map((text) => `gate failed: ${text}`) : []),
    ...guessed.map(limitText),
    ...(judgement.retryDoubt === undefined ? [] : [judgement.retryDoubt]),
    ...platformLines(judgement),
    ...(explanation ? [...explanationNotes(explanation), ...leadingCallers(explanation)] : []),
  ];
}
