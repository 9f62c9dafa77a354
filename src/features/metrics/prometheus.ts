/** hitctl's metrics. Their names and labels are part of the command contract; docs/guides/prometheus.md lists them. */
import { hasGone, isExact, type Caveat } from "../../counting/caveats.ts";
import type { CountResult } from "../../counting/result.ts";
import { statisticNames, type Statistics } from "../../counting/sampler.ts";
import type { ObservedCounter, ObservedNotifier, ObservedProfile, Snapshot } from "./observe.ts";
import { VERSION } from "../../common/version.ts";
import { labels, metric, rowSeries, type Series } from "./exposition.ts";
import { histograms } from "./histogram.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import { totalsJson } from "../profiler/report/status.ts";

/** An object with the labels that all its series have. */
type Labelled<T> = T & { common: string };

const UNPAIRED_HELP = "Hits that needed their start and had none.";

const caveatSeries = (common: string, caveats: readonly Caveat[]): Series[] =>
  [...new Set(caveats.map(({ code }) => code))].map((code) => [`${common},${labels({ code })}`, 1]);

/** Makes metrics that have one series for each of `objects`, and whose names start with `prefix`. */
function metricsOf<T>(objects: readonly Labelled<T>[], prefix: string) {
  return (name: string, help: string, value: (object: T) => Series[1]): Iterable<string> => {
    const series = objects.map((object): Series => [object.common, value(object)]);
    return metric(prefix + name, help, series);
  };
}

function* countMetrics(results: readonly Labelled<CountResult>[], prefix: string, suffix: string): Iterable<string> {
  function* cells(): Iterable<Series> {
    for (const result of results) yield* rowSeries(result, result.common);
  }
  const cellPrefix = `${prefix}${results.some(({ perCpu }) => perCpu) ? "cpu_" : ""}`;
  const each = metricsOf(results, prefix);
  const caveats = results.flatMap((result) => caveatSeries(result.common, result.caveats));
  yield* metric(`${cellPrefix}hits${suffix}`, "Hits, or the sum of what they add, for each key or index.", cells());
  yield* histograms(`${cellPrefix}hit_`, results);
  yield* each(`all_hits${suffix}`, "The sum over all keys or indexes.", ({ total }) => total);
  yield* each(`dropped_hits${suffix}`, "Hits that found no cell.", ({ dropped }) => dropped);
  yield* each(`unreadable_hits${suffix}`, "Hits that needed a value that could not be read.", (one) => one.unreadable);
  yield* each(`unpaired_hits${suffix}`, UNPAIRED_HELP, ({ unpaired = 0n }) => unpaired);
  yield* each("exact", "1 if the counts are exact.", ({ exact }) => exact);
  yield* metric(`${prefix}caveat`, "1 for each caveat that the counts have.", caveats);
}

/** For `counter read` and `counter aggregate`. */
export const counterMetrics = (name: string, result: CountResult): Iterable<string> =>
  countMetrics([{ common: labels({ counter: name, backend: result.backend }), ...result }], "hitctl_", "_total");

/** `name` is that of `--name`. */
export const runLabels = ({ backend }: CountResult, name: string | undefined): string =>
  labels({ backend, run_name: name });

/** For `run`, which has an `end`, and `stat`. Their counts are final and so are gauges. */
export function* runMetrics(
  result: CountResult,
  { end, seconds = 0, name }: { end?: WorkloadEnd; seconds?: number; name?: string },
): Iterable<string> {
  const common = runLabels(result, name);
  yield* countMetrics([{ common, ...result }], "hitctl_run_", "");
  if (end) yield* metric("hitctl_run_exit_status", "The exit status of the command.", [[common, end.status]]);
  else yield* metric("hitctl_run_elapsed_seconds", "How long the target was counted.", [[common, seconds]]);
}

function* countersMetrics(counters: readonly ObservedCounter[]): Iterable<string> {
  const all = counters.map((one) => ({ ...one, common: labels({ counter: one.name, backend: one.backend }) }));
  const read = all.filter((one) => !one.error);
  const results = read.map(({ common, result }) => ({ common, ...result }));
  yield* metricsOf(all, "hitctl_")("up", "1 if the counter could be read.", ({ error }) => !error);
  yield* metricsOf(read, "hitctl_")("enabled", "1 if the counter is enabled.", ({ counter }) => counter.enabled);
  yield* metricsOf(results, "hitctl_")("target_gone", "1 if the target of a rule has ended.", ({ caveats }) =>
    hasGone(caveats),
  );
  yield* countMetrics(results, "hitctl_", "_total");
}

function* notifiersMetrics(notifiers: readonly ObservedNotifier[]): Iterable<string> {
  const all = notifiers.map((one) => ({ ...one, common: labels({ notifier: one.name, backend: one.backend }) }));
  const read = all.filter((one) => !one.error);
  const each = metricsOf(read, "hitctl_notifier_");
  const caveats = read.flatMap(({ common, status }) => caveatSeries(common, status.caveats));
  yield* metricsOf(all, "hitctl_notifier_")("up", "1 if the notifier could be read.", ({ error }) => !error);
  yield* each("enabled", "1 if the notifier is enabled.", ({ notifier }) => notifier.enabled);
  yield* each("target_gone", "1 if the notifier's target has ended.", ({ status }) => hasGone(status.caveats));
  yield* each("delivered_total", "Records that a watcher has written.", ({ status }) => status.delivered);
  yield* each("queued", "Records that wait for a watcher.", ({ status }) => status.queued);
  yield* each("lost_total", "Hits that found the buffer full.", ({ status }) => status.lost);
  yield* each("unreadable_total", "Hits that the filter could not judge.", ({ status }) => status.unreadable);
  yield* each("unpaired_total", UNPAIRED_HELP, ({ status }) => status.unpaired ?? 0n);
  yield* each("exact", "1 if every hit is delivered, queued or lost.", ({ status }) => isExact(status.caveats));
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
  const { runningMask, statistics, caveats } = profile.status;
  yield* metric("hitctl_tprof_running", "1 while the profile runs.", [[common, runningMask !== 0]]);
  yield* metric("hitctl_tprof_exact", "1 if the profile is exact.", [[common, isExact(caveats)]]);
  for (const name of statisticNames) {
    yield* metric(`hitctl_tprof_${name}_total`, statisticHelp[name], [[common, statistics[name]]]);
  }
  const totals = totalsJson(profile.status).totals.map(({ counter, event, value }): Series => [
    `${common},${labels({ event, index: counter })}`,
    value,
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
