/** A verdict as tables, as a job summary and as metrics. */
import { keyText } from "../../../counting/selection.ts";
import { markdownTable, markdownText } from "../../../output/markdown.ts";
import { memberColumns, table, type Column, type Table } from "../../../output/report.ts";
import { labels, metric, type Series } from "../../metrics/exposition.ts";
import type { CheckResult } from "../limits.ts";
import type { Judgement } from "../outcome.ts";
import type { StatisticCheck } from "../statistic-check.ts";
import type { KeyCheck, LimitCheck } from "../verdict.ts";
import { explanationTable } from "./explanation.ts";
import { checkColumns } from "./statistics.ts";
import { changed, differenceText, hasPassed } from "./wording.ts";

const resultColumn = {
  title: "result",
  value: ({ result, isIgnored }: { result: CheckResult; isIgnored?: boolean }) =>
    isIgnored ? "ignored" : result === "fail" ? "FAIL" : result,
};

const countColumns: Column<LimitCheck>[] = [
  { title: "limit", kind: "count", value: ({ bound }) => bound },
  ...memberColumns({ value: "count", matched: "count" }),
];

const limitsTable = <Check extends LimitCheck | StatisticCheck>(limits: Check[], columns: Column<Check>[]): Table =>
  table(limits, [
    resultColumn,
    { title: "keys", value: ({ glob }) => glob },
    { title: "gate", value: ({ kind }) => kind },
    ...columns,
    ...(limits.some(({ undecided }) => undecided !== 0n) ? memberColumns({ undecided: "count" }) : []),
  ]);

const changesTable = (keys: readonly KeyCheck[]): Table =>
  table(keys, [
    resultColumn,
    { title: "key", value: ({ key }) => keyText(key) },
    { title: "change", value: ({ change }) => change },
    { title: "baseline", kind: "count", value: ({ before }) => before.value },
    { title: "value", kind: "count", value: ({ value }) => value },
    { title: "difference", kind: "number", value: ({ before, value }) => differenceText(before.value, value) },
    { title: "allowed", kind: "count", value: ({ allowed }) => allowed ?? "any" },
  ]);

export function verdictTables({ verdict, explanation }: Judgement): Table[] {
  if (!verdict) return [];
  const counts = verdict.limits.filter((check) => check.statistic === undefined);
  const statistics = verdict.limits.filter((check) => check.statistic !== undefined);
  return [
    limitsTable(counts, countColumns),
    limitsTable(statistics, checkColumns),
    changesTable(changed(verdict)),
    ...(explanation ? [explanationTable(explanation)] : []),
  ].filter(({ rowCount }) => rowCount > 0);
}

/** For a job summary: the verdict first, then `lines`, and the counts folded away. */
export function* markdownSummary(judgement: Judgement, lines: readonly string[], counts: Table): Iterable<string> {
  const { name, interruption, end, verdict } = judgement;
  const title = (interruption ?? end)?.status ? "the command failed" : `gate ${verdict?.passed ? "passed" : "failed"}`;
  yield `### hitctl: ${name === undefined ? "" : `${markdownText(name)}: `}${title}\n\n`;
  for (const line of lines) if (line !== title) yield `- ${markdownText(line)}\n`;
  for (const one of verdictTables(judgement)) yield* ["\n", ...markdownTable(one)];
  yield "\n<details><summary>All counts</summary>\n\n";
  yield* markdownTable(counts);
  // The blank line ends the HTML, so that another run's summary may follow in the same file.
  yield "\n</details>\n\n";
}

/** The metrics' names start with `prefix`, and `common` has the labels that they share. */
export function* verdictMetrics(judgement: Judgement, prefix: string, common: string): Iterable<string> {
  const { verdict, attempts } = judgement;
  if (!verdict) return;
  yield* metric(`${prefix}gate_passed`, "1 if every gate passed.", [[common, hasPassed(judgement, verdict)]]);
  if (attempts) yield* metric(`${prefix}attempts`, "How many attempts --retry made.", [[common, attempts.length]]);
  const limits = verdict.limits.map(
    ({ kind, glob, statistic, bound, result }) =>
      `${common},${labels({ kind, glob, statistic, limit: bound, result })}`,
  );
  const series = [...new Set(limits)].map((text): Series => [text, 1]);
  yield* metric(`${prefix}limit`, "1 for each limit, whose result is pass, fail or undecided.", series);
}
