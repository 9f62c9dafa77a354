/** The report of `export`. */
import { isExact, type Caveat } from "../../counting/caveats.ts";
import type { HitctlError } from "../../common/errors.ts";
import type { ObservedCounter, ObservedNotifier, ObservedProfile, Snapshot } from "./observe.ts";
import { countsJson, placeText, type CountsJson } from "../../output/counts.ts";
import { snapshotMetrics } from "./prometheus.ts";
import { table, type Format, type Report, type Table } from "../../output/report.ts";
import { type ErrorJson, type Exactness, exactnessJson } from "../../output/json-members.ts";
import type { BackendName } from "../../counting/backend.ts";
import type { Row } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import type { Statistics } from "../../counting/sampler.ts";
import type { NotifierStatus } from "../../counting/notifier.ts";
import { caveatsAbout } from "../../output/print.ts";

type Failed = { error: ErrorJson };
type ObjectJson<Read> = { name: string; backend?: BackendName } & (
  ({ backend: BackendName; enabled: boolean } & Read) | Failed
);
type ProfileJson = ({ backend: BackendName; running: boolean } & Exactness & Statistics) | Failed;

export interface ExportJson {
  counters: ObjectJson<CountsJson>[];
  notifiers: ObjectJson<Exactness & NotifierStatus>[];
  /** Null if no profile has been started. */
  tprof: ProfileJson | null;
}

const failedJson = ({ code, message, hint }: HitctlError): Failed => ({ error: { code, message, hint } });

function counterJson(one: ObservedCounter): ExportJson["counters"][number] {
  const read = one.error ? failedJson(one.error) : { enabled: one.counter.enabled, ...countsJson(one.result) };
  return { name: one.name, backend: one.backend, ...read };
}

function notifierJson(one: ObservedNotifier): ExportJson["notifiers"][number] {
  if (one.error) return { name: one.name, backend: one.backend, ...failedJson(one.error) };
  const { name, backend } = one;
  const { delivered, queued, lost, unreadable, unpaired, caveats } = one.status;
  const counts = { delivered, queued, lost, unreadable, unpaired };
  return { name, backend, enabled: one.notifier.enabled, exact: isExact(caveats), caveats, ...counts };
}

function profileJson(profile: ObservedProfile): ProfileJson {
  if (profile.error) return failedJson(profile.error);
  const { runningMask, statistics, caveats } = profile.status;
  return { backend: profile.backend, running: runningMask !== 0, ...exactnessJson(caveats), ...statistics };
}

function cellsTable(counters: readonly ObservedCounter[]): Table {
  const read = counters.filter((one) => !one.error);
  function* cells(): Iterator<{ name: string; result: CountResult; row: Row }> {
    for (const { name, result } of read) for (const row of result.rows) yield { name, result, row };
  }
  const length = read.reduce((sum, { result }) => sum + result.rows.length, 0);
  return table({ length, [Symbol.iterator]: cells }, [
    { title: "counter", value: ({ name }) => name },
    { title: "key", value: ({ row }) => placeText(row) },
    { title: "value", kind: "count", value: ({ row }) => row.value },
    { title: "exact", value: ({ result }) => result.exact },
  ]);
}

/** A line for each object that could not be read. */
export const snapshotProblems = ({ counters, notifiers, profile }: Snapshot): string[] =>
  [...counters, ...notifiers, ...(profile ? [profile] : [])].flatMap(({ name, error }) =>
    error ? `cannot read ${name}: ${error.message} [${error.code}]` : [],
  );

const counterCaveats = (counters: readonly ObservedCounter[]): Caveat[] =>
  counters.flatMap((one) => (one.error ? [] : caveatsAbout(one.name, one.result.caveats)));

/** A table comes with its caveats on stderr. Metrics have series for them, so a timer that exports logs nothing. */
export const snapshotReport = (snapshot: Snapshot, format: Format): Report<ExportJson> => ({
  json: () => ({
    counters: snapshot.counters.map(counterJson),
    notifiers: snapshot.notifiers.map(notifierJson),
    tprof: snapshot.profile ? profileJson(snapshot.profile) : null,
  }),
  tables: () => [cellsTable(snapshot.counters)],
  notes: snapshotProblems(snapshot),
  caveats: format === "prometheus" ? [] : counterCaveats(snapshot.counters),
  formats: { prometheus: () => snapshotMetrics(snapshot) },
});
