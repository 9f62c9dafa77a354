import type { Command } from "commander";
import { HitctlError } from "../common/errors.ts";
import {
  defaultBuffers,
  parseBufferCount,
  parseBufferSize,
  parseContexts,
  type RecordSummary,
  type RecordScope,
} from "../counting/recording.ts";
import { table, type Report, memberColumns } from "../output/report.ts";
import type { RecordResult } from "../features/record/record.ts";
import { probeOptions, workingDirectory } from "./framework/counting-options.ts";
import { defineCommand } from "./framework/define.ts";
import {
  durationOption,
  flag,
  integerOption,
  listOption,
  pathOption,
  PID_RANGE,
  valueOption,
  uidOption,
} from "./framework/options.ts";
import { type Exactness, type WorkloadJson, workloadJson, exactnessJson } from "../output/json-members.ts";

export type RecordJson = Exactness &
  Omit<RecordSummary, "caveats"> & { backend: "lttng"; output: string; workload?: WorkloadJson };

/** The flags that say whom to record, and for how long. */
type Extent = RecordScope & { duration?: number; systemWide?: boolean };

function checkCombination({ duration, pid, uid, systemWide }: Extent, hasCommand: boolean): void {
  const refuse = (message: string, hint: string): never => {
    throw new HitctlError("USAGE", message, { hint });
  };
  if (hasCommand && duration !== undefined) {
    refuse("--duration cannot go with a command", "drop one of them, or run the command under timeout(1)");
  }
  if (pid === undefined && uid === undefined) return;
  const scope = pid === undefined ? "--uid" : "--pid";
  if (hasCommand) refuse(`${scope} cannot go with a command`, "drop one of them; --duration sets how long to record");
  if (systemWide) refuse(`${scope} contradicts --system-wide`, "give one of them");
}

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
      "system, or --pid or --uid, for --duration or until it is interrupted. No LTTng daemon is needed.\n\n" +
      "The summary gives the bytes written, and the events discarded because a CPU's buffers were full.",
    examples: [
      "hitctl record -e syscall:write --context pid,comm,perf:cpu-clock -o trace -- ./app",
      "hitctl record -e 'tracepoint:sched:*' --duration 10s -o trace",
      "hitctl record -e syscall-exit:openat --filter 'ret < 0' --system-wide -o trace -- make",
    ],
    wraps: true,
    options: [
      ...probeOptions(),
      listOption(
        "--context <names>",
        "add to every event: pid, tid, ppid, vpid, vtid, vppid, comm, prio, nice, perf:NAME",
        parseContexts,
      ),
      pathOption("-o, --output <directory>", "where the trace goes; it must be new or empty"),
      valueOption("--buffer-size <bytes>", "the size of each buffer, a power of two; by default 1M", parseBufferSize),
      valueOption("--buffer-count <n>", "buffers for each CPU, a power of two; by default 4", parseBufferCount),
      durationOption("--duration <time>", "stop after this long"),
      integerOption("--pid <pid>", "only this process and its threads, until it exits", PID_RANGE),
      uidOption(),
      flag("--system-wide", "with a command: record every process while it runs"),
    ],
    async run({ args, options, format, setStatus }) {
      const { event: probes = [], output, filter, duration, pid, uid } = options;
      if (!output) throw new HitctlError("USAGE", "the trace has nowhere to go", { hint: "name a directory with -o" });
      checkCombination(options, args.length > 0);
      const { bufferSize = defaultBuffers.size, bufferCount = defaultBuffers.count, systemWide = false } = options;
      const buffers = { size: bufferSize, count: bufferCount };
      const plan = { probes, directory: workingDirectory(), filter, contexts: options.context ?? [], buffers, output };

      const { recordCommand, recordUntilStopped } = await import("../features/record/record.ts");
      const result = await (args.length > 0
        ? recordCommand(plan, { argumentCount: args.length, stdoutToStderr: format !== "table", systemWide })
        : recordUntilStopped(plan, { pid, uid }, duration));
      if (result.end) setStatus(result.end.status);
      return recordReport(output, result);
    },
  });
}
