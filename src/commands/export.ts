import type { Command } from "commander";
import { commonFormats } from "../output/report.ts";
import { defineCommand } from "./framework/define.ts";
import { flag, pathOption, type Flag } from "./framework/options.ts";

export const zerosOption = (): Flag<"--zeros", boolean> =>
  flag("--zeros", "give a series for each cell that is 0, too");

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "export",
    summary: "write the state of every counter, notifier and profile, once",
    description:
      "With -o the file is replaced in one step, as node_exporter's textfile collector needs. " +
      "An object that cannot be read is marked so, and the others are still written.",
    examples: [
      "hitctl export --format prometheus -o /var/lib/prometheus/node-exporter/hitctl.prom",
      "hitctl export --json | jq '.counters[] | {name, total}'",
    ],
    formats: ["prometheus", ...commonFormats],
    options: [pathOption("-o, --output <file>", "replace this file, in place of writing to stdout"), zerosOption()],
    async run({ options: { output, zeros = false }, format, print }) {
      const { notice } = await import("../output/messages.ts");
      const { replaceFile } = await import("../output/replace-file.ts");
      const { snapshotProblems, snapshotReport } = await import("../features/metrics/report.ts");
      const snapshot = await (await import("../features/metrics/observe.ts")).takeSnapshot(zeros);
      const report = snapshotReport(snapshot, format);
      await (output === undefined ? print(report) : replaceFile(output, (sink) => print(report, sink)));
      if (format === "prometheus" || format === "json") snapshotProblems(snapshot).forEach(notice);
    },
  });
}
