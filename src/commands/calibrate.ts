import type { Command } from "commander";
import { table, memberColumns } from "../output/report.ts";
import { defineCommand } from "./framework/define.ts";
import { backendOf, backendOption, integerOption } from "./framework/options.ts";
import type { Real } from "../output/json-members.ts";
import type { BackendName } from "../counting/backend.ts";

type CostJson = { probe: string; hits: number; baseline_ns: Real; probed_ns: Real; added_ns: Real };
export type CalibrateJson = { backend: BackendName; rows: CostJson[] };

const DEFAULT_HITS = 200_000;

const tenths = (value: number): number => Math.round(value * 10) / 10;

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "calibrate",
    summary: "measure what a probe adds to each hit on this machine",
    description:
      "It times a loop without and with a counting probe: a system call on bpf, and on lttng the tracer's calibrate " +
      "request under a kprobe and a kretprobe. Times are nanoseconds for each hit, and vary on a busy machine.",
    examples: ["hitctl calibrate", "hitctl calibrate --backend lttng --hits 1000000 --json"],
    options: [
      integerOption("--hits <n>", `calls in each loop; by default ${DEFAULT_HITS}`, { min: 100, max: 10_000_000 }),
      backendOption(),
    ],
    async run({ options }) {
      const { calibrate } = await import("../features/inspect/calibrate.ts");
      const { backend, calibrations } = await calibrate(backendOf(options), options.hits ?? DEFAULT_HITS);
      const rows = calibrations.map(({ probe, hits, baselineNs, probedNs }) => ({
        probe,
        hits,
        baseline_ns: tenths(baselineNs),
        probed_ns: tenths(probedNs),
        added_ns: tenths(probedNs - baselineNs),
      }));
      const times = memberColumns({ baseline_ns: "number", probed_ns: "number", added_ns: "number" });
      return {
        json: (): CalibrateJson => ({ backend, rows }),
        tables: () => [table(rows, [...memberColumns({ probe: "text", hits: "count" }), ...times])],
        notes: [`measured on the ${backend} back end`],
      };
    },
  });
}
