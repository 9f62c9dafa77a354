/** A verdict in words, shared by every format. */
import type { KeyCheck, LimitCheck, Verdict } from "../verdict.ts";
import type { StatisticCheck } from "../statistic-check.ts";
import { statisticText } from "./statistics.ts";
import { plural } from "../../../common/text.ts";
import type { WorkloadEnd } from "../../../workload/workload.ts";
import { keyText } from "../../../counting/selection.ts";

const MAX_LISTED_FAILURES = 20;

const IN_DOUBT = "undecided, since the result is inexact";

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

export function changeText({ key, change, before, value, allowed, result }: KeyCheck): string {
  const story = {
    rose: `rose from ${before.value} to ${value}`,
    fell: `fell from ${before.value} to ${value}`,
    appeared: `appeared with ${value}`,
    vanished: `vanished from ${before.value}`,
    unchanged: `is unchanged at ${value}`,
  };
  const allowance = allowed === null ? "" : `; at most ${allowed} passes`;
  return `${keyText(key)} ${story[change]}${allowance}${result === "undecided" ? `: ${IN_DOUBT}` : ""}`;
}

export const inexactText = ({ exactness }: Verdict): string =>
  `the result is inexact (${exactness.faults.map(({ code }) => code).join(", ")}); --allow-inexact accepts that`;

export const endText = ({ signal, exitCode }: WorkloadEnd): string =>
  signal === null ? `the command exited with status ${exitCode}` : `the command was killed by ${signal}`;

export function failureTexts(verdict: Verdict): string[] {
  const texts = [
    ...(verdict.exactness.passed ? [] : [inexactText(verdict)]),
    ...verdict.limits.filter(({ result }) => result === "fail").map(limitText),
    ...(verdict.baseline?.keys ?? []).filter(({ result }) => result === "fail").map(changeText),
    ...verdict.limits.filter(({ result }) => result === "undecided").map(limitText),
  ];
  const rest = texts.splice(MAX_LISTED_FAILURES);
  return rest.length > 0 ? [...texts, `and ${rest.length} more`] : texts;
}

export function changeCounts(keys: readonly KeyCheck[]): Record<KeyCheck["change"], number> {
  const counts = { rose: 0, appeared: 0, fell: 0, vanished: 0, unchanged: 0 };
  for (const { change } of keys) counts[change]++;
  return counts;
}

export function baselineSummary({ path, keys }: NonNullable<Verdict["baseline"]>): string {
  const parts = Object.entries(changeCounts(keys)).flatMap(([kind, count]) => (count > 0 ? `${count} ${kind}` : []));
  return `${plural(keys.length, "key")} compared with ${path}${parts.length > 0 ? ": " : ""}${parts.join(", ")}`;
}
