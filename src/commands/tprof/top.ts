import type { Command } from "commander";
import { ALL_COUNTERS } from "../../counting/sampler.ts";
import type { TopView } from "../../features/profiler/report/top.ts";
import { stdout } from "../../output/sink.ts";
import { defineCommand } from "../framework/define.ts";
import { backendOf, backendOption, durationOption, flag } from "../framework/options.ts";
import { scopeOf, scopeOptions } from "../framework/target-options.ts";
import { EVENT_SYNTAX, eventOption, eventsOf, frequencyOption, service, targetService } from "./options.ts";

const DEFAULT_INTERVAL_MS = 1000;

async function showLive(view: TopView, interval: number, refresh: () => Promise<void>): Promise<void> {
  const { Screen } = await import("../../output/screen.ts");
  const { bold, yellow } = (await import("../../output/terminal.ts")).colorsFor(stdout);
  const screen = new Screen({
    render: (size) => view.frame(size, { bold, warn: yellow }),
    onKey(key) {
      if (key === "a") view.settings.accumulate = !view.settings.accumulate;
      if (key === "c") view.settings.counters = !view.settings.counters;
      if (key === "z") view.clear();
    },
  });
  const delay = (): number => interval;
  await screen.refreshUntilQuit(delay, () => refresh().then(() => screen.draw()));
}

export function register(tprof: Command): void {
  defineCommand(tprof, {
    usage: "top",
    summary: "show the busiest functions, live",
    description:
      "In a terminal the keys are a (accumulate), c (counters), z (clear) and q (quit). Into a pipe, or in another " +
      "format than table, it prints one interval's frame and ends. On NetBSD it samples the kernel alone unless -u " +
      `is given; on Linux, user mode and the kernel unless -k is.\n\n${EVENT_SYNTAX}`,
    examples: ["hitctl tprof top", "hitctl tprof top --pid 4242 -i 5 --json | jq '.rows[:3]'"],
    options: [
      eventOption(),
      frequencyOption(),
      flag("-a, --accumulate", "add the intervals up"),
      flag("-c, --counters", "show how far the counters rose too"),
      flag("-u, --user", "sample user mode as well as the kernel"),
      flag("-k, --kernel", "sample the kernel alone").conflicts("user"),
      durationOption("-i, --interval <seconds>", "the time between frames; by default 1"),
      backendOption(),
      ...scopeOptions(),
    ],
    async run({ options, format }) {
      const { checkCompleted, liveModes, prepareProfile } = await service();
      const { TopView } = await import("../../features/profiler/report/top.ts");
      const { accumulate = false, counters = false, interval = DEFAULT_INTERVAL_MS } = options;
      const targeted = (await targetService()).profileTargetOf(await scopeOf(options));
      const { sampler, ...profile } = await prepareProfile(backendOf(options), (backend) => ({
        events: eventsOf(options).map((event) => ({ modes: liveModes(backend, options), ...event })),
        mask: ALL_COUNTERS,
        ...targeted,
        output: { kind: "live" },
        stacks: false,
      }));
      await sampler.commit();
      const view = new TopView(profile, { accumulate, counters });

      async function refresh(): Promise<void> {
        const { rows, status } = await sampler.takeSamples();
        checkCompleted({ ...profile, status });
        view.update(rows, status);
      }

      const isLive = format === "table" && stdout.takesEscapes;
      try {
        if (isLive) await showLive(view, interval, refresh);
        else await new Promise((resolve) => setTimeout(resolve, interval)).then(refresh);
      } finally {
        // A read of NetBSD's device blocks while any counter runs, and would keep the process from ending.
        await sampler.stop(ALL_COUNTERS);
      }
      return isLive ? undefined : view.report();
    },
  });
}
