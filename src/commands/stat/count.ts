/** One count of a target, with its intervals printed on the way. */
import { withCleanup } from "../../common/cleanup.ts";
import type { BackendChoice } from "../../counting/backend.ts";
import type { Arrangement, CountResult } from "../../counting/result.ts";
import { checkRun, type CheckedRun } from "../../features/run/run.ts";
import { intervalReport, timedReport } from "../../features/stat/report.ts";
import { withStat, type Stat, type StatSettings, type TimedReading } from "../../features/stat/stat.ts";
import { withName } from "../../output/report.ts";
import type { ReportFile } from "../../output/report-file.ts";
import { stdout } from "../../output/sink.ts";
import type { Invocation } from "../framework/define.ts";
import { backendOf } from "../framework/options.ts";
import { checkKeyedByStack, checkStackOutput, countsReportFor, withCountedStacks } from "../framework/stack-output.ts";
import { reportFileOf } from "../run/options.ts";
import { settingsOf, statRequestOf, type StatOptions } from "./options.ts";

export interface Counted {
  result: CountResult;
  seconds: number;
  hadIntervals: boolean;
}

/** Stays with a count until it is over, and returns its last reading. */
export type Follow = (stat: Stat) => Promise<TimedReading>;

export interface TargetCount {
  invocation: Invocation<StatOptions>;
  settings: StatSettings;
  file: ReportFile | undefined;
  /** In place of printing intervals. */
  follow?: Follow;
}

export function countTarget(
  { invocation: { options, format, print }, settings, file, follow }: TargetCount,
  request: CheckedRun,
  backend: BackendChoice,
  arrangement?: Arrangement,
): Promise<Counted> {
  const { interval, duration } = options;
  let shown = 0;
  const printIntervals = async (stat: Stat, interval: number): Promise<TimedReading> => {
    const { followIntervals } = await import("../../features/stat/intervals.ts");
    return followIntervals(stat, { interval, duration }, async (one) => {
      const sink = file?.begin() ?? stdout;
      await print(intervalReport(stat.resultOf(one.reading, options), one, shown++ === 0), sink);
      if (format === "markdown") await sink.send(["\n"]);
    });
  };
  return withStat(request, backend, settings, async (stat) => {
    const last = await (follow?.(stat) ?? (interval === undefined ? undefined : printIntervals(stat, interval)));
    if (!last) return { ...(await stat.over.then(() => stat.result(arrangement))), hadIntervals: false };
    const { reading, seconds } = last;
    return { result: stat.resultOf(reading, arrangement), seconds, hadIntervals: shown > 0 };
  });
}

/** `stat` with no gate. */
export async function statPlain(invocation: Invocation<StatOptions>, follow?: Follow): Promise<void> {
  const { options, format, print } = invocation;
  const backend = backendOf(options);
  const settings = await settingsOf(options);
  const request = checkRun(statRequestOf(options, settings), backend);
  checkKeyedByStack(request.shape.by, options, format);
  await checkStackOutput(options, format);
  await withCleanup(async (cleanup) => {
    const file = reportFileOf(options, cleanup);
    const counted = await countTarget({ invocation, settings, file, follow }, request, backend, options);
    const report = timedReport(countsReportFor(counted.result, options, format), counted);
    if (format === "prometheus") {
      const { runMetrics } = await import("../../features/metrics/prometheus.ts");
      report.formats = { prometheus: () => runMetrics(counted.result, { ...counted, name: options.name }) };
    }
    await print(
      withName(await withCountedStacks(report, counted.result, options, format), options.name),
      file?.begin(),
    );
  });
}
