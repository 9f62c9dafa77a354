/** `run` or `stat` with any of the gate flags. */
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import { parseTolerance, splitAssignment } from "../../features/gates/amounts.ts";
import {
  type CountOnce,
  type GatedOutcome,
  checkCounted,
  planGates,
  runGated,
  type GateRequest,
} from "../../features/gates/gates.ts";
import { MAX_RUNS } from "../../features/gates/spread.ts";
import { parseBound, type Limit } from "../../features/gates/limits.ts";
import type { Gates, KeyTolerance } from "../../features/gates/verdict.ts";
import { DEFAULT_MAX_KEYS } from "../../common/limits.ts";
import { parseInteger } from "../../common/quantities.ts";
import { baselineText } from "../../features/gates/files/write-baseline.ts";
import { gatedReport, verdictLines, type GatedJson } from "../../features/gates/report/report.ts";
import { junitFailure, junitReport } from "../../features/gates/report/junit.ts";
import { checkFileSize } from "../../features/user-files/size-limit.ts";
import { notice, startLine } from "../../output/messages.ts";
import { replaceFile } from "../../output/replace-file.ts";
import type { ReportFile } from "../../output/report-file.ts";
import { blamingLines } from "../../features/user-files/places.ts";
import type { Invocation } from "../framework/define.ts";
import { exitStatuses } from "../framework/exit-status.ts";
import { backendOf } from "../framework/options.ts";
import { checkKeyedByStack, checkStackOutput, withCountedStacks } from "../framework/stack-output.ts";
import { checkGateFiles } from "./gate-files.ts";
import { reportFileOf, requestOf, workloadOf, type CountOptions, type RunOptions } from "./options.ts";
import { countWorkload, type RunRequest } from "../../features/run/run.ts";
import type { Report } from "../../output/report.ts";

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

function limitOf(kind: Limit["kind"], text: string): Limit {
  const origin = `--${kind}`;
  const [glob, bound] = splitAssignment(text) ?? [];
  if (glob && bound !== undefined) return { kind, glob, ...parseBound(bound, origin), origin };
  throw usage(`${origin} takes GLOB=N, not '${text}'`, `write it like 'syscall:fsync=50', or '*=50' for the total`);
}

function toleranceOf(text: string): KeyTolerance {
  const [glob, amount] = splitAssignment(text) ?? ["*", text];
  return { glob, amount: parseTolerance(amount, "--tolerance"), origin: "--tolerance" };
}

function gateRequestOf(options: CountOptions): GateRequest {
  const {
    event: probes,
    by,
    lines,
    filter,
    sum,
    stats,
    since,
    match,
    maxKeys,
    budget,
    baseline,
    allowInexact = false,
  } = options;
  if (options.tolerance && baseline === undefined) {
    throw usage("--tolerance needs --baseline", "give one; --max and --min are exact limits");
  }
  return {
    counting: { probes, by, lines, filter, sum, stats, since, match, maxKeys },
    limits: (["max", "min"] as const).flatMap((kind) => (options[kind] ?? []).map((text) => limitOf(kind, text))),
    tolerances: (options.tolerance ?? []).map(toleranceOf),
    budget,
    baseline,
    allowInexact,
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
  if (options.allowInexact) throw usage("--allow-inexact needs a gate", "give --max, --min, --budget or --baseline");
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

type Finished = { outcome: GatedOutcome; request: RunRequest; file: ReportFile | undefined; subject: Subject };

async function saveBaseline(path: string, { outcome, request }: Finished): Promise<void> {
  const { shape, rule } = request;
  const maxKeys = shape.maxKeys === DEFAULT_MAX_KEYS ? undefined : shape.maxKeys;
  const { probes, filter, sum, since, match } = rule;
  const counting = { probes, by: shape.by, lines: shape.lines, filter, sum, stats: shape.stats, since, match, maxKeys };
  const text = baselineText({ ...outcome.result, counting, runs: outcome.repeat?.runs ?? 1 });
  checkFileSize(`the new ${path}`, Buffer.byteLength(text));
  await replaceFile(path, (sink) => sink.write(text));
}

async function runAndJudge(
  { options, format }: Invocation<CountOptions>,
  subject: Subject,
  cleanup: Cleanup,
): Promise<Finished> {
  const repeat =
    options.repeat === undefined ? undefined : parseInteger(options.repeat, "--repeat", { min: 1, max: MAX_RUNS });
  const backend = backendOf(options);
  const { counting, gates, places } = await planGates(gateRequestOf(options));
  const request = subject.requestOf({ ...counting, event: counting.probes });
  checkKeyedByStack(request.shape.by, options, format);
  const checked = await blamingLines(places, checkCounted(gates, request, backend));
  const judging = isJudged(gates, options) ? gates : undefined;
  const run = { request: checked, backend, repeat, sort: options.sort, gates: judging };
  const file = reportFileOf(options, cleanup);
  return { outcome: await blamingLines(places, runGated(run, await subject.prepare(file))), request, file, subject };
}

/** Writes the error as the JUnit report, so that an earlier run's report does not stand for this run. */
async function failInJunit(path: string | undefined, error: unknown): Promise<never> {
  if (path !== undefined) {
    await replaceFile(path, (sink) => sink.writeAll(junitFailure(explainFailure(error)))).catch(() => {});
  }
  throw error;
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
      .catch((error: unknown) => failInJunit(options.junit, error));
    const { outcome, file, subject } = finished;
    const { result, end, interruption, verdict } = outcome;
    const gateStatus = verdict?.passed === false ? exitStatuses.gateFailed : exitStatuses.success;
    const status = end?.status || (interruption?.status ?? gateStatus);

    // One output that cannot be written does not cost the others.
    const failures: unknown[] = [];
    const succeeds = (writing: Promise<void>): Promise<boolean> =>
      writing.then(() => true).catch((error: unknown) => (failures.push(error), false));
    const path = options.saveBaseline;
    const saved = path !== undefined && status === 0 && (await succeeds(saveBaseline(path, finished)));
    const saving = path === undefined ? undefined : { path, saved };
    if (verdict && options.junit !== undefined) {
      await succeeds(replaceFile(options.junit, (sink) => sink.writeAll(junitReport(outcome, verdict))));
    }
    const shown = { ...outcome, result: { ...result, rows: result.rows.slice(0, options.limit) } };
    const report = subject.finish(gatedReport(shown, saving, format), shown);
    await succeeds(withCountedStacks(report, shown.result, options, format).then((all) => print(all, file?.begin())));
    const lines = verdictLines(outcome, saving);
    // A table on stderr has ended the workload's last line already.
    if (lines.length > 0 && (format !== "table" || file)) startLine();
    lines.forEach(notice);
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
