/** The flags of `run`, and what a plain run and a gated one both do with them. */
import type { Cleanup } from "../../common/cleanup.ts";
import type { Workload } from "../../workload/workload.ts";
import { ReportFile } from "../../output/report-file.ts";
import * as shared from "../framework/counting-options.ts";
import type { Invocation } from "../framework/define.ts";
import { flag, listOption, pathOption, valueOption, backendOption, type OptionsOf } from "../framework/options.ts";
import type { RunRequest } from "../../features/run/run.ts";

/** The gates' values stay as typed, so that a plain run loads nothing that parses them. */
export const gateOptions = () =>
  [
    listOption("--max <glob=n>", "fail if the rows whose keys match sum to more; it repeats"),
    listOption("--min <glob=n>", "fail if they sum to less; it repeats"),
    pathOption("--budget <file>", "take probes, limits and tolerances from a YAML or JSON file"),
    pathOption("--baseline <file>", "count what this baseline counted, and fail if a key has risen or appeared"),
    listOption(
      "--tolerance <[glob=]amount>",
      "how far keys may rise above the baseline: 5%, 10, 5%+10 or any; it repeats",
    ),
    pathOption("--save-baseline <file>", "save the counts, if the command succeeds and every gate passes"),
    valueOption("--repeat <n>", "run the command this many times, and give each key's median and spread"),
    flag("--allow-inexact", "let an inexact result pass the gates"),
    pathOption("--junit <file>", "also write the verdict there, as JUnit XML"),
  ] as const;

export const runOptions = () =>
  [
    ...shared.probeOptions(),
    ...shared.keyOptions(),
    ...shared.amountOptions(),
    flag("--wait-tree", "wait for every process that the command started"),
    flag("--per-cpu", "give a row for each CPU"),
    ...shared.rowOptions(),
    pathOption("-o, --output <file>", "write the report there, and leave the command's streams alone"),
    backendOption(),
    ...gateOptions().map((option) => option.helpGroup("Gates:").conflicts("perCpu")),
  ] as const;

export type RunOptions = OptionsOf<typeof runOptions>;

export function requestOf(options: RunOptions, [program]: readonly string[]): RunRequest {
  const { event = ["syscall:*"], sum, ustMode, perCpu = false, zeros = false } = options;
  const rule = { ...shared.eventRuleOf({ ...options, event }), token: "1", sum, ustMode };
  return { shape: shared.keyedShapeOf(options), rule, program, perCpu, zeros };
}

/** The workload, and the file of -o, which `cleanup` owns. */
export async function prepareRun(
  { args, options, format }: Invocation<RunOptions>,
  cleanup: Cleanup,
): Promise<{ workload: Workload; file: ReportFile | undefined }> {
  const { prepareWorkload } = await import("../../workload/create.ts");
  const file = options.output === undefined ? undefined : cleanup.own(new ReportFile(options.output));
  const stdoutToStderr = format !== "table" && !file;
  const waitTree = options.waitTree ?? false;
  return { workload: prepareWorkload({ argumentCount: args.length, waitTree, stdoutToStderr }), file };
}
