import type { Command } from "commander";
import type { RecordSize } from "../../counting/sampler.ts";
import type { Analysis, AnalysisRequest } from "../../features/profiler/analysis/analysis.ts";
import { HitctlError } from "../../common/errors.ts";
import { plural } from "../../common/text.ts";
import { commonFormats, type Format, type Report } from "../../output/report.ts";
import { stderr, stdout } from "../../output/sink.ts";
import { defineCommand } from "../framework/define.ts";
import { choiceOption, flag, integerOption, pathOption, valueOption, type OptionsOf } from "../framework/options.ts";
import { PID_RANGE } from "../../targets/syntax.ts";
import type { AnalysisJson } from "../../features/profiler/report/analysis.ts";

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
    pathOption("--flamegraph <file>", "write a self-contained flame graph page in place of the table"),
    choiceOption("--record-size <bytes>", "20 for a 32-bit machine's file, 24 for a 64-bit one's", ["20", "24"]),
    pathOption("--ksyms <file>", "kernel symbols: a copy of /dev/ksyms or /proc/kallsyms, or the kernel's ELF file"),
  ] as const;

type Options = OptionsOf<typeof analyzeOptions>;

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

async function run(path: string, options: Options, format: Format): Promise<Report<AnalysisJson>> {
  const { flamegraph: page, limit } = options;
  const isPageOnly = page !== undefined && format === "table";
  const wants = { rows: format !== "folded" && !isPageOnly, stacks: format === "folded" || page !== undefined };
  if (limit !== undefined && !wants.rows) {
    throw new HitctlError("USAGE", "--limit applies to rows, not to stacks", { hint: "leave it out" });
  }
  const service = () => import("../../features/profiler/report/flame-graph/index.ts");
  if (page !== undefined) (await service()).refuseToOverwriteProfile(page, path);
  const analysis = await analyze(path, options, wants);
  if (page !== undefined) await (await service()).writeFlameGraph(page, analysis);

  const { analysisReport } = await import("../../features/profiler/report/analysis.ts");
  const isOnTerminal = wants.rows && format === "table" && stdout.isTerminal;
  const terminal = isOnTerminal ? await import("../../output/terminal.ts") : undefined;
  const emphasise = terminal?.colorsFor(stdout).bold ?? String;
  const view = terminal && { width: terminal.terminalWidth(stdout), byFunction: options.functions ?? false };
  const report = analysisReport(analysis, limit ?? Infinity, emphasise, view);
  if (!isPageOnly) return report;
  const notes = [`wrote a flame graph of ${plural(analysis.samples, "sample")} to ${page}`];
  return { json: report.json, notes, caveats: report.caveats };
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "analyze <file>",
    summary: "report where a profile's samples fell",
    description:
      "Reads a sample file that hitctl or NetBSD's tprof(8) wrote, on any operating system. A row is one address in " +
      "one process, thread and CPU, most samples first; --functions gives a row for each function.\n\n" +
      "Names of user code, events and stacks come from FILE.meta, which hitctl writes beside the samples. Programs " +
      "and libraries are read from where they were, and must be the same builds.",
    examples: [
      "hitctl tprof analyze --functions --limit 20 prof.out     # the busiest functions",
      "hitctl tprof analyze --flamegraph prof.html prof.out",
      "hitctl tprof analyze --format folded prof.out > stacks.txt",
      "hitctl tprof analyze -k --ksyms netbsd.ksyms tprof.out   # a profile from another machine",
    ],
    options: analyzeOptions(),
    formats: [...commonFormats, "folded"],
    run: ({ args: [path = ""], options, format }) => run(path, options, format),
  });
}
