import type { Command } from "commander";
import { HitctlError } from "../common/errors.ts";
import { statisticNames } from "../counting/statistics.ts";
import type { TopOrder } from "../features/live/top-view.ts";
import { commonFormats } from "../output/report.ts";
import { stdout } from "../output/sink.ts";
import { DEFAULT_INTERVAL_MS, intervalOption } from "./counter/watch.ts";
import { amountOptions, keyOptions, probeOptions } from "./framework/counting-options.ts";
import { defineCommand, type Invocation } from "./framework/define.ts";
import { backendOption, choiceOption, flag, type OptionsOf } from "./framework/options.ts";
import { lookOptions } from "./framework/target-options.ts";
import type { Follow } from "./stat/count.ts";

/** What describes a count of its own, in place of the named counters. */
const ownCountOptions = () =>
  [...probeOptions(), ...keyOptions(), ...amountOptions(), backendOption(), ...lookOptions()] as const;

const topOptions = () =>
  [
    intervalOption(),
    choiceOption("--sort <order>", "the order to begin with; by default rate", [
      "rate",
      "value",
      "key",
      ...statisticNames,
    ]),
    flag("--per-cpu", "begin with a row for each CPU"),
    ...ownCountOptions(),
  ] as const;

type TopInvocation = Invocation<OptionsOf<typeof topOptions>>;

const settingsOf = ({ options }: TopInvocation): { interval: number; order: TopOrder; perCpu: boolean } => ({
  interval: options.interval ?? DEFAULT_INTERVAL_MS,
  order: options.sort ?? "rate",
  perCpu: options.perCpu ?? false,
});

async function showCounters(invocation: TopInvocation): Promise<void> {
  const { args, format } = invocation;
  const { listCounters } = await import("../objects/counters.ts");
  const names = args.length > 0 ? [...new Set(args)] : undefined;
  if ((await listCounters(names)).length === 0) {
    throw new HitctlError("NO_SUCH_COUNTER", "there are no counters to show", {
      hint: "give a probe and a target, as in: hitctl top -e 'syscall:*' --by comm,event -a",
    });
  }
  if (!stdout.takesEscapes || format !== "table") {
    throw new HitctlError("USAGE", "top needs a terminal, or -e", {
      hint: "hitctl counter watch NAME writes rates to a pipe",
    });
  }
  const { observeCounters } = await import("../features/metrics/observe.ts");
  const { showTop } = await import("../features/live/top.ts");
  await showTop({
    ...settingsOf(invocation),
    names,
    read: (perCpu, window) => observeCounters({ perCpu, window }, names),
  });
}

/** Where there is no screen to fill, this is `stat --interval`. */
async function showOwnCount(invocation: TopInvocation): Promise<void> {
  const { options, format } = invocation;
  const settings = settingsOf(invocation);
  const follow: Follow = async (stat) => {
    const { showTop } = await import("../features/live/top.ts");
    const counter = { id: "", rules: [stat.request.rule], globalSumStep: 0, enabled: true };
    await showTop({
      ...settings,
      until: stat.over,
      async read(perCpu, window) {
        const { result } = await stat.result({}, perCpu, window);
        return [{ name: "", backend: stat.backend, counter, result }];
      },
    });
    await stat.stop();
    return stat.read();
  };
  const isLive = format === "table" && stdout.takesEscapes;
  const interval = format === "prometheus" ? undefined : settings.interval;
  const sort = options.sort === "rate" ? undefined : options.sort;
  const { statPlain } = await import("./stat/count.ts");
  await statPlain({ ...invocation, options: { ...options, interval, sort } }, isLive ? follow : undefined);
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "top [names...]",
    summary: "show the busiest keys of a target or of the counters, full screen",
    description:
      "With -e or a target it counts as hitctl stat does, leaves nothing behind, and prints the total as it ends; " +
      "into a pipe or in another format it prints each interval. Otherwise it shows the named counters, by default " +
      "all.\n\nKeys: r, v and k sort by rate, value and key; s sorts by each statistic in turn; i inverts the order; c gives a row for each CPU; " +
      "p pauses; the arrows and page keys scroll; q quits.",
    examples: [
      "hitctl top -e syscall:write --by comm --sum count -a",
      "hitctl top --tree 4242",
      "hitctl counter create calls -e 'syscall:*' --by comm,event && hitctl top",
    ],
    formats: [...commonFormats, "prometheus"],
    options: topOptions(),
    run(invocation) {
      const own = ownCountOptions().find((option) => option.attributeName() in invocation.options);
      if (!own) return showCounters(invocation);
      if (invocation.args.length === 0) return showOwnCount(invocation);
      throw new HitctlError("USAGE", `${own.long} cannot go with the name of a counter`, { hint: "drop one of them" });
    },
  });
}
