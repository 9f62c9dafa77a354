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

/** These are about samples, and leave the counters' totals alone. */
const sampleCaveats: readonly CaveatCode[] = ["records_lost", "symbols_unknown", "software_clock"];

/** An event as `-e` would name it. */
export function eventLabel({ name, user, kernel }: ProfileEvent): string {
  return user && kernel ? name : `${name}:${user ? "u" : "k"}`;
}

function heading({ backend, status }: Profile, caveats: readonly Caveat[]): HeadingJson {
  const { runningMask, events } = status;
  return {
    backend,
    running: runningMask !== 0,
    ...exactnessJson(caveats),
    events: events.map((event, counter) => ({ counter, ...event, running: ((runningMask >>> counter) & 1) === 1 })),
  };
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

const totalsOf = ({ counts, events }: ProfileStatus): bigint[] =>
  events.map((_, counter) => counts.reduce((sum, { values }) => sum + (values[counter] ?? 0n), 0n));

export function totalsJson(status: ProfileStatus): TotalsJson {
  const named = (values: bigint[]): TotalJson[] =>
    status.events.map(({ name }, counter) => ({ counter, event: name, value: values[counter] as bigint }));
  const rows = status.counts.flatMap(({ cpu, values }) => named(values).map((total) => ({ cpu, ...total })));
  return { totals: named(totalsOf(status)), rows };
}

function stateLine({ backend, status }: Profile): string {
  const labels = status.events.map((event, counter) => {
    const paused = status.runningMask !== 0 && !((status.runningMask >>> counter) & 1);
    return eventLabel(event) + (paused ? " (stopped)" : "");
  });
  return `${status.runningMask === 0 ? "sampled" : "sampling"} ${labels.join(", ")} into ${status.file} (${backend})`;
}

export function statisticsReport(profile: Profile): Report<StatisticsJson> {
  const { statistics, filtered, file, recordSize, startedAt, caveats } = profile.status;
  return {
    json: () => ({
      ...heading(profile, caveats),
      ...statistics,
      filtered,
      file,
      record_size: recordSize,
      started_at: new Date(startedAt).toISOString(),
    }),
    tables: () => [statisticsTable(profile.status)],
    notes: [stateLine(profile)],
    caveats,
  };
}

export function countsReport(profile: Profile): Report<EventCountsJson> {
  const { backend, status } = profile;
  const caveats = status.caveats.filter(({ code }) => !sampleCaveats.includes(code));
  const totals = totalsOf(status);
  const sums = status.events.map((event, counter) => `${totals[counter]} ${eventLabel(event)}`);
  return {
    json: () => ({ ...heading(profile, caveats), ...totalsJson(status) }),
    tables: () => [countsTable(status)],
    notes: [`total: ${sums.join(", ")} (${backend})`],
    caveats,
  };
}

/** Both, as `monitor` ends with. */
export function monitorReport(profile: Profile): Report<StatisticsJson & TotalsJson> {
  const report = statisticsReport(profile);
  return {
    ...report,
    json: () => ({ ...report.json(), ...totalsJson(profile.status) }),
    tables: () => [statisticsTable(profile.status), countsTable(profile.status)],
  };
}
