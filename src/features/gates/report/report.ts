/** The report of `run` or `stat` with gates or --repeat. */
import { labels, metric, type Series } from "../../metrics/exposition.ts";
import type { GatedOutcome } from "../gates.ts";
import type { SpreadRow, Spread } from "../spread.ts";
import type { CheckResult } from "../limits.ts";
import type { StatisticCheck } from "../statistic-check.ts";
import type { KeyCheck, LimitCheck, Verdict } from "../verdict.ts";
import { checkColumns, statisticJson, statisticText, type StatisticJson } from "./statistics.ts";
import { plural } from "../../../common/text.ts";
import {
  countsJson,
  countsSummary,
  countsTable,
  rowJson,
  type CountsJson,
  type CellJson,
} from "../../../output/counts.ts";
import { baselineSummary, changeCounts, endText, failureTexts } from "./wording.ts";
import { keyMembers, type KeyJson } from "../../../output/json.ts";
import { markdownTable, markdownText } from "../../../output/markdown.ts";
import { caveatLine } from "../../../output/print.ts";
import { runMetrics } from "../../metrics/prometheus.ts";
import { table, type Column, type Format, type Report, type Table, memberColumns } from "../../../output/report.ts";
import { type Signed, type WorkloadJson, workloadJson } from "../../../output/json-members.ts";
import type { CaveatCode } from "../../../counting/caveats.ts";
import { statsOf } from "../../../counting/counter.ts";
import { keyText } from "../../../counting/selection.ts";

/** What became of --save-baseline. */
export interface Saving {
  path: string;
  saved: boolean;
}

export type SpreadJson = Partial<Pick<Spread, "min" | "max">>;
type ResultJson = { passed: boolean; result: CheckResult };
type BoundJson = Pick<LimitCheck, "kind" | "glob" | "matched" | "undecided"> & { limit: Signed } & ResultJson;
type LimitJson = BoundJson & (Pick<LimitCheck, "value"> | StatisticJson);
type ChangeJson = KeyJson &
  Pick<KeyCheck, "change" | "value" | "allowed"> & { baseline: KeyCheck["before"] } & ResultJson;

interface VerdictJson {
  /** The command succeeded, and every check held. */
  passed: boolean;
  /** `caveats` has the codes that make the result inexact. */
  exactness: { passed: boolean; caveats: CaveatCode[] };
  limits: LimitJson[];
  baseline?: { path: string; changes: ChangeJson[] } & Record<KeyCheck["change"], number>;
}

export interface GatedJson extends CountsJson<CellJson & SpreadJson>, Pick<GatedOutcome, "repeat"> {
  workload?: WorkloadJson;
  gate?: VerdictJson;
  save_baseline?: Saving;
}

const changed = ({ baseline }: Verdict): KeyCheck[] =>
  (baseline?.keys ?? []).filter(({ change }) => change !== "unchanged");

/** A command that broke off early meets any max, and a pipe to jq hides its exit status. */
const hasPassed = ({ end, interruption }: GatedOutcome, { passed }: Verdict): boolean =>
  passed && !(interruption ?? end)?.status;

const resultJson = (result: CheckResult): ResultJson => ({ passed: result === "pass", result });

function limitJson(check: LimitCheck | StatisticCheck): LimitJson {
  const { kind, glob, bound, matched, undecided, result } = check;
  const found = check.statistic === undefined ? { value: check.value } : statisticJson(check);
  return { kind, glob, limit: bound, ...found, matched, undecided, ...resultJson(result) };
}

function changeJson({ key, change, before: { value: was, min, max }, value, allowed, result }: KeyCheck): ChangeJson {
  return { ...keyMembers(key), change, baseline: { value: was, min, max }, value, allowed, ...resultJson(result) };
}

function verdictJson(outcome: GatedOutcome, verdict: Verdict): VerdictJson {
  const { exactness, limits, baseline } = verdict;
  const changes = changed(verdict).map(changeJson);
  return {
    passed: hasPassed(outcome, verdict),
    exactness: { passed: exactness.passed, caveats: exactness.faults.map(({ code }) => code) },
    limits: limits.map(limitJson),
    baseline: baseline && { path: baseline.path, ...changeCounts(baseline.keys), changes },
  };
}

function outcomeJson(outcome: GatedOutcome, saving: Saving | undefined): GatedJson {
  const { result, end, repeat, verdict } = outcome;
  return {
    ...countsJson(result),
    ...(repeat && { rows: result.rows.map(rowJson) }),
    workload: end && workloadJson(end),
    repeat,
    gate: verdict && verdictJson(outcome, verdict),
    save_baseline: saving,
  };
}

/** Statistics have a min and a max of their own, so beside them these titles take a suffix. */
const spreadColumns = (suffix: string): Column<SpreadRow>[] => [
  { title: `min${suffix}`, kind: "count", value: ({ min }) => min },
  { title: `max${suffix}`, kind: "count", value: ({ max }) => max },
  { title: "spread", kind: "count", value: ({ min, max }) => max - min },
];

const spreadTable = ({ result, repeat }: GatedOutcome): Table =>
  countsTable(result, repeat ? spreadColumns(statsOf(result.shape) ? "_hits" : "") : []);

const resultColumn = {
  title: "result",
  value: ({ result }: { result: CheckResult }) => (result === "fail" ? "FAIL" : result),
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

function differenceText({ before, value }: KeyCheck): string {
  const difference = value - before.value;
  const sign = difference > 0n ? "+" : "";
  const percent = ((100 * Number(difference)) / Math.abs(Number(before.value))).toFixed(1);
  return `${sign}${difference}${before.value === 0n ? "" : ` (${sign}${percent}%)`}`;
}

const changesTable = (keys: readonly KeyCheck[]): Table =>
  table(keys, [
    resultColumn,
    { title: "key", value: ({ key }) => keyText(key) },
    { title: "change", value: ({ change }) => change },
    { title: "baseline", kind: "count", value: ({ before }) => before.value },
    { title: "value", kind: "count", value: ({ value }) => value },
    { title: "difference", kind: "number", value: differenceText },
    { title: "allowed", kind: "count", value: ({ allowed }) => allowed ?? "any" },
  ]);

function verdictTables(verdict: Verdict | undefined): Table[] {
  if (!verdict) return [];
  const counts = verdict.limits.filter((check) => check.statistic === undefined);
  const statistics = verdict.limits.filter((check) => check.statistic !== undefined);
  const tables = [limitsTable(counts, countColumns), limitsTable(statistics, checkColumns)];
  return [...tables, changesTable(changed(verdict))].filter(({ rowCount }) => rowCount > 0);
}

function summaryLines({ result, repeat, verdict }: GatedOutcome): string[] {
  const medians = repeat ? `; each value is the median of ${plural(repeat.runs, "run")}` : "";
  const pooled = repeat && statsOf(result.shape) ? ", and the statistics are of all their hits" : "";
  return [countsSummary(result) + medians + pooled, ...(verdict?.baseline ? [baselineSummary(verdict.baseline)] : [])];
}

/** What must reach whoever reads the log, whatever the format and wherever the report goes. */
export function verdictLines(
  { result, end, interruption, repeat, verdict }: GatedOutcome,
  saving: Saving | undefined,
): string[] {
  const lines = verdict ? failureTexts(verdict).map((text) => `gate failed: ${text}`) : [];
  const statistics = (verdict?.limits ?? []).filter((check) => check.statistic !== undefined);
  lines.push(...statistics.filter((check) => check.doubt && check.result === "pass").map(statisticText));
  if (statsOf(result.shape) && (verdict?.baseline ?? saving) && statistics.length === 0)
    lines.push(`a baseline judges hits alone; to bound ${statsOf(result.shape)}, add a limit such as --max '*=p99:N'`);
  if (end?.status) lines.push(endText(end) + (repeat ? ` in run ${repeat.runs} of ${repeat.requested}` : ""));
  else if (interruption) lines.push(`interrupted by ${interruption.signal} in run ${repeat?.runs}`);
  else if (verdict?.passed) lines.push("gate passed");
  if (saving)
    lines.push(saving.saved ? `saved the baseline ${saving.path}` : `did not save the baseline ${saving.path}`);
  return lines;
}

/** For a job summary: the verdict first, and the counts folded away. */
function* markdownSummary(outcome: GatedOutcome, verdict: Verdict, saving: Saving | undefined): Iterable<string> {
  const hasFailed = (outcome.interruption ?? outcome.end)?.status;
  const title = hasFailed ? "the command failed" : `gate ${verdict.passed ? "passed" : "failed"}`;
  yield `### hitctl: ${title}\n\n`;
  const lines = [...verdictLines(outcome, saving), ...outcome.result.caveats.map(caveatLine), ...summaryLines(outcome)];
  for (const line of lines) if (line !== title) yield `- ${markdownText(line)}\n`;
  for (const one of verdictTables(verdict)) yield* ["\n", ...markdownTable(one)];
  yield "\n<details><summary>All counts</summary>\n\n";
  yield* markdownTable(spreadTable(outcome));
  yield "\n</details>\n";
}

/** A CSV file holds one table, so there the verdict is left to stderr. */
export function gatedReport(outcome: GatedOutcome, saving: Saving | undefined, format: Format): Report<GatedJson> {
  const { result, verdict } = outcome;
  return {
    json: () => outcomeJson(outcome, saving),
    tables: () => [spreadTable(outcome), ...(format === "csv" ? [] : verdictTables(verdict))],
    notes: summaryLines(outcome),
    caveats: result.caveats,
    formats: {
      prometheus: () => gatedMetrics(outcome),
      ...(verdict && { markdown: () => markdownSummary(outcome, verdict, saving) }),
    },
  };
}

function* gatedMetrics(outcome: GatedOutcome): Iterable<string> {
  const { result, verdict } = outcome;
  const common = labels({ backend: result.backend });
  yield* runMetrics(result, outcome);
  if (!verdict) return;
  yield* metric("hitctl_run_gate_passed", "1 if every gate passed.", [[common, hasPassed(outcome, verdict)]]);
  const limits = verdict.limits.map(
    ({ kind, glob, statistic, bound, result }) =>
      `${common},${labels({ kind, glob, statistic, limit: bound, result })}`,
  );
  const series = [...new Set(limits)].map((text): Series => [text, 1]);
  yield* metric("hitctl_run_limit", "1 for each limit, whose result is pass, fail or undecided.", series);
}
