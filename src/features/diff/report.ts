/** The report of `hitctl diff`. */
import { plural } from "../../common/text.ts";
import { isExact } from "../../counting/caveats.ts";
import { unitOf } from "../../counting/units.ts";
import { keyMembers, type KeyJson } from "../../output/json.ts";
import { exactnessJson, type Exactness, type Signed } from "../../output/json-members.ts";
import { caveatLine } from "../../output/print.ts";
import { memberColumns, table, type Column, type Format, type Report, type Table } from "../../output/report.ts";
import { unitText } from "../../output/units.ts";
import { judgementJson, type JudgementJson } from "../gates/report/verdict-json.ts";
import { markdownSummary, verdictMetrics, verdictTables } from "../gates/report/verdict-views.ts";
import {
  differenceText,
  endText,
  hasPassed,
  judgementLines,
  percentChange,
  verdictSummary,
} from "../gates/report/wording.ts";
import { labels, metric, rowLabeller, type Series } from "../metrics/exposition.ts";
import type { Diff, DiffRow } from "./diff.ts";
import type { SavedCounts } from "./saved-counts.ts";

type SideJson = { path: string; total: Signed; exact: boolean };
/** `change` is `new` less `old`. A key that a file lacks is 0 there. */
type RowJson = KeyJson & Record<"old" | "new" | "change", Signed> & Pick<DiffRow, "stats">;

export interface DiffJson extends Exactness, Pick<JudgementJson, "gate">, Pick<Diff, "name"> {
  old: SideJson;
  new: SideJson;
  rows: RowJson[];
}

const sides = ["old", "new"] as const;

const totalOf = ({ rows }: SavedCounts): bigint => rows.reduce((sum, { value }) => sum + value, 0n);
const sideJson = (side: SavedCounts): SideJson => ({
  path: side.path,
  total: totalOf(side),
  exact: isExact(side.caveats),
});

function statisticColumns({ counting: { stats, probes = [], since } }: Diff): Column<DiffRow>[] {
  const unit = unitOf(stats, [{ probes, since }]);
  return (["p50", "p99"] as const).flatMap((name) =>
    sides.map((side): Column<DiffRow> => {
      const value = (row: DiffRow): bigint | undefined => row.stats?.[side]?.[name] ?? undefined;
      const shown = (row: DiffRow): string | bigint | undefined =>
        unit && value(row) !== undefined ? unitText(value(row) ?? 0, unit) : value(row);
      return { title: `${side}_${name}`, kind: "count", value, shown };
    }),
  );
}

function rowsTable(diff: Diff, rows: readonly DiffRow[]): Table {
  const keyColumns = diff.counting.by.map((name): Column<DiffRow> => ({ title: name, value: ({ key }) => key[name] }));
  const signed = ({ change }: DiffRow): string => `${change > 0n ? "+" : ""}${change}`;
  return table(rows, [
    ...keyColumns,
    ...memberColumns({ old: "count", new: "count" }),
    { title: "change", kind: "number", value: ({ change }) => change, shown: signed },
    {
      title: "percent",
      kind: "number",
      value: (row) => (row.old === 0n ? undefined : Number(percentChange(row.old, row.new))),
      shown: (row) => (row.old === 0n ? "new" : `${row.change > 0n ? "+" : ""}${percentChange(row.old, row.new)}%`),
    },
    ...(rows.some(({ stats }) => stats) ? statisticColumns(diff) : []),
  ]);
}

/** Looks at a target that differ in length by more than this part say more about their lengths than about the target. */
const LENGTH_TOLERANCE = 0.05;

function lengthLines({ old: { seconds: was }, new: { seconds: is } }: Diff): string[] {
  if (was === undefined || is === undefined || Math.abs(is - was) <= LENGTH_TOLERANCE * was) return [];
  return [
    `the old count took ${was.toFixed(2)} s and the new one ${is.toFixed(2)} s; the values are totals, not rates`,
  ];
}

function summaryLines(diff: Diff): string[] {
  const [old, now] = [totalOf(diff.old), totalOf(diff.new)];
  const changed = diff.rows.filter(({ change }) => change !== 0n).length;
  const totals = `${diff.new.isProfile ? "samples" : "total"} ${old} to ${now}, ${differenceText(old, now)}`;
  const undescribed = [diff.old, diff.new].filter(({ counting }) => !counting.probes).map(({ path }) => path);
  return [
    `${totals}; ${changed} of ${plural(diff.rows.length, "key")} changed (${isExact(diff.caveats) ? "exact" : "inexact"})`,
    ...verdictSummary(diff.verdict),
    ...lengthLines(diff),
    ...undescribed.map((path) => `${path} does not say what it counted, so only its keys were checked`),
  ];
}

/** What must reach the log, whatever the format. */
export function diffLines(diff: Diff): string[] {
  const failed = [diff.old, diff.new].flatMap(({ path, end }) => (end ? `${path}: ${endText(end)}` : []));
  return [
    ...judgementLines(diff),
    ...failed,
    ...(diff.verdict && hasPassed(diff, diff.verdict) ? ["gate passed"] : []),
  ];
}

function* diffMetrics(diff: Diff, rows: readonly DiffRow[]): Iterable<string> {
  const common = labels({ old: diff.old.path, new: diff.new.path, run_name: diff.name });
  const labelsOf = rowLabeller({ columns: diff.counting.by.map((name) => ({ name })) }, common);
  const helps = { old: "Each key's old count.", new: "Each key's new count.", change: "The new count less the old." };
  for (const member of ["old", "new", "change"] as const)
    yield* metric(
      `hitctl_diff_${member}`,
      helps[member],
      rows.map((row): Series => [labelsOf(row), row[member]]),
    );
  yield* metric("hitctl_diff_exact", "1 if both files are exact.", [[common, isExact(diff.caveats)]]);
  yield* verdictMetrics(diff, "hitctl_diff_", common);
}

/** People are shown the keys that changed, and programs every key. A verdict's own table lists the changes. */
export function diffReport(diff: Diff, format: Format, limit: number | undefined): Report<DiffJson> {
  const isForPeople = format === "table" || format === "markdown";
  const rows = diff.rows.filter(({ change, stats }) => !isForPeople || change !== 0n || stats).slice(0, limit);
  const lines = (): string[] => [...diffLines(diff), ...diff.caveats.map(caveatLine), ...summaryLines(diff)];
  const isListedByVerdict = format === "table" && diff.verdict?.baseline !== undefined;
  return {
    json: () => ({
      ...exactnessJson(diff.caveats),
      old: sideJson(diff.old),
      new: sideJson(diff.new),
      rows: rows.map(({ key, ...values }) => ({ ...keyMembers(key), ...values })),
      gate: judgementJson(diff).gate,
    }),
    tables: () => [
      ...(isListedByVerdict ? [] : [rowsTable(diff, rows)]),
      ...(format === "csv" ? [] : verdictTables(diff)),
    ],
    notes: summaryLines(diff),
    caveats: diff.caveats,
    formats: {
      prometheus: () => diffMetrics(diff, rows),
      ...(diff.verdict && { markdown: () => markdownSummary(diff, lines(), rowsTable(diff, rows)) }),
    },
  };
}
