/** What `counter watch` writes for each sample. */
import type { RateRow, RateSample, Change } from "./rates.ts";
import {
  countsJson,
  countsSummary,
  countsTable,
  cpuLabel,
  placeText,
  rowJson,
  type CountsJson,
  type CellJson,
} from "../../output/counts.ts";
import { statsOf } from "../../counting/counter.ts";
import { statisticNames, statisticsOf } from "../../counting/statistics.ts";
import { statisticIn, type StatisticsJson } from "../../output/statistics.ts";
import { csvLine } from "../../output/csv.ts";
import type { Column, Datum, Report } from "../../output/report.ts";
import { secondsJson, type Time, type Real } from "../../output/json-members.ts";

interface SampleRowJson extends CellJson, Change {
  /** Of all the hits that `value` counts. `stats` is of this interval's, and is left out if they were not kept. */
  total_stats?: StatisticsJson;
}

export interface SampleJson extends CountsJson<SampleRowJson>, Change, Pick<RateSample, "reset"> {
  type: "sample";
  counter: string;
  time: Time;
  /** Since the sample before; null in the first. */
  interval_seconds: Real | null;
}

export const RESET_TEXT = "the counter was cleared or lowered, so this interval has no rates";

/** Whole hits a second, unless that would hide a slow rate. */
export const roundedRate = (rate: number): number =>
  Number(rate.toFixed(Math.abs(rate) < 0.1 ? 3 : Math.abs(rate) < 100 ? 1 : 0));

export const clockText = (time: Date): string => time.toTimeString().slice(0, 8);

function sampleJson(counter: string, sample: RateSample): SampleJson {
  const { time, seconds, reset, delta, rate } = sample;
  const timing = { time: time.toISOString(), interval_seconds: seconds === null ? null : secondsJson(seconds) };
  const rows = sample.rows.map(({ identity, totalStats, ...row }) => ({
    ...rowJson(row),
    total_stats: totalStats && statisticsOf(totalStats),
  }));
  return { type: "sample", counter, ...timing, reset, delta, rate, ...countsJson(sample), rows };
}

const rateColumns: Column<RateRow>[] = [
  { title: "delta", kind: "count", value: ({ delta }) => delta ?? undefined },
  { title: "rate/s", kind: "count", value: ({ rate }) => (rate === null ? undefined : roundedRate(rate)) },
];

/** The columns are fixed, so that one heading serves the whole stream. */
function* sampleCsv({ time, rows, exact, perCpu, shape }: RateSample, isFirst: boolean): Iterable<string> {
  const ifPerCpu = (datum: Datum): Datum[] => (perCpu ? [datum] : []);
  const names = statsOf(shape) === undefined ? [] : statisticNames;
  if (isFirst) yield csvLine(["time", "key", ...ifPerCpu("cpu"), "value", "delta", "rate", ...names, "exact"]);
  for (const row of rows) {
    const { cpu, value, delta, rate } = row;
    const numbers = [value, delta, rate, ...names.map((name) => statisticIn(row, name))];
    yield csvLine([time.toISOString(), placeText(row), ...ifPerCpu(cpuLabel(cpu)), ...numbers, exact]);
  }
}

export function sampleReport(name: string, sample: RateSample): Report<SampleJson> {
  const pace = sample.rate === null ? "" : `, ${roundedRate(sample.rate)}/s`;
  return {
    json: () => sampleJson(name, sample),
    tables: () => [countsTable(sample, rateColumns)],
    notes: [`${clockText(sample.time)} ${countsSummary(sample)}${pace}`, ...(sample.reset ? [RESET_TEXT] : [])],
    caveats: sample.caveats,
    formats: { csv: () => sampleCsv(sample, sample.seconds === null) },
  };
}
