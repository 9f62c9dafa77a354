/** `run` or `stat` with any of the gate flags. */
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { DEFAULT_MAX_KEYS } from "../../common/limits.ts";
import { parseInteger } from "../../common/quantities.ts";
import { checkCounted } from "../../features/gates/counted.ts";
import { baselineText } from "../../features/gates/files/write-baseline.ts";
import { MAX_RETRIES, runGated } from "../../features/gates/gates.ts";
import type { NoiseRules } from "../../features/gates/noise.ts";
import type { CountOnce, GatedOutcome } from "../../features/gates/outcome.ts";
import { planGates, type GateRequest } from "../../features/gates/plan.ts";
import { thisPlatform } from "../../features/gates/platform.ts";
import { gatedReport, verdictLines, type GatedJson } from "../../features/gates/report/report.ts";
import { MAX_RUNS } from "../../features/gates/spread.ts";
import type { Gates } from "../../features/gates/verdict.ts";
import { countWorkload, type RunRequest } from "../../features/run/run.ts";
import { blamingLines } from "../../features/user-files/places.ts";
import { checkFileSize, MAX_FILE_BYTES } from "../../features/user-files/size-limit.ts";
import { notice, startLine } from "../../output/messages.ts";
import { replaceFile } from "../../output/replace-file.ts";
import type { ReportFile } from "../../output/report-file.ts";
import { withName, type Report } from "../../output/report.ts";
import type { Invocation } from "../framework/define.ts";
import { exitStatuses } from "../framework/exit-status.ts";
import { backendOf } from "../framework/options.ts";
import { checkKeyedByStack, checkStackOutput, withCountedStacks } from "../framework/stack-output.ts";
import { checkGateFiles } from "./gate-files.ts";
import { failInJunit, gateRequestOf, printLines, unusedRewriteLines, usage, writeJunit } from "./judging.ts";
import { reportFileOf, requestOf, workloadOf, type CountOptions, type RunOptions } from "./options.ts";

function flagsOf(options: CountOptions): GateRequest {
  const { event: probes, by, lines, filter, sum, stats, since, match, maxKeys, baseline } = options;
  if (options.tolerance && (baseline ?? options.saveBaseline) === undefined) {
    throw usage("--tolerance needs --baseline", "give that or --save-baseline; --max and --min are exact limits");
  }
  return {
    ...gateRequestOf(options),
    counting: { probes, by, lines, filter, sum, stats, since, match, maxKeys },
    baseline,
  };
}

/** Whether there is anything to pass or fail. */
function isJudged({ limits, tolerances, baseline }: Gates, options: CountOptions): boolean {
  if (baseline || options.saveBaseline !== undefined) return true;
  if (options.budget !== undefined && limits.length === 0) {
    throw usage(`${options.budget} has no max or min, so nothing could fail`, "add one, or give --baseline");
  }
  if (tolerances[0]) notice(`${tolerances[0].origin}: a tolerance applies only with --baseline; max and min are exact`);
  if (limits.length > 0 || options.junit !== undefined) return true;
  const { allowInexact, ignore, retry, explain } = options;
  const [idle] =
    Object.entries({ "allow-inexact": allowInexact, ignore, retry, explain }).find(([, value]) => value) ?? [];
  if (idle) throw usage(`--${idle} needs a gate`, "give --max, --min, --budget or --baseline");
  return false;
}

/** What is counted: a command, or a target. */
export interface Subject {
  /** `counting` is what the gates' files add to the flags. */
  requestOf(counting: CountOptions): RunRequest;
  /** Called once all else has been checked. */
  prepare(file: ReportFile | undefined): Promise<CountOnce>;
  finish(report: Report<GatedJson>, outcome: GatedOutcome): Report<object>;
}

interface Finished {
  outcome: GatedOutcome;
  gates: Gates;
  request: RunRequest;
  file: ReportFile | undefined;
  subject: Subject;
}

/** A budget keeps its tolerances to itself, and those of a comparison are for that run alone. */
function rulesToSave({ baseline, ...rules }: Gates): NoiseRules {
  const typed = rules.tolerances.filter(({ origin }) => origin === "--tolerance");
  return { ...rules, tolerances: baseline ? (baseline.rules?.tolerances ?? []) : typed };
}

async function saveBaseline(path: string, { outcome, gates, request }: Finished): Promise<void> {
  const { shape, rule } = request;
  const maxKeys = shape.maxKeys === DEFAULT_MAX_KEYS ? undefined : shape.maxKeys;
  const { probes, filter, sum, since, match } = rule;
  const counting = { probes, by: shape.by, lines: shape.lines, filter, sum, stats: shape.stats, since, match, maxKeys };
  const { result, repeat, sources } = outcome;
  const about = { counting, rules: rulesToSave(gates), platform: thisPlatform(), runs: repeat?.runs ?? 1 };
  let text = baselineText({ ...result, ...about, sources });
  if (sources && Buffer.byteLength(text) > MAX_FILE_BYTES) {
    notice(`${path} gets no sources, as they would make it too large; a coarser --by has fewer`);
    text = baselineText({ ...result, ...about });
  }
  checkFileSize(`the new ${path}`, Buffer.byteLength(text));
  await replaceFile(path, (sink) => sink.write(text));
  if (gates.baseline?.sources && !sources) notice(`${path} has no sources; --explain saves them`);
}

async function runAndJudge(
  { options, format }: Invocation<CountOptions>,
  subject: Subject,
  cleanup: Cleanup,
): Promise<Finished> {
  const repeat =
    options.repeat === undefined ? undefined : parseInteger(options.repeat, "--repeat", { min: 1, max: MAX_RUNS });
  const retry =
    options.retry === undefined ? undefined : parseInteger(options.retry, "--retry", { min: 0, max: MAX_RETRIES });
  const backend = backendOf(options);
  const { counting, gates, places } = await planGates(flagsOf(options));
  const request = subject.requestOf({ ...counting, event: counting.probes });
  checkKeyedByStack(request.shape.by, options, format);
  const checked = await blamingLines(places, checkCounted(gates, request, backend));
  const { sort, explain = false, saveBaseline, name } = options;
  const judging = { gates, isJudged: isJudged(gates, options), retry, explain, saves: saveBaseline !== undefined };
  const run = { request: checked, backend, repeat, sort, ...judging };
  const file = reportFileOf(options, cleanup);
  const outcome = await blamingLines(places, runGated(run, await subject.prepare(file)));
  return { outcome: { ...outcome, name }, gates, request, file, subject };
}

export async function withGates(
  invocation: Invocation<CountOptions>,
  findSubject: () => Promise<Subject>,
): Promise<void> {
  const { options, format, print, setStatus } = invocation;
  checkGateFiles(options);
  await checkStackOutput(options, format, [options.budget, options.baseline, options.saveBaseline, options.junit]);
  await withCleanup(async (cleanup) => {
    const finished = await findSubject()
      .then((subject) => runAndJudge(invocation, subject, cleanup))
      .catch((error: unknown) => failInJunit(options, error));
    const { outcome, gates, file, subject } = finished;
    const { result, end, interruption, verdict, name } = outcome;
    const gateStatus = verdict?.passed === false ? exitStatuses.gateFailed : exitStatuses.success;
    const status = end?.status || (interruption?.status ?? gateStatus);

    // One output that cannot be written does not cost the others.
    const failures: unknown[] = [];
    const succeeds = (writing: Promise<void>): Promise<boolean> =>
      writing.then(() => true).catch((error: unknown) => (failures.push(error), false));
    const path = options.saveBaseline;
    const saved = path !== undefined && status === 0 && (await succeeds(saveBaseline(path, finished)));
    const saving = path === undefined ? undefined : { path, saved };
    await succeeds(writeJunit(options, outcome));
    const shown = { ...outcome, result: { ...result, rows: result.rows.slice(0, options.limit) } };
    const report = subject.finish(gatedReport(shown, saving, format), shown);
    await succeeds(
      withCountedStacks(report, shown.result, options, format).then((all) => print(withName(all, name), file?.begin())),
    );
    const lines = [...unusedRewriteLines(gates.rewrites, outcome), ...verdictLines(outcome, saving)];
    // A table on stderr has ended the workload's last line already.
    if (lines.length > 0 && (format !== "table" || file)) startLine();
    printLines(lines, name);
    if (failures.length > 0) throw failures[0];
    setStatus(status);
  });
}

export const runWithGates = (invocation: Invocation<RunOptions>): Promise<void> =>
  withGates(invocation, async () => ({
    requestOf: (counting) => requestOf({ ...invocation.options, ...counting }, invocation.args),
    async prepare() {
      const workload = await workloadOf(invocation);
      return (request, backend) => countWorkload(request, workload, backend);
    },
    finish: (report) => report,
  }));
