/** The report of `run` or `stat` with gates or --repeat. */
import { plural, shellWord } from "../../../common/text.ts";
import { statsOf } from "../../../counting/counter.ts";
import { keyText } from "../../../counting/selection.ts";
import {
  countsReport,
  countsSummary,
  countsTable,
  rowJson,
  type CellJson,
  type CountsJson,
} from "../../../output/counts.ts";
import { keyMembers, type KeyJson } from "../../../output/json.ts";
import { workloadJson, type Signed, type WorkloadJson } from "../../../output/json-members.ts";
import { caveatLine } from "../../../output/print.ts";
import type { Column, Format, Report, Table } from "../../../output/report.ts";
import { runLabels, runMetrics } from "../../metrics/prometheus.ts";
import type { GatedOutcome } from "../outcome.ts";
import type { Spread, SpreadRow } from "../spread.ts";
import type { Unsteady } from "../unsteady.ts";
import { explanationSummary } from "./explanation.ts";
import { judgementJson, type JudgementJson } from "./verdict-json.ts";
import { markdownSummary, verdictMetrics, verdictTables } from "./verdict-views.ts";
import { endText, judgementLines, verdictSummary } from "./wording.ts";

/** What became of --save-baseline. */
export interface Saving {
  path: string;
  saved: boolean;
}

export type SpreadJson = Partial<Pick<Spread, "min" | "max">>;

interface SavingJson extends Saving {
  /** After `--repeat`: the judged keys whose counts differed between the runs, and the flags that would cover them. */
  unsteady?: (KeyJson & Omit<Spread, "key">)[];
  flags?: string[];
  /** If the first run stood apart, as with a cold cache: its total of the judged keys, and that of a usual run. */
  odd_first_run?: { total: Signed; usual: Signed };
}

export interface GatedJson
  extends CountsJson<CellJson & SpreadJson>, Pick<GatedOutcome, "repeat" | "rewrite" | "name">, JudgementJson {
  workload?: WorkloadJson;
  save_baseline?: SavingJson;
}

const MAX_LISTED_UNSTEADY = 8;

function outcomeJson(outcome: GatedOutcome, saving: Saving | undefined): GatedJson {
  const { result, end, repeat, rewrite, unsteady } = outcome;
  const keys = unsteady?.keys.map(({ key, value, min, max }) => ({ ...keyMembers(key), value, min, max }));
  return {
    ...countsReport(result).json(),
    ...(repeat && { rows: result.rows.map(rowJson) }),
    workload: end && workloadJson(end),
    repeat,
    rewrite,
    ...judgementJson(outcome),
    save_baseline: saving && { ...saving, unsteady: keys, flags: unsteady?.flags, odd_first_run: unsteady?.firstRun },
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

function summaryLines({ result, repeat, verdict, explanation }: GatedOutcome): string[] {
  const medians = repeat ? `; each value is the median of ${plural(repeat.runs, "run")}` : "";
  const pooled = repeat && statsOf(result.shape) ? ", and the statistics are of all their hits" : "";
  return [countsSummary(result) + medians + pooled, ...verdictSummary(verdict), ...explanationSummary(explanation)];
}

function unsteadyLines({ keys, flags, firstRun }: Unsteady): string[] {
  if (keys.length === 0) return ["every judged key was steady"];
  const listed = keys.slice(0, MAX_LISTED_UNSTEADY).map(({ key, min, max }) => `${keyText(key)} (${min} to ${max})`);
  const more = keys.length > listed.length ? ` and ${keys.length - listed.length} more` : "";
  const lines = [`${plural(keys.length, "key was", "keys were")} unsteady: ${listed.join(", ")}${more}`];
  if (firstRun) {
    const counts = `the first run counted ${firstRun.total} and the others about ${firstRun.usual}`;
    lines.push(`${counts}, as with a cold cache; that lets large rises pass, so run the command once before you save`);
  }
  if (flags.length > 0)
    lines.push(`to cover ${firstRun ? "the rest" : "them"}, save it with: ${flags.map(shellWord).join(" ")}`);
  return flags.length > 0 || firstRun ? lines : [...lines, "the tolerances cover them"];
}

/** What must reach whoever reads the log, whatever the format and wherever the report goes. */
export function verdictLines(outcome: GatedOutcome, saving: Saving | undefined): string[] {
  const { result, end, interruption, repeat, verdict, attempts = [], unsteady } = outcome;
  const lines = judgementLines(outcome);
  if (statsOf(result.shape) && (verdict?.baseline ?? saving) && !verdict?.limits.some(({ statistic }) => statistic))
    lines.push(`a baseline judges hits alone; to bound ${statsOf(result.shape)}, add a limit such as --max '*=p99:N'`);
  if (end?.status) lines.push(endText(end) + (repeat ? ` in run ${repeat.runs} of ${repeat.requested}` : ""));
  else if (interruption) lines.push(`interrupted by ${interruption.signal}${repeat ? ` in run ${repeat.runs}` : ""}`);
  else if (verdict?.passed) lines.push(`gate passed${attempts.length > 1 ? ` in attempt ${attempts.length}` : ""}`);
  if (saving)
    lines.push(saving.saved ? `saved the baseline ${saving.path}` : `did not save the baseline ${saving.path}`);
  return [...lines, ...(saving?.saved && unsteady ? unsteadyLines(unsteady) : [])];
}

/** A CSV file holds one table, so there the verdict is left to stderr. */
export function gatedReport(outcome: GatedOutcome, saving: Saving | undefined, format: Format): Report<GatedJson> {
  const { result, verdict } = outcome;
  const lines = (): string[] => [
    ...verdictLines(outcome, saving),
    ...result.caveats.map(caveatLine),
    ...summaryLines(outcome),
  ];
  return {
    json: () => outcomeJson(outcome, saving),
    tables: () => [spreadTable(outcome), ...(format === "csv" ? [] : verdictTables(outcome))],
    notes: summaryLines(outcome),
    caveats: result.caveats,
    formats: {
      *prometheus() {
        yield* runMetrics(result, outcome);
        yield* verdictMetrics(outcome, "hitctl_run_", runLabels(result, outcome.name));
      },
      ...(verdict && { markdown: () => markdownSummary(outcome, lines(), spreadTable(outcome)) }),
    },
  };
}
