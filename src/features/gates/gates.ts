/** `run` and `stat` with gates: count as often as it takes, and judge. */
import { constants } from "node:os";
import { announce } from "../../common/announce.ts";
import type { BackendChoice } from "../../counting/backend.ts";
import { keyIdentity } from "../../counting/cells.ts";
import { countResult, type Arrangement, type CountResult } from "../../counting/result.ts";
import { bookmark } from "../../sys/descriptor.ts";
import { endBySignal } from "../../workload/end.ts";
import { inheritance } from "../../workload/inheritance.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import type { CheckedRun } from "../run/run.ts";
import { ignoredBy } from "./noise.ts";
import type { CountOnce, GatedOutcome } from "./outcome.ts";
import { platformChanges, thisPlatform } from "./platform.ts";
import { rewriteRows } from "./rewrite.ts";
import { caveatsOfAll, spreadRows, type Spread, type SpreadRow } from "./spread.ts";
import { judge, type Gates } from "./verdict.ts";

export const MAX_RETRIES = 100;

export interface GatedRun extends Pick<Arrangement, "sort"> {
  request: CheckedRun;
  backend: BackendChoice;
  gates: Gates;
  /** Whether there is anything to pass or fail. */
  isJudged: boolean;
  repeat: number | undefined;
  retry: number | undefined;
  explain: boolean;
  /** Whether a run that passes becomes a baseline. */
  saves: boolean;
}

function summarize(
  runs: [CountResult, ...CountResult[]],
  request: CheckedRun,
  sort: Arrangement["sort"],
): GatedOutcome["result"] {
  const sum = (name: "dropped" | "unreadable" | "unpaired"): bigint =>
    runs.reduce((total, run) => total + (run[name] ?? 0n), 0n);
  const caveats = runs.length > 1 ? caveatsOfAll(runs) : runs[0].caveats;
  const leftOut = { dropped: sum("dropped"), unreadable: sum("unreadable"), unpaired: sum("unpaired") };
  const reading = { rows: spreadRows(runs), ...leftOut, caveats };
  const { shape, query, rule } = request;
  const source = { backend: runs[0].backend, shape, columns: [query.columns], rules: [rule], perCpu: false };
  const result = countResult(reading, source, { sort });
  // A result keeps only the members that every row has.
  const spreads = new Map(reading.rows.map((row) => [keyIdentity(row.key), row]));
  return { ...result, rows: Array.from(result.rows, ({ key = {} }) => spreads.get(keyIdentity(key)) as SpreadRow) };
}

type Interrupted = () => WorkloadEnd | undefined;

/** Returns a way to ask whether a signal has told hitctl to end. The command may have caught it and succeeded. */
function watchForInterruption(): Interrupted {
  let interruption: WorkloadEnd | undefined;
  for (const signal of ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"] as const) {
    const number = constants.signals[signal];
    const isIgnored = (inheritance().ignoredSignals >> BigInt(number - 1)) & 1n;
    if (!isIgnored) process.once(signal, () => (interruption ??= endBySignal(number, false)));
  }
  return () => interruption;
}

interface Attempt {
  outcome: GatedOutcome;
  runs: CountResult[];
  /** Nothing failed or was cut short, but perhaps a gate. */
  mayGoOn: boolean;
}

/** Repeating stops at the first run that fails or is interrupted. A short count is kept only if it is the first. */
async function attempt(run: GatedRun, count: CountOnce, interrupted: Interrupted): Promise<Attempt> {
  const { request, gates, repeat: requested } = run;
  const rewritten = (result: CountResult): CountResult =>
    gates.rewrites.length === 0 ? result : { ...result, rows: rewriteRows(result.rows, gates.rewrites) };
  const began = performance.now();
  let last = await count(request, run.backend);
  const mayGoOn = (): boolean => !last.end?.status && !last.isCutShort && !interrupted();
  const runs: [CountResult, ...CountResult[]] = [rewritten(last.result)];
  let counted = last.seconds;
  while (mayGoOn() && runs.length < (requested ?? 1)) {
    last = await count(request, runs[0].backend);
    if (last.isCutShort) break;
    runs.push(rewritten(last.result));
    counted &&= counted + (last.seconds ?? 0);
  }
  const seconds = counted ?? (performance.now() - began) / 1000;
  const result = summarize(runs, request, run.sort);
  const repeat = requested === undefined ? undefined : { requested, runs: runs.length };
  const verdict = run.isJudged ? judge(gates, runs, result) : undefined;
  return { outcome: { result, end: last.end, repeat, verdict, seconds }, runs, mayGoOn: mayGoOn() };
}

function judgedTotal(rows: readonly Spread[], { ignores }: Gates): bigint {
  const isIgnored = ignoredBy(ignores);
  return rows.reduce((sum, { key, value }) => (isIgnored(key) ? sum : sum + value), 0n);
}

/**
 * Gives the last attempt that counts. A second `make` has nothing to do, and passes any gate. A baseline shows that; without
 * one it cannot be told from a first attempt that was odd.
 */
async function attemptUntilPassed(run: GatedRun, next: () => Promise<Attempt>): Promise<Attempt> {
  const { gates, retry } = run;
  let last = await next();
  if (retry === undefined) return last;
  const totalOf = ({ outcome }: Attempt): bigint => judgedTotal(outcome.result.rows, gates);
  const usual = gates.baseline ? judgedTotal(gates.baseline.rows, gates) : totalOf(last);
  const all = [last];
  let retryDoubt: string | undefined;
  while (last.outcome.verdict?.passed === false && last.mayGoOn && all.length <= retry) {
    announce(`the gate failed; attempt ${all.length + 1} of ${retry + 1} follows`);
    const another = await next();
    if (another.mayGoOn && another.outcome.verdict?.passed && 2n * totalOf(another) < usual) {
      const against = gates.baseline ? `the baseline's ${usual}, and is set aside` : `${usual} in the first`;
      retryDoubt = `attempt ${all.length + 1} counted only ${totalOf(another)} against ${against}; --retry needs a command that does all its work each time`;
      if (gates.baseline) break;
    }
    all.push((last = another));
  }
  const attempts = all.flatMap(({ outcome: { result, end, verdict } }) =>
    verdict ? { exact: result.exact, total: result.total, end, verdict } : [],
  );
  return { ...last, outcome: { ...last.outcome, attempts, retryDoubt } };
}

export async function runGated(run: GatedRun, count: CountOnce): Promise<GatedOutcome> {
  const { request, gates, repeat = 1, retry = 0, explain, saves } = run;
  const mayRunAgain = (repeat > 1 || retry > 0 || explain) && request.program !== undefined;
  const interrupted = mayRunAgain ? watchForInterruption() : () => undefined;
  const rewindInput = mayRunAgain ? bookmark(0) : () => {};
  const last = await attemptUntilPassed(run, () => (rewindInput(), attempt(run, count, interrupted)));
  const { outcome, runs, mayGoOn } = last;
  const hasFailed = outcome.verdict?.passed === false;
  if (gates.rewrites.length > 0) outcome.rewrite = gates.rewrites.map(({ text }) => text);
  if (hasFailed && gates.baseline?.platform)
    outcome.platformChanges = platformChanges(gates.baseline.platform, thisPlatform());
  if (saves && !hasFailed && runs.length > 1)
    outcome.unsteady = (await import("./unsteady.ts")).findUnsteady(runs, gates);
  if (explain && mayGoOn && (hasFailed || saves)) {
    const { explainFailures, sourcesToSave } = await import("./explain/explain.ts");
    const countAnew: CountOnce = (...what) => (rewindInput(), count(...what));
    const recount = { ...run, count: countAnew, outcome, isInterrupted: () => interrupted() !== undefined };
    if (hasFailed) outcome.explanation = await explainFailures(recount);
    else outcome.sources = await sourcesToSave(recount);
  }
  return { ...outcome, interruption: interrupted() };
}
