/** The stream of `notifier watch`. All that is the same for every hit is worked out once. */
import type { Caveat } from "../../counting/caveats.ts";
import type { NotifierStatus } from "../../counting/notifier.ts";
import { unitOf } from "../../counting/units.ts";
import { unitText } from "../../output/units.ts";
import { csvLine } from "../../output/csv.ts";
import { datumText, printable } from "../../output/escape.ts";
import { jsonString, jsonText, textTwin, type ValuesJson, type ValuesText } from "../../output/json.ts";
import type { StreamSource } from "./feed.ts";
import { LineEncoder } from "./line-encoder.ts";
import type { BackendName } from "../../counting/backend.ts";
import { type Token, type Exactness, exactnessJson } from "../../output/json-members.ts";
import { caveatsAbout } from "../../output/print.ts";
import { flattened, type Value } from "../../query/value.ts";

export interface WatchedNotifier {
  name: string;
  backend: BackendName;
  /** Over the notifier's whole life; undefined if it is gone. */
  status: NotifierStatus | undefined;
}

export interface WatchSummary {
  /** By this watch. */
  delivered: bigint;
  /** What no earlier watch has reported, so that successive summaries add up. */
  lost: bigint;
  notifiers: WatchedNotifier[];
}

/** Gives the lines of some records, in a buffer that the next call reuses. */
export type HitFormatter<Record = Value[]> = (records: readonly Record[]) => Buffer;

/** The text of a stream. Each record is exactly one line; what has no place in the stream is "". */
export interface WatchFormat<Record = Value[]> {
  header: string;
  hitFormatter(notifier: StreamSource): HitFormatter<Record>;
  lost(notifier: StreamSource, count: bigint): string;
  summary(summary: WatchSummary): string;
}

/** Null if a notifier was removed during the watch. */
type UnlessGone = bigint | null;
type TotalsJson = { notifier: string; backend: BackendName } & Record<"delivered" | "queued" | "lost", UnlessGone>;
export type HitJson = { type: "hit"; notifier: string; token: Token; captures: ValuesJson; captures_text?: ValuesText };
export type LostJson = { type: "lost"; notifier: string; count: bigint };
/** `unpaired` counts the hits that needed a start and had none, over the notifiers' whole lives. */
export type SummaryJson = { type: "summary"; queued: UnlessGone; unpaired: UnlessGone; totals: TotalsJson[] } & Omit<
  WatchSummary,
  "notifiers"
> &
  Exactness;
export type WatchJson = HitJson | LostJson | SummaryJson;

const jsonLine = (line: WatchJson): string => `${jsonText(line)}\n`;

const GONE: Caveat = { code: "cut_short", message: "it is gone or out of reach, so its queue and losses are unknown" };

export const watchCaveats = ({ notifiers }: WatchSummary): Caveat[] =>
  notifiers.flatMap(({ name, status }) => caveatsAbout(name, status?.caveats ?? [GONE]));

/** Null if a notifier is gone. */
const sumOf = ({ notifiers }: WatchSummary, member: "queued" | "unpaired"): bigint | null =>
  notifiers.reduce<bigint | null>(
    (sum, { status }) => (status && sum !== null ? sum + (status[member] ?? 0n) : null),
    0n,
  );

export const watchSummaryText = (summary: WatchSummary): string =>
  `${summary.delivered} delivered, ${summary.lost} lost, ${sumOf(summary, "queued") ?? "an unknown number"} still queued`;

export function summaryJson(summary: WatchSummary, caveats: readonly Caveat[]): SummaryJson {
  const [queued, unpaired] = [sumOf(summary, "queued"), sumOf(summary, "unpaired")];
  const totals = summary.notifiers.map(({ name, backend, status }) => ({
    notifier: name,
    backend,
    delivered: status?.delivered ?? null,
    queued: status?.queued ?? null,
    lost: status?.lost ?? null,
  }));
  const { delivered, lost } = summary;
  return { type: "summary", delivered, lost, queued, unpaired, ...exactnessJson(caveats), totals };
}

const json = (): WatchFormat => ({
  header: "",
  hitFormatter: ({ name, token, captures }) =>
    new LineEncoder({
      head: `{"type":"hit","notifier":${jsonString(name)},"token":"${token}","captures":{`,
      labels: captures.map((capture, i) => `${i > 0 ? "," : ""}${jsonString(capture)}:`),
      tail: "}}\n",
      text: jsonText,
      unsafeEnd: (record) =>
        `},"captures_text":${textTwin(captures.map((capture, i) => [capture, record[i] ?? null])).text}}\n`,
    }).encode,
  lost: ({ name }, count) => jsonLine({ type: "lost", notifier: name, count }),
  summary: (summary) => jsonLine(summaryJson(summary, watchCaveats(summary))),
});

/** Quoted where it could pass for several captures. */
export function fieldText(given: Exclude<Value, bigint>): string {
  const value = flattened(given);
  return value !== null && /[\s"]/.test(value) ? `"${printable(value).replaceAll('"', '\\"')}"` : datumText(value);
}

/** Gives the values of a record with the source's durations as people read them, such as `1.2ms`. */
export function durationsShown(source: StreamSource): (values: Value[], names?: readonly string[]) => Value[] {
  const times = source.captures.filter((name) => name.includes("duration") && unitOf(name, [source]) === "nanoseconds");
  if (times.length === 0) return (values) => values;
  return (values, names = source.captures) =>
    values.map((value, i) =>
      typeof value === "bigint" && times.includes(names[i] ?? "") ? unitText(value, "nanoseconds") : value,
    );
}

const lines = (): WatchFormat => ({
  header: "",
  hitFormatter(source) {
    const labels = source.captures.map((capture) => `  ${printable(capture)}=`);
    const { encode } = new LineEncoder({ head: source.name, labels, tail: "\n", text: fieldText });
    const shown = durationsShown(source);
    return (records) => encode(records.map((values) => shown(values)));
  },
  lost: ({ name }, count) => `# ${name} lost ${count}\n`,
  summary: () => "",
});

function csv(notifiers: readonly Pick<StreamSource, "captures">[]): WatchFormat {
  const columns = [...new Set(notifiers.flatMap(({ captures }) => captures))];
  return {
    header: csvLine(["type", "notifier", "token", "hits", ...columns]),
    hitFormatter({ name, token, captures }) {
      const places = columns.map((column) => captures.indexOf(column));
      const line = (values: Value[]): string => csvLine(["hit", name, token, 1, ...places.map((i) => values[i])]);
      return (records) => Buffer.from(records.map(line).join(""));
    },
    lost: ({ name, token }, count) => csvLine(["lost", name, token, count, ...columns.map(() => undefined)]),
    summary: () => "",
  };
}

export const watchFormats = { table: lines, json, csv };
