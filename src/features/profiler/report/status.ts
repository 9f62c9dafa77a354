/** The reports of a profile's statistics and counters. */
import type { Caveat, CaveatCode } from "../../../counting/caveats.ts";
import {
  statisticNames,
  type Profile,
  type ProfileEvent,
  type ProfileStatus,
  type SamplingBackend,
  type Statistics,
} from "../../../counting/sampler.ts";
import { table, type Column, type Report, type Table } from "../../../output/report.ts";
import { type Exactness, type Time, exactnessJson } from "../../../output/json-members.ts";

export type EventJson = { counter: number } & ProfileEvent;
type HeadingJson = {
  backend: SamplingBackend;
  running: boolean;
  events: (EventJson & { running: boolean })[];
} & Exactness;
type SampleFileJson = { file: string | null; record_size: number; started_at: Time };
export type StatisticsJson = HeadingJson & Statistics & Pick<ProfileStatus, "filtered"> & SampleFileJson;
type TotalJson = { counter: number; event: string; value: bigint };
export type TotalsJson = { totals: TotalJson[]; rows: ({ cpu: number } & TotalJson)[] };
export type EventCountsJson = HeadingJson & TotalsJson;

/** The caveats that concern samples only, and so do not go with the counters' totals. */
const sampleCaveats: readonly CaveatCode[] = ["records_lost", "undersampled", "symbols_unknown", "software_clock"];

const NO_TOTALS = "the events have no totals, since this target's samples are picked from those of more processes";

/** An event as `-e` would name it. */
export function eventLabel({ name, user, kernel }: ProfileEvent): string {
  return user && kernel ? name : `${name}:${user ? "u" : "k"}`;
}

const isRunning = ({ runningMask }: ProfileStatus, counter: number): boolean => ((runningMask >>> counter) & 1) === 1;

function heading({ backend, status }: Profile, caveats: readonly Caveat[]): HeadingJson {
  const events = status.events.map((event, counter) => ({ counter, ...event, running: isRunning(status, counter) }));
  return { backend, running: status.runningMask !== 0, ...exactnessJson(caveats), events };
}

function statisticsTable({ statistics, filtered }: ProfileStatus): Table {
  const rows = statisticNames.map((name): [string, bigint] => [name, statistics[name]]);
  return table(filtered > 0n ? [...rows, ["filtered", filtered]] : rows, [
    { title: "statistic", value: ([name]) => name },
    { title: "value", kind: "count", value: ([, value]) => value },
  ]);
}

export function countsTable({ counts, events }: Pick<ProfileStatus, "counts" | "events">): Table {
  type Row = ProfileStatus["counts"][number];
  const columns = events.map((event, counter): Column<Row> => ({
    title: eventLabel(event),
    kind: "count",
    value: ({ values }) => values[counter],
  }));
  return table(counts, [{ title: "cpu", kind: "number", value: ({ cpu }) => cpu }, ...columns]);
}

export function totalsJson({ events, counts }: ProfileStatus): TotalsJson {
  const rows = counts.flatMap(({ cpu, values }) =>
    values.map((value, counter) => ({ cpu, counter, event: (events[counter] as ProfileEvent).name, value })),
  );
  const sumOf = (counter: number): bigint =>
    rows.reduce((sum, row) => (row.counter === counter ? sum + row.value : sum), 0n);
  const totals = events.map(({ name }, counter) => ({ counter, event: name, value: sumOf(counter) }));
  return { totals: counts.length > 0 ? totals : [], rows };
}

function stateLine({ backend, status }: Profile): string {
  const labels = status.events.map((event, counter) => {
    const paused = status.runningMask !== 0 && !isRunning(status, counter);
    return eventLabel(event) + (paused ? " (stopped)" : "");
  });
  return `${status.runningMask === 0 ? "sampled" : "sampling"} ${labels.join(", ")} into ${status.file} (${backend})`;
}

export function statisticsReport(profile: Profile): Report<StatisticsJson> {
  const { statistics, filtered, file, recordSize, startedAt, caveats } = profile.status;
  const sampleFile = { file, record_size: recordSize, started_at: new Date(startedAt).toISOString() };
  return {
    json: () => ({ ...heading(profile, caveats), ...statistics, filtered, ...sampleFile }),
    tables: () => [statisticsTable(profile.status)],
    notes: [stateLine(profile)],
    caveats,
  };
}

export function countsReport(profile: Profile): Report<EventCountsJson> {
  const { backend, status } = profile;
  const caveats = status.caveats.filter(({ code }) => !sampleCaveats.includes(code));
  const counted = totalsJson(status);
  const sums = status.events.map((event, counter) => `${counted.totals[counter]?.value} ${eventLabel(event)}`);
  return {
    json: () => ({ ...heading(profile, caveats), ...counted }),
    tables: () => [countsTable(status)],
    notes: [status.counts.length > 0 ? `total: ${sums.join(", ")} (${backend})` : NO_TOTALS],
    caveats,
  };
}

/** The statistics and the counters, with which `monitor` ends. */
export function monitorReport(profile: Profile): Report<StatisticsJson & TotalsJson> {
  const report = statisticsReport(profile);
  return {
    ...report,
    json: () => ({ ...report.json(), ...totalsJson(profile.status) }),
    tables: () => [statisticsTable(profile.status), countsTable(profile.status)].filter(({ rowCount }) => rowCount > 0),
  };
}
