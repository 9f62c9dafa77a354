import type { Command } from "commander";
import { HitctlError } from "../../common/errors.ts";
import { parseDuration } from "../../common/quantities.ts";
import { statisticNames } from "../../counting/statistics.ts";
import { selectionOf, selectionOptions } from "./values.ts";
import { NON_NEGATIVE, POSITIVE } from "../framework/counting-options.ts";
import { defineCommand } from "../framework/define.ts";
import { choiceOption, durationOption, flag, integerOption, valueOption, type Flag } from "../framework/options.ts";
import { dieIfStalled, untilStopped } from "../framework/until-stopped.ts";

export const DEFAULT_INTERVAL_MS = 1000;
const MIN_INTERVAL_MS = 10;

export function parseInterval(text: string, what: string): number {
  const milliseconds = parseDuration(text, what);
  if (milliseconds >= MIN_INTERVAL_MS) return milliseconds;
  throw new HitctlError("OUT_OF_RANGE", `${what} ${text} is too short`, { hint: `use ${MIN_INTERVAL_MS}ms or more` });
}

export const intervalOption = (): Flag<"--interval", number> =>
  valueOption("--interval <time>", "the time between readings, such as 500ms or 5s; by default 1s", parseInterval);

export function register(counter: Command): void {
  defineCommand(counter, {
    usage: "watch <name>",
    summary: "show a counter's values and rates, again and again",
    description:
      "It changes no count, so any number of watchers can share a counter. The first sample has no rates. " +
      "Statistics are those of each interval. " +
      "Under --json each sample is one line.",
    examples: [
      "hitctl counter watch io --interval 5s --sort rate --limit 10",
      "hitctl counter watch io --json | jq .rate",
    ],
    formats: ["table", "json", "csv"],
    options: [
      intervalOption(),
      integerOption("--count <n>", "end after this many samples", POSITIVE),
      durationOption("--duration <time>", "end with a sample after this long"),
      ...selectionOptions(),
      flag("--per-cpu", "give a row for each CPU"),
      choiceOption("--sort <order>", "order the rows by key, value, rate or a statistic", [
        "key",
        "value",
        "rate",
        ...statisticNames,
      ]),
      integerOption("--limit <n>", "show only the first rows; the total still covers all", NON_NEGATIVE),
      flag("--zeros", "keep rows that are 0"),
    ],
    async run({ args: [name = ""], options, print }) {
      const { setTimeout } = await import("node:timers/promises");
      const { byRate, newWindow, RateMeter, sortByStatistic } = await import("../../features/live/rates.ts");
      const { sampleReport } = await import("../../features/live/rates-report.ts");
      const { observeCounter } = await import("../../features/metrics/observe.ts");
      const { interval = DEFAULT_INTERVAL_MS, count = Infinity, duration = Infinity, sort, zeros, perCpu } = options;
      const window = newWindow(interval);
      const query = { ...selectionOf(options), zeros, perCpu, window, sort: sort === "rate" ? undefined : sort };
      (await import("../../features/metrics/observer.ts")).guardSuspension();
      const stopping = new AbortController();
      void untilStopped().then((signal) => {
        stopping.abort();
        dieIfStalled(signal);
      });
      const meter = new RateMeter();
      let began: number | undefined;
      // Readings keep to a grid, so that their times do not drift. One that comes too late is left out.
      for (let taken = 1, due = 0; ; taken++) {
        const sample = meter.sample(await observeCounter(name, query));
        began ??= performance.now();
        const rows = sort === "rate" ? sample.rows.sort(byRate) : sample.rows;
        const statistic = statisticNames.find((one) => one === sort);
        if (statistic) sortByStatistic(rows, statistic);
        await print(sampleReport(name, { ...sample, rows: rows.slice(0, options.limit) }));
        if (taken === count || due >= duration) return;
        const elapsed = performance.now() - began;
        due = Math.min(Math.max(due + interval, Math.ceil(elapsed / interval) * interval), duration);
        const delay = Math.max(0, due - elapsed);
        if (!(await setTimeout(delay, true, { signal: stopping.signal }).catch(() => false))) return;
      }
    },
  });
}
