/** hitctl's metrics. Their names and labels are part of the command contract; docs/prometheus.md lists them. */
import { isExact, type Caveat } from "../../counting/caveats.ts";
import type { NotifierStatus } from "../../counting/notifier.ts";
import type { CountResult } from "../../counting/result.ts";
import { statisticNames, type Statistics } from "../../counting/sampler.ts";
import type { ObservedCounter, ObservedNotifier, ObservedProfile, Snapshot } from "./snapshot.ts";
import { VERSION } from "../../common/version.ts";
import { labels, metric, rowSeries, type Series } from "./exposition.ts";

interface Labelled {
  common: string;
  result: CountResult;
}

const caveatSeries = (common: string, caveats: readonly Caveat[]): Series[] =>
  [...new Set(caveats.map(({ code }) => code))].map((code) => [`${common},${labels({ code })}`, 1]);

function* countMetrics(all: readonly Labelled[], prefix: string, suffix: string): Iterable<string> {
  const each = (value: (result: CountResult) => Series[1]): Series[] =>
    all.map(({ common, result }) => [common, value(result)]);
  function* cells(): Iterable<Series> {
    for (const { common, result } of all) yield* rowSeries(result, common);
  }
  const perCpu = all.some(({ result }) => result.perCpu) ? "cpu_" : "";
  const caveats = all.flatMap(({ common, result }) => caveatSeries(common, result.caveats));
  yield* metric(
    `${prefix}${perCpu}hits${suffix}`,
    "Hits, or the sum of what they add, for each key or index.",
    cells(),
  );
  yield* metric(
    `${prefix}all_hits${suffix}`,
    "The sum over all keys or indexes.",
    each(({ total }) => total),
  );
  yield* metric(
    `${prefix}dropped_hits${suffix}`,
    "Hits that found no cell.",
    each(({ dropped }) => dropped),
  );
  yield* metric(
    `${prefix}unreadable_hits${suffix}`,
    "Hits that needed a value that could not be read.",
    each(({ unreadable }) => unreadable),
  );
  yield* metric(
    `${prefix}exact`,
    "1 if the counts are exact.",
    each(({ exact }) => exact),
  );
  yield* metric(`${prefix}caveat`, "1 for each caveat that the counts have.", caveats);
}

/** For `counter read` and `counter aggregate`. */
export const counterMetrics = (name: string, result: CountResult): Iterable<string> =>
  countMetrics([{ common: labels({ counter: name, backend: result.backend }), result }], "hitctl_", "_total");

/** For `run`, whose counts are final and so are gauges. */
export function* runMetrics(result: CountResult, workloadStatus: number): Iterable<string> {
  const common = labels({ backend: result.backend });
  yield* countMetrics([{ common, result }], "hitctl_run_", "");
  yield* metric("hitctl_run_exit_status", "The exit status of the command.", [[common, workloadStatus]]);
}

function* countersMetrics(counters: readonly ObservedCounter[]): Iterable<string> {
  const all = counters.map((one) => ({ ...one, common: labels({ counter: one.name, backend: one.backend }) }));
  const read = all.filter((one) => !one.error);
  yield* metric(
    "hitctl_up",
    "1 if the counter could be read.",
    all.map(({ common, error }) => [common, !error]),
  );
  yield* metric(
    "hitctl_enabled",
    "1 if the counter is enabled.",
    read.map(({ common, counter }) => [common, counter.enabled]),
  );
  yield* countMetrics(read, "hitctl_", "_total");
}

function* notifiersMetrics(notifiers: readonly ObservedNotifier[]): Iterable<string> {
  const all = notifiers.map((one) => ({ ...one, common: labels({ notifier: one.name, backend: one.backend }) }));
  const read = all.filter((one) => !one.error);
  const each = (value: (status: NotifierStatus) => Series[1]): Series[] =>
    read.map(({ common, status }) => [common, value(status)]);
  const caveats = read.flatMap(({ common, status }) => caveatSeries(common, status.caveats));
  yield* metric(
    "hitctl_notifier_up",
    "1 if the notifier could be read.",
    all.map(({ common, error }) => [common, !error]),
  );
  yield* metric(
    "hitctl_notifier_enabled",
    "1 if the notifier is enabled.",
    read.map(({ common, notifier }) => [common, notifier.enabled]),
  );
  yield* metric(
    "hitctl_notifier_delivered_total",
    "Records that a watcher has written.",
    each(({ delivered }) => delivered),
  );
  yield* metric(
    "hitctl_notifier_queued",
    "Records that wait for a watcher.",
    each(({ queued }) => queued),
  );
  yield* metric(
    "hitctl_notifier_lost_total",
    "Hits that found the buffer full.",
    each(({ lost }) => lost),
  );
  yield* metric(
    "hitctl_notifier_unreadable_total",
    "Hits that the filter could not judge.",
    each(({ unreadable }) => unreadable),
  );
  yield* metric(
    "hitctl_notifier_exact",
    "1 if every hit is delivered, queued or lost.",
    each(({ caveats }) => isExact(caveats)),
  );
  yield* metric("hitctl_notifier_caveat", "1 for each caveat that the notifier has.", caveats);
}

const statisticHelp: Record<keyof Statistics, string> = {
  sample: "Samples taken.",
  overflow: "Samples lost because a CPU's buffer was full.",
  buf: "Buffers handed over.",
  emptybuf: "Buffers that were empty.",
  dropbuf: "Buffers dropped.",
  dropbuf_sample: "Samples in the buffers that were dropped.",
};

function* profileMetrics(profile: ObservedProfile): Iterable<string> {
  const common = labels({ backend: profile.backend });
  yield* metric("hitctl_tprof_up", "1 if the profile's statistics could be read.", [[common, !profile.error]]);
  if (profile.error) return;
  const { runningMask, statistics, caveats, events, counts } = profile.status;
  yield* metric("hitctl_tprof_running", "1 while the profile runs.", [[common, runningMask !== 0]]);
  yield* metric("hitctl_tprof_exact", "1 if the profile is exact.", [[common, isExact(caveats)]]);
  for (const name of statisticNames) {
    yield* metric(`hitctl_tprof_${name}_total`, statisticHelp[name], [[common, statistics[name]]]);
  }
  const totals = events.map(({ name }, i): Series => [
    labels({ backend: profile.backend, event: name, index: i }),
    counts.reduce((sum, { values }) => sum + (values[i] ?? 0n), 0n),
  ]);
  yield* metric("hitctl_tprof_events_total", "What each of the profile's counters has counted.", totals);
  yield* metric("hitctl_tprof_caveat", "1 for each caveat that the profile has.", caveatSeries(common, caveats));
}

/** For `export` and `serve`. */
export function* snapshotMetrics({ counters, notifiers, profile }: Snapshot): Iterable<string> {
  yield* metric("hitctl_build_info", "Always 1; the label gives the version.", [[labels({ version: VERSION }), 1]]);
  yield* countersMetrics(counters);
  yield* notifiersMetrics(notifiers);
  if (profile) yield* profileMetrics(profile);
}
