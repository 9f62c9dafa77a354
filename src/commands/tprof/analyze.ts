import type { Command } from "commander";
import type { RecordSize } from "../../counting/sampler.ts";
import type { Analysis, AnalysisRequest } from "../../features/profiler/analysis/analysis.ts";
import { HitctlError } from "../../common/errors.ts";
import { plural } from "../../common/text.ts";
import { commonFormats, withSelection, type Format, type Report } from "../../output/report.ts";
import { stderr, stdout } from "../../output/sink.ts";
import { defineCommand } from "../framework/define.ts";
import { choiceOption, flag, integerOption, pathOption, valueOption, type OptionsOf } from "../framework/options.ts";
import { PID_RANGE } from "../../targets/syntax.ts";
import type { AnalysisJson } from "../../features/profiler/report/analysis.ts";
import type { ChildrenJson } from "../../features/profiler/report/children.ts";
import { linesOption } from "../framework/counting-options.ts";
import {
  checkStackOutput,
  flameGraphOption,
  isStackFormat,
  stackFormats,
  wantsStacks,
  withStacks,
} from "../framework/stack-output.ts";

const analyzeOptions = () =>
  [
    flag("--functions", "give one row for each function, whoever ran it; the same as -sCLP"),
    flag("-C, --merge-cpus", "do not set CPUs apart"),
    flag("-k, --kernel", "only samples in the kernel"),
    flag("-L, --merge-threads", "do not set threads (LWPs) apart"),
    flag("-P, --merge-processes", "do not set processes apart"),
    integerOption("-p, --pid <pid>", "only samples of this process", { ...PID_RANGE, min: 0 }),
    flag("-s, --by-symbol", "merge the addresses of each function"),
    valueOption("-e, --event <event>", "only samples of this event, by name or counter number"),
    integerOption("--limit <rows>", "print at most this many rows", { min: 0, max: Number.MAX_SAFE_INTEGER }),
    flag("--children", "give each function's own samples, its total with all that it calls, and its callers"),
    linesOption(),
    flameGraphOption(),
    choiceOption("--record-size <bytes>", "20 for a 32-bit machine's file, 24 for a 64-bit one's", ["20", "24"]),
    pathOption("--ksyms <file>", "kernel symbols: a copy of /dev/ksyms or /proc/kallsyms, or the kernel's ELF file"),
  ] as const;

type Options = OptionsOf<typeof analyzeOptions>;
export type AnalyzeJson = AnalysisJson | ChildrenJson;

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

async function analyze(path: string, options: Options, wants: AnalysisRequest["wants"]): Promise<Analysis> {
  const { analyzeProfile } = await import("../../features/profiler/analysis/analyze.ts");
  const { Progress } = await import("../../output/progress.ts");
  const {
    functions,
    mergeCpus = functions,
    mergeThreads = functions,
    mergeProcesses = functions,
    bySymbol = functions,
  } = options;
  const progress = new Progress(stderr, "hitctl: analysing");
  return analyzeProfile({
    path,
    recordSize: options.recordSize === undefined ? undefined : (Number(options.recordSize) as RecordSize),
    kernelSymbols: options.ksyms,
    filter: { kernelOnly: options.kernel, pid: options.pid, event: options.event },
    ignore: { cpu: mergeCpus, lwp: mergeThreads, pid: mergeProcesses, offset: bySymbol },
    wants,
    onProgress: (fraction) => progress.update(fraction),
  }).finally(() => progress.close());
}

async function rowsReport(analysis: Analysis, options: Options, format: Format): Promise<Report<AnalyzeJson>> {
  const { limit = Infinity, functions = false } = options;
  if (options.children) {
    if (analysis.hasStacks)
      return (await import("../../features/profiler/report/children.ts")).childrenReport(analysis, limit);
    throw usage(`--children needs stacks, and ${analysis.path} has none`, "take the profile with -g");
  }
  const { analysisReport } = await import("../../features/profiler/report/analysis.ts");
  const terminal = format === "table" && stdout.isTerminal ? await import("../../output/terminal.ts") : undefined;
  const emphasise = terminal?.colorsFor(stdout).bold ?? String;
  const view = terminal && { width: terminal.terminalWidth(stdout), byFunction: functions };
  return analysisReport(analysis, limit, emphasise, view);
}

async function run(path: string, options: Options, format: Format): Promise<Report<AnalyzeJson>> {
  const { flamegraph: page, limit, children = false, lines } = options;
  const hasRows = !isStackFormat(format) && (page === undefined || format !== "table");
  if (!hasRows && (limit !== undefined || children)) {
    throw usage(`${children ? "--children" : "--limit"} applies to rows, not to stacks`, "leave it out");
  }
  await checkStackOutput(options, format, [path, `${path}.meta`]);
  const wants = { rows: hasRows && !children, stacks: wantsStacks(options, format) || children, lines };
  const analysis = await analyze(path, options, wants);
  const { kernel, pid, event } = options;
  const report = withSelection(await rowsReport(analysis, options, format), { kernel, pid, event });
  if (!wantsStacks(options, format)) return report;
  return withStacks(report, analysis.stacks, { page, format, what: plural(analysis.samples, "sample") });
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "analyze <file>",
    summary: "report where a profile's samples fell",
    description:
      "Reads a sample file that hitctl or NetBSD's tprof(8) wrote, on any operating system. A row is one address in " +
      "one process, thread and CPU, most samples first; --functions gives a row for each function.\n\n" +
      "Names of user code, events and stacks come from FILE.meta, which hitctl writes beside the samples. With " +
      "it, a profile reads the same after a rebuild and on another machine.",
    examples: [
      "hitctl tprof analyze --functions --limit 20 prof.out     # the busiest functions",
      "hitctl tprof analyze --children --limit 20 prof.out      # with all that they call, and their callers",
      "hitctl tprof analyze --flamegraph prof.html prof.out",
      "hitctl tprof analyze --format folded prof.out > stacks.txt",
      "hitctl tprof analyze --lines --format pprof prof.out > prof.pb.gz",
      "hitctl tprof analyze -k --ksyms netbsd.ksyms tprof.out   # a profile from another machine",
    ],
    options: analyzeOptions(),
    formats: [...commonFormats, ...stackFormats],
    run: ({ args: [path = ""], options, format }) => run(path, options, format),
  });
}
