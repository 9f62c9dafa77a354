/** The reports of a profile's statistics and counters. */
import { isExact, type Caveat, type CaveatCode } from "../../../counting/caveats.ts";
import { statisticNames, type Profile, type ProfileEvent, type ProfileStatus } from "../../../counting/sampler.ts";
import { table, type Column, type Report, type Table } from "../../../output/report.ts";

/** These are about samples, and leave the counters' totals alone. */
const sampleCaveats: readonly CaveatCode[] = ["records_lost", "symbols_unknown", "software_clock"];

/** An event as `-e` would name it. */
export function eventLabel({ name, user, kernel }: ProfileEvent): string {
  return user && kernel ? name : `${name}:${user ? "u" : "k"}`;
}

function heading({ backend, status }: Profile, caveats: readonly Caveat[]): object {
  const { runningMask, events } = status;
  return {
    backend,
    running: runningMask !== 0,
    exact: isExact(caveats),
    caveats,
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

export function countsJson(status: ProfileStatus): { totals: object[]; rows: object[] } {
  const cell = (value: bigint, counter: number): object => ({
    counter,
    event: status.events[counter]?.name,
    value,
  });
  return {
    totals: totalsOf(status).map(cell),
    rows: status.counts.flatMap(({ cpu, values }) =>
      values.map((value, counter) => ({ cpu, ...cell(value, counter) })),
    ),
  };
}

function stateLine({ backend, status }: Profile): string {
  const labels = status.events.map((event, counter) => {
    const paused = status.runningMask !== 0 && !((status.runningMask >>> counter) & 1);
    return eventLabel(event) + (paused ? " (stopped)" : "");
  });
  return `${status.runningMask === 0 ? "sampled" : "sampling"} ${labels.join(", ")} into ${status.file} (${backend})`;
}

export function statisticsReport(profile: Profile): Report {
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

export function countsReport(profile: Profile): Report {
  const { backend, status } = profile;
  const caveats = status.caveats.filter(({ code }) => !sampleCaveats.includes(code));
  const totals = totalsOf(status);
  const sums = status.events.map((event, counter) => `${totals[counter]} ${eventLabel(event)}`);
  return {
    json: () => ({ ...heading(profile, caveats), ...countsJson(status) }),
    tables: () => [countsTable(status)],
    notes: [`total: ${sums.join(", ")} (${backend})`],
    caveats,
  };
}

/** Both, as `monitor` ends with. */
export function monitorReport(profile: Profile): Report {
  const report = statisticsReport(profile);
  return {
    ...report,
    json: () => ({ ...report.json(), ...countsJson(profile.status) }),
    tables: () => [statisticsTable(profile.status), countsTable(profile.status)],
  };
}
