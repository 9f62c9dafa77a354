/** What `stat` writes for each interval, and what its answer has beyond that of `run`. */
import type { CountResult } from "../../counting/result.ts";
import { countsJson, countsSummary, countsTable, type CountsJson } from "../../output/counts.ts";
import { csvTable } from "../../output/csv.ts";
import { secondsJson, type Real, type Time, type Timed } from "../../output/json-members.ts";
import { withElapsed, type Report, type Table } from "../../output/report.ts";
import type { Interval } from "./intervals.ts";

export interface IntervalJson extends CountsJson {
  type: "interval";
  /** When the interval ended. */
  time: Time;
  interval_seconds: Real;
  /** From the start of the count to the end of the interval. */
  elapsed_seconds: Real;
}

export type TotalJson<Json> = Timed<{ type: "total" } & Json>;

/** One heading serves a whole stream, so the columns that only some results have are left out. */
function* streamCsv(result: CountResult, time: string, isFirst: boolean): Iterable<string> {
  const counts = countsTable(result);
  const width = counts.headings.findLastIndex(({ kind }) => kind === "count") + 1;
  const own = counts.headings
    .slice(0, width)
    .map((heading) =>
      ["time", "exact"].includes(heading.title) ? { ...heading, title: `key.${heading.title}` } : heading,
    );
  const table: Table = {
    headings: [{ title: "time" }, ...own, { title: "exact" }],
    rowCount: counts.rowCount,
    *rows() {
      for (const row of counts.rows(true)) yield [time, ...row.slice(0, width), result.exact];
    },
  };
  let line = 0;
  for (const text of csvTable(table)) if (line++ > 0 || isFirst) yield text;
}

export function intervalReport(result: CountResult, interval: Interval, isFirst: boolean): Report<IntervalJson> {
  const { time, seconds, elapsed } = interval;
  const timing = {
    time: time.toISOString(),
    interval_seconds: secondsJson(seconds),
    elapsed_seconds: secondsJson(elapsed),
  };
  return {
    json: () => ({ type: "interval", ...timing, ...countsJson(result) }),
    tables: () => [countsTable(result)],
    notes: [`${time.toTimeString().slice(0, 8)}, ${seconds.toFixed(2)} s: ${countsSummary(result)}`],
    // The notes on the target were given at the start, and come again with the total.
    caveats: result.exact ? [] : result.caveats,
    formats: { csv: () => streamCsv(result, timing.time, isFirst) },
  };
}

/** The answer for the whole time. After intervals, its CSV rows go on under their heading. */
export function timedReport<Json extends object>(
  report: Report<Json>,
  { result, seconds, hadIntervals }: { result: CountResult; seconds: number; hadIntervals: boolean },
): Report<TotalJson<Json>> {
  const formats = { ...report.formats, ...(hadIntervals && { csv: () => streamCsv(result, "total", false) }) };
  return withElapsed({ ...report, json: () => ({ type: "total" as const, ...report.json() }), formats }, seconds);
}
