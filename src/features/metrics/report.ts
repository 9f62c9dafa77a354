/** The report of `export`. */
import { isExact, type Caveat } from "../../counting/caveats.ts";
import type { HitctlError } from "../../common/errors.ts";
import type { ObservedCounter, ObservedNotifier, ObservedProfile, Snapshot } from "./snapshot.ts";
import { countsJson, placeText } from "../../output/counts.ts";
import { snapshotMetrics } from "./prometheus.ts";
import { table, type Format, type Report, type Table } from "../../output/report.ts";

const errorJson = ({ code, message, hint }: HitctlError): object => ({ error: { code, message, hint } });

const counterJson = (one: ObservedCounter): object => ({
  name: one.name,
  backend: one.backend,
  ...(one.error ? errorJson(one.error) : { enabled: one.counter.enabled, ...countsJson(one.result) }),
});

function notifierJson(one: ObservedNotifier): object {
  const { name, backend } = one;
  if (one.error) return { name, backend, ...errorJson(one.error) };
  const { delivered, queued, lost, unreadable, caveats } = one.status;
  const exact = isExact(caveats);
  return { name, backend, enabled: one.notifier.enabled, exact, caveats, delivered, queued, lost, unreadable };
}

function profileJson(profile: ObservedProfile): object {
  if (profile.error) return errorJson(profile.error);
  const { runningMask, statistics, caveats } = profile.status;
  return { backend: profile.backend, running: runningMask !== 0, exact: isExact(caveats), caveats, ...statistics };
}

function cellsTable(counters: readonly ObservedCounter[]): Table {
  const cells = counters.flatMap((one) => (one.error ? [] : one.result.rows.map((row) => ({ ...one, row }))));
  return table(cells, [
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
  counters.flatMap((one) =>
    one.error ? [] : one.result.caveats.map(({ code, message }) => ({ code, message: `${one.name}: ${message}` })),
  );

/** A table has no place for what is wrong, so that goes with it. Metrics have their own, and a timer wants silence. */
export const snapshotReport = (snapshot: Snapshot, format: Format): Report => ({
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
