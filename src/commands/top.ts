import type { Command } from "commander";
import { HitctlError } from "../common/errors.ts";
import { stdout } from "../output/sink.ts";
import { DEFAULT_INTERVAL_MS, intervalOption } from "./counter/watch.ts";
import { defineCommand } from "./framework/define.ts";
import { choiceOption, flag } from "./framework/options.ts";

/** How soon a key that needs a new reading gets it. */
const POLL_MS = 100;

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "top [names...]",
    summary: "show the busiest keys of the counters, full screen",
    description:
      "With no name it shows every counter. Keys: r, v and k sort by rate, value and key; i inverts the order; " +
      "c gives a row for each CPU; p pauses; the arrows and page keys scroll; q quits.",
    examples: ["hitctl counter create calls -e 'syscall:*' --by comm,event && hitctl top"],
    formats: [],
    options: [
      intervalOption(),
      choiceOption("--sort <order>", "the order to begin with; by default rate", ["rate", "value", "key"]),
      flag("--per-cpu", "begin with a row for each CPU"),
    ],
    async run({ args, options }) {
      const { listCounters } = await import("../objects/counters.ts");
      const names = args.length > 0 ? [...new Set(args)] : undefined;
      if ((await listCounters(names)).length === 0) {
        throw new HitctlError("NO_SUCH_COUNTER", "there are no counters to show", {
          hint: "make one, such as with: hitctl counter create calls -e 'syscall:*' --by comm,event",
        });
      }
      if (!stdout.takesEscapes) {
        throw new HitctlError("USAGE", "top needs a terminal", {
          hint: "hitctl counter watch NAME writes rates to a pipe",
        });
      }
      const { Screen } = await import("../output/screen.ts");
      const { colorsFor } = await import("../output/terminal.ts");
      const { TopView } = await import("../features/live/top-view.ts");
      const { betweenReadings } = await import("../features/metrics/observer.ts");
      const { observeCounters } = await import("../features/metrics/observe.ts");
      const { interval = DEFAULT_INTERVAL_MS, sort = "rate", perCpu = false } = options;
      const view = new TopView(sort, perCpu, colorsFor(stdout));
      let due = 0;
      const refresh = async (): Promise<void> => {
        due = performance.now() + interval;
        view.update(await observeCounters({ perCpu: view.perCpu }, names), names);
      };
      await refresh();
      const screen = new Screen(view, betweenReadings);
      const delay = (): number => (view.isPaused ? POLL_MS : Math.min(POLL_MS, Math.max(1, due - performance.now())));
      await screen.refreshUntilQuit(delay, async () => {
        if (!view.isStale && (view.isPaused || performance.now() < due)) return;
        await refresh();
        screen.draw();
      });
    },
  });
}
