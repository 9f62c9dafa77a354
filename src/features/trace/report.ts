/** The stream of `trace`: that of `notifier watch`, in which each event may have captures of its own. */
import { plural } from "../../common/text.ts";
import { isExact, type Caveat } from "../../counting/caveats.ts";
import type { HitColumns, TracedHit } from "../../counting/look.ts";
import { datumText, printable } from "../../output/escape.ts";
import { workloadJson, type WorkloadJson } from "../../output/json-members.ts";
import { jsonText } from "../../output/json.ts";
import { markdownLine, markdownText } from "../../output/markdown.ts";
import { caveatLine } from "../../output/print.ts";
import { linuxErrnoName } from "../../abi/errno.ts";
import type { Value } from "../../query/value.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import { labels, metric } from "../metrics/exposition.ts";
import { durationsShown, fieldText, summaryJson, watchFormats, type HitFormatter } from "../watch/report.ts";
import type { HitJson, LostJson, SummaryJson, WatchFormat, WatchSummary } from "../watch/report.ts";

export interface TraceFormat extends Omit<WatchFormat<TracedHit>, "summary"> {
  summary(summary: WatchSummary, end: WorkloadEnd | undefined): string;
}

/** `hits` is `delivered` plus `lost`. Only the trace of a command has `workload`. */
export type TraceJson = HitJson | LostJson | (SummaryJson & { hits: bigint; workload?: WorkloadJson });

export const traceCaveats = ({ notifiers }: WatchSummary): Caveat[] =>
  notifiers.flatMap(({ status }) => status?.caveats ?? [{ code: "cut_short", message: "the losses are not known" }]);

export const traceSummaryText = (summary: WatchSummary): string => {
  const { delivered, lost, notifiers } = summary;
  const exactness = isExact(traceCaveats(summary)) ? "exact" : "inexact";
  return `${plural(delivered + lost, "hit")} = ${delivered} delivered + ${lost} lost (${exactness}, ${notifiers[0]?.backend})`;
};

/** Most strings need no quotes and no escapes, which is much quicker to see than to work out. */
const isPlain = (text: string): boolean => /^[!#-~]{2,}$/.test(text) && text !== "null";

const valueText = (value: Value | undefined = null): string =>
  typeof value === "bigint" || (typeof value === "string" && isPlain(value)) ? `${value}` : fieldText(value);

/** What goes before each value, for each event's list of names. */
const labelsByNames = new WeakMap<TracedHit["names"], string[]>();

function assignments({ names, values }: TracedHit, from: number): string {
  let heads = labelsByNames.get(names);
  if (!heads) labelsByNames.set(names, (heads = names.map((name) => `${printable(name)}=`)));
  let text = "";
  for (let i = from; i < heads.length; i++) text += `${i > from ? " " : ""}${heads[i]}${valueText(values[i])}`;
  return text;
}

const eachLine =
  (line: (hit: TracedHit) => string): TraceFormat["hitFormatter"] =>
  (source) => {
    const shown = durationsShown(source);
    return (hits) =>
      Buffer.from(hits.map(({ names, values }) => line({ names, values: shown(values, names) })).join(""));
  };

let lastSecond = { utc: "", local: "" };

/** The time of day here, to the microsecond, from a time in RFC 3339. */
function clockText(time: string): string {
  const utc = time.slice(0, 19);
  if (utc !== lastSecond.utc) lastSecond = { utc, local: new Date(`${utc}Z`).toTimeString().slice(0, 8) };
  return lastSecond.local + time.slice(19, 26);
}

/** Such as `09:41:07.204118 nginx[4242] syscall-exit:openat filename=/srv/a ret=-2 (ENOENT)`. */
function usualLine(hit: TracedHit): string {
  const { names, values } = hit;
  const valueOf = (name: string): Value | undefined => values[names.indexOf(name)];
  const [time, pid, event, ret] = [valueOf("time"), valueOf("pid"), valueOf("event"), valueOf("ret")];
  const errno =
    typeof ret === "bigint" && ret < 0n && String(event).startsWith("syscall") && linuxErrnoName(-Number(ret));
  const parts = [
    typeof time === "string" && clockText(time),
    pid !== undefined && `${valueText(valueOf("comm"))}[${pid}]`,
    valueText(event),
    assignments(hit, names.indexOf("event") + 1),
    errno && `(${errno})`,
  ];
  return `${parts.filter(Boolean).join(" ")}\n`;
}

const table = (_: HitColumns, isUsual: boolean): TraceFormat => ({
  header: "",
  hitFormatter: eachLine(isUsual ? usualLine : (hit) => `${assignments(hit, 0)}\n`),
  lost: (_source, count) => `# lost ${count}\n`,
  summary: () => "",
});

function json(): TraceFormat {
  const format = watchFormats.json();
  return {
    ...format,
    hitFormatter(source) {
      const encoders = new Map<TracedHit["names"], HitFormatter>();
      return (hits) => {
        const parts: Buffer[] = [];
        for (let first = 0, end = 1; first < hits.length; first = end++) {
          const { names } = hits[first] as TracedHit;
          while (hits[end]?.names === names) end++;
          const encode = encoders.get(names) ?? format.hitFormatter({ ...source, captures: names });
          encoders.set(names, encode);
          parts.push(Buffer.from(encode(hits.slice(first, end).map(({ values }) => values))));
        }
        return Buffer.concat(parts);
      };
    },
    summary(summary, end) {
      const own = { hits: summary.delivered + summary.lost, workload: end && workloadJson(end) };
      return `${jsonText({ ...summaryJson(summary, traceCaveats(summary)), ...own } satisfies TraceJson)}\n`;
    },
  };
}

/** Fields that not every event has share one last column. */
function fixedColumns({ captures, varies }: HitColumns): { titles: string[]; cells(hit: TracedHit): Value[] } {
  return {
    titles: [...captures, ...(varies ? ["fields"] : [])],
    cells: (hit) => [
      ...captures.map((name) => hit.values[hit.names.indexOf(name)] ?? null),
      ...(varies ? [assignments(hit, captures.length)] : []),
    ],
  };
}

function csv(columns: HitColumns): TraceFormat {
  const { titles, cells } = fixedColumns(columns);
  const format = watchFormats.csv([{ captures: titles }]);
  return {
    ...format,
    hitFormatter(source) {
      const encode = format.hitFormatter({ ...source, captures: titles });
      return (hits) => encode(hits.map(cells));
    },
  };
}

/** Any other line would end the table, so losses show only in the sum below it. */
function markdown(columns: HitColumns): TraceFormat {
  const { titles, cells } = fixedColumns(columns);
  return {
    header: markdownLine(titles.map(markdownText)) + markdownLine(titles.map(() => "---")),
    hitFormatter: eachLine((hit) => markdownLine(cells(hit).map((cell) => markdownText(datumText(cell))))),
    lost: () => "",
    summary: (summary) =>
      [...traceCaveats(summary).map(caveatLine), traceSummaryText(summary)]
        .map((line) => `\n${markdownText(line)}\n`)
        .join(""),
  };
}

/** Metrics have no place for a hit, so only the sum is written. */
const prometheus = (): TraceFormat => ({
  header: "",
  hitFormatter: eachLine(() => ""),
  lost: () => "",
  summary(summary) {
    const common = labels({ backend: summary.notifiers[0]?.backend });
    const codes = new Set(traceCaveats(summary).map(({ code }) => code));
    return [
      ...metric("hitctl_trace_delivered", "Hits whose record was read.", [[common, summary.delivered]]),
      ...metric("hitctl_trace_lost", "Hits that found the buffer full.", [[common, summary.lost]]),
      ...metric("hitctl_trace_exact", "1 if every hit was delivered or lost.", [
        [common, isExact(traceCaveats(summary))],
      ]),
      ...metric(
        "hitctl_trace_caveat",
        "1 for each caveat that the trace has.",
        [...codes].map((code) => [`${common},${labels({ code })}`, 1]),
      ),
    ].join("");
  },
});

/** `isUsual` says that the captures are not the user's choice. */
export const traceFormats = { table, json, csv, markdown, prometheus } satisfies Record<
  string,
  (columns: HitColumns, isUsual: boolean) => TraceFormat
>;
