/** The report of `run` with gates or --repeat. */
import { keyText } from "../../../counting/cells.ts";
import type { CountResult } from "../../../counting/result.ts";
import { labels, metric, type Series } from "../../metrics/exposition.ts";
import type { GatedOutcome } from "../outcome.ts";
import type { SpreadRow } from "../spread.ts";
import type { CheckResult, KeyCheck, LimitCheck, Verdict } from "../verdict.ts";
import { plural } from "../../../common/text.ts";
import { countsJson, countsSummary, rowJson } from "../../../output/counts.ts";
import { baselineSummary, changeCounts, endText, failureTexts } from "./wording.ts";
import { keyMembers } from "../../../output/json.ts";
import { markdownTable, markdownText } from "../../../output/markdown.ts";
import { caveatLine } from "../../../output/print.ts";
import { runMetrics } from "../../metrics/prometheus.ts";
import { table, type Column, type Format, type Report, type Table } from "../../../output/report.ts";
import { widerCountsTable } from "../../../output/wider-counts.ts";

/** What became of --save-baseline. */
export interface Saving {
  path: string;
  saved: boolean;
}

const changed = ({ baseline }: Verdict): KeyCheck[] =>
  (baseline?.keys ?? []).filter(({ change }) => change !== "unchanged");

/** A command that broke off early meets any max, and a pipe to jq hides its exit status. */
const hasPassed = ({ end, interruption, verdict }: GatedOutcome): boolean | undefined =>
  verdict && verdict.passed && (interruption ?? end).status === 0;

const resultMembers = (result: CheckResult): object => ({ passed: result === "pass", result });

function verdictJson(outcome: GatedOutcome, verdict: Verdict): object {
  const { exactness, limits, baseline } = verdict;
  return {
    passed: hasPassed(outcome),
    exactness: { passed: exactness.passed, caveats: exactness.faults.map(({ code }) => code) },
    limits: limits.map(({ kind, glob, bound, value, matched, undecided, result }) => ({
      kind,
      glob,
      limit: bound,
      value,
      matched,
      undecided,
      ...resultMembers(result),
    })),
    baseline: baseline && {
      path: baseline.path,
      ...Object.fromEntries(changeCounts(baseline.keys)),
      changes: changed(verdict).map(({ key, change, before: { value: was, min, max }, value, allowed, result }) => ({
        ...keyMembers(key),
        change,
        baseline: { value: was, min, max },
        value,
        allowed: allowed ?? null,
        ...resultMembers(result),
      })),
    },
  };
}

function outcomeJson(outcome: GatedOutcome, saving: Saving | undefined): object {
  const { result, end, repeat, verdict } = outcome;
  return {
    ...countsJson(result),
    ...(repeat && { rows: result.rows.map(rowJson) }),
    workload: { exit_code: end.exitCode, signal: end.signal },
    repeat,
    gate: verdict && verdictJson(outcome, verdict),
    save_baseline: saving,
  };
}

const spreadColumns: Column<SpreadRow>[] = [
  { title: "min", kind: "count", value: ({ min }) => min },
  { title: "max", kind: "count", value: ({ max }) => max },
  { title: "spread", kind: "count", value: ({ min, max }) => max - min },
];

const spreadTable = ({ result, repeat }: GatedOutcome): Table => widerCountsTable(result, repeat ? spreadColumns : []);

const resultColumn = {
  title: "result",
  value: ({ result }: { result: CheckResult }) => (result === "fail" ? "FAIL" : result),
};

const undecidedColumn: Column<LimitCheck> = { title: "undecided", kind: "count", value: ({ undecided }) => undecided };

const limitsTable = (limits: readonly LimitCheck[]): Table =>
  table<LimitCheck>(limits, [
    resultColumn,
    { title: "keys", value: ({ glob }) => glob },
    { title: "gate", value: ({ kind }) => kind },
    { title: "limit", kind: "count", value: ({ bound }) => bound },
    { title: "value", kind: "count", value: ({ value }) => value },
    { title: "matched", kind: "count", value: ({ matched }) => matched },
    ...(limits.some(({ undecided }) => undecided !== 0n) ? [undecidedColumn] : []),
  ]);

function differenceText({ before, value }: KeyCheck): string {
  const difference = value - before.value;
  const sign = difference > 0n ? "+" : "";
  const percent = ((100 * Number(difference)) / Math.abs(Number(before.value))).toFixed(1);
  return `${sign}${difference}${before.value === 0n ? "" : ` (${sign}${percent}%)`}`;
}

const changesTable = (keys: readonly KeyCheck[]): Table =>
  table<KeyCheck>(keys, [
    resultColumn,
    { title: "key", value: ({ key }) => keyText(key) },
    { title: "change", value: ({ change }) => change },
    { title: "baseline", kind: "count", value: ({ before }) => before.value },
    { title: "value", kind: "count", value: ({ value }) => value },
    { title: "difference", kind: "number", value: differenceText },
    { title: "allowed", kind: "count", value: ({ allowed }) => allowed ?? "any" },
  ]);

const verdictTables = (verdict: Verdict | undefined): Table[] =>
  verdict ? [limitsTable(verdict.limits), changesTable(changed(verdict))].filter(({ rowCount }) => rowCount > 0) : [];

function summaryLines({ result, repeat, verdict }: GatedOutcome): string[] {
  const medians = repeat ? `; each value is the median of ${plural(repeat.runs, "run")}` : "";
  return [countsSummary(result) + medians, ...(verdict?.baseline ? [baselineSummary(verdict.baseline)] : [])];
}

/** What must reach whoever reads the log, whatever the format and wherever the report goes. */
export function verdictLines(
  { end, interruption, repeat, verdict }: GatedOutcome,
  saving: Saving | undefined,
): string[] {
  const lines = verdict ? failureTexts(verdict).map((text) => `gate failed: ${text}`) : [];
  if (end.status !== 0) lines.push(endText(end) + (repeat ? ` in run ${repeat.runs} of ${repeat.requested}` : ""));
  else if (interruption) lines.push(`interrupted by ${interruption.signal} in run ${repeat?.runs}`);
  else if (verdict?.passed) lines.push("gate passed");
  if (saving)
    lines.push(saving.saved ? `saved the baseline ${saving.path}` : `did not save the baseline ${saving.path}`);
  return lines;
}

/** For a job summary: the verdict first, and the counts folded away. */
function* markdownSummary(outcome: GatedOutcome, verdict: Verdict, saving: Saving | undefined): Iterable<string> {
  const title =
    (outcome.interruption ?? outcome.end).status !== 0
      ? "the command failed"
      : `gate ${verdict.passed ? "passed" : "failed"}`;
  yield `### hitctl: ${title}\n\n`;
  const lines = [...verdictLines(outcome, saving), ...outcome.result.caveats.map(caveatLine), ...summaryLines(outcome)];
  for (const line of lines) if (line !== title) yield `- ${markdownText(line)}\n`;
  for (const one of verdictTables(verdict)) yield* ["\n", ...markdownTable(one)];
  yield "\n<details><summary>All counts</summary>\n\n";
  yield* markdownTable(spreadTable(outcome));
  yield "\n</details>\n";
}

/** A CSV file holds one table, so there the verdict is left to stderr. */
export function gatedReport(outcome: GatedOutcome, saving: Saving | undefined, format: Format): Report {
  const { result, end, verdict } = outcome;
  return {
    json: () => outcomeJson(outcome, saving),
    tables: () => [spreadTable(outcome), ...(format === "csv" ? [] : verdictTables(verdict))],
    notes: summaryLines(outcome),
    caveats: result.caveats,
    formats: {
      prometheus: () =>
        gatedMetrics(result, end.status, verdict && { ...verdict, passed: hasPassed(outcome) === true }),
      ...(verdict && { markdown: () => markdownSummary(outcome, verdict, saving) }),
    },
  };
}

function* gatedMetrics(result: CountResult, workloadStatus: number, verdict?: Verdict): Iterable<string> {
  const common = labels({ backend: result.backend });
  yield* runMetrics(result, workloadStatus);
  if (!verdict) return;
  yield* metric("hitctl_run_gate_passed", "1 if every gate passed.", [[common, verdict.passed]]);
  const limits = verdict.limits.map(
    ({ kind, glob, bound, result }) => `${common},${labels({ kind, glob, limit: bound, result })}`,
  );
  const series = [...new Set(limits)].map((text): Series => [text, 1]);
  yield* metric("hitctl_run_limit", "1 for each limit, whose result is pass, fail or undecided.", series);
}
