/** A verdict in words, shared by every format. */
import { keyText } from "../model/cells.ts";
import { changeKinds, type KeyCheck, type LimitCheck, type Verdict } from "../model/gates/verdict.ts";
import { plural } from "../model/text.ts";
import type { WorkloadEnd } from "../model/workload.ts";

const MAX_LISTED_FAILURES = 20;

export function limitText({ kind, glob, bound, value, undecided, passed }: LimitCheck): string {
  const relation = passed ? "within" : kind === "max" ? "above" : "below";
  const verdict = `${relation} its ${kind} of ${bound}`;
  if (passed || (kind === "max" ? value > bound : value < bound)) return `${glob} is ${value}, ${verdict}`;
  const doubt = `keys that were unreadable, cut or unnamed may make it ${value + undecided}`;
  return `${glob} is ${value}, but ${doubt}, ${verdict}; --allow-inexact leaves those out`;
}

export function changeText({ key, change, before, value, allowed }: KeyCheck): string {
  const story = {
    rose: `rose from ${before.value} to ${value}`,
    fell: `fell from ${before.value} to ${value}`,
    appeared: `appeared with ${value}`,
    vanished: `vanished from ${before.value}`,
    unchanged: `is unchanged at ${value}`,
  };
  return `${keyText(key)} ${story[change]}${allowed === undefined ? "" : `; at most ${allowed} passes`}`;
}

export const inexactText = ({ exactness }: Verdict): string =>
  `the result is inexact (${exactness.faults.map(({ code }) => code).join(", ")}); --allow-inexact accepts that`;

export const endText = ({ signal, exitCode }: WorkloadEnd): string =>
  signal === null ? `the command exited with status ${exitCode}` : `the command was killed by ${signal}`;

export function failureTexts(verdict: Verdict): string[] {
  const texts = [
    ...(verdict.exactness.passed ? [] : [inexactText(verdict)]),
    ...verdict.limits.filter(({ passed }) => !passed).map(limitText),
    ...(verdict.baseline?.keys ?? []).filter(({ passed }) => !passed).map(changeText),
  ];
  const rest = texts.splice(MAX_LISTED_FAILURES);
  return rest.length > 0 ? [...texts, `and ${rest.length} more`] : texts;
}

export const changeCounts = (keys: readonly KeyCheck[]): [KeyCheck["change"], number][] =>
  changeKinds.map((kind) => [kind, keys.filter(({ change }) => change === kind).length]);

export function baselineSummary({ path, keys }: NonNullable<Verdict["baseline"]>): string {
  const parts = changeCounts(keys).flatMap(([kind, count]) => (count > 0 ? `${count} ${kind}` : []));
  return `${plural(keys.length, "key")} compared with ${path}${parts.length > 0 ? ": " : ""}${parts.join(", ")}`;
}
