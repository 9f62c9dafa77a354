import type { Command } from "commander";
import { HitctlError } from "../common/errors.ts";
import {
  defaultBuffers,
  parseBufferCount,
  parseBufferSize,
  parseContexts,
  type RecordSummary,
} from "../counting/recording.ts";
import { table, type Report, memberColumns } from "../output/report.ts";
import type { RecordResult } from "../features/record/record.ts";
import { eventOptions, workingDirectory } from "./framework/counting-options.ts";
import { defineCommand } from "./framework/define.ts";
import { durationOption, flag, listOption, pathOption, valueOption } from "./framework/options.ts";
import { refuseTarget, scopeOf, scopeOptions, targetFlagIn } from "./framework/target-options.ts";
import { type Exactness, type WorkloadJson, workloadJson, exactnessJson } from "../output/json-members.ts";

export type RecordJson = Exactness &
  Omit<RecordSummary, "caveats"> & { backend: "lttng"; output: string; workload?: WorkloadJson };

function recordReport(output: string, { bytes, discarded, streams, caveats, end }: RecordResult): Report<RecordJson> {
  const workload = end && workloadJson(end);
  return {
    json: () => ({ backend: "lttng", ...exactnessJson(caveats), output, bytes, discarded, streams, workload }),
    tables: () => [table(streams, memberColumns({ cpu: "number", bytes: "count", discarded: "count" }))],
    notes: [`lttng wrote ${bytes} bytes to ${output}, metadata included, and discarded ${discarded} events`],
    caveats,
  };
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "record [command...]",
    summary: "record events with the LTTng kernel tracer, as a trace for babeltrace2",
    description:
      "With a command, it records that process and its threads until it exits. Without one, it records the whole " +
      "system or a target, for --duration or until it is interrupted. LTTng takes --pid, --tree and --uid. " +
      "No LTTng daemon is needed.\n\n" +
      "The summary gives the bytes written, and the events discarded because a CPU's buffers were full.",
    examples: [
      "hitctl record -e syscall:write --context pid,comm,perf:cpu-clock -o trace -- ./app",
      "hitctl record -e 'tracepoint:sched:*' --duration 10s -o trace",
      "hitctl record -e syscall-exit:openat --filter 'ret < 0' --system-wide -o trace -- make",
    ],
    wraps: true,
    options: [
      ...eventOptions(),
      listOption(
        "--context <names>",
        "add to every event: pid, tid, ppid, vpid, vtid, vppid, comm, prio, nice, perf:NAME",
        parseContexts,
      ),
      pathOption("-o, --output <directory>", "where the trace goes; it must be new or empty"),
      valueOption("--buffer-size <bytes>", "the size of each buffer, a power of two; by default 1M", parseBufferSize),
      valueOption("--buffer-count <n>", "buffers for each CPU, a power of two; by default 4", parseBufferCount),
      durationOption("--duration <time>", "stop after this long"),
      flag("--system-wide", "with a command: record every process while it runs"),
      ...scopeOptions(),
    ],
    async run({ args, options, format, setStatus }) {
      const { event: probes = [], output, filter, duration } = options;
      if (!output) throw new HitctlError("USAGE", "the trace has nowhere to go", { hint: "name a directory with -o" });
      if (args.length > 0) refuseTarget(options);
      const targetFlag = options.systemWide && targetFlagIn(options);
      if (targetFlag)
        throw new HitctlError("USAGE", `${targetFlag} contradicts --system-wide`, { hint: "give one of them" });
      const { bufferSize = defaultBuffers.size, bufferCount = defaultBuffers.count, systemWide = false } = options;
      const buffers = { size: bufferSize, count: bufferCount };
      const plan = { probes, directory: workingDirectory(), filter, contexts: options.context ?? [], buffers, output };

      const { recordCommand, recordUntilStopped } = await import("../features/record/record.ts");
      const result = await (args.length > 0
        ? recordCommand(plan, { argumentCount: args.length, stdoutToStderr: format !== "table", systemWide })
        : recordUntilStopped(plan, await scopeOf(options), duration));
      if (result.end) setStatus(result.end.status);
      return recordReport(output, result);
    },
  });
}
