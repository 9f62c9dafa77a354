/** `run` and `stat` with gates: settle what to count, refuse what could never fail, run, and judge. */
import { constants } from "node:os";
import type { BackendChoice } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import type { EventInfo } from "../../query/event.ts";
import type { Counting } from "../user-files/counting-fields.ts";
import { withBaseline, withBudget } from "./counting.ts";
import { findUncounted } from "./coverage.ts";
import { caveatsOfAll, spreadRows, type SpreadRow } from "./spread.ts";
import { checkLimits, type KeyGlob, type Limit } from "./limits.ts";
import { judge, type Gates, type KeyTolerance, type Verdict } from "./verdict.ts";
import { globMatcher } from "../../query/glob.ts";
import { ownSpelling, parseProbe } from "../../query/probe.ts";
import { keyIdentity } from "../../counting/cells.ts";
import { countResult, type Arrangement, type CountResult } from "../../counting/result.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import { localBackend } from "../../objects/backends.ts";
import { tryBackends } from "../../objects/choice.ts";
import type { Places } from "../user-files/places.ts";
import { checkRun, type CheckedRun, requirementsOf, type RunRequest } from "../run/run.ts";
import { endBySignal } from "../../workload/end.ts";
import { inheritance } from "../../workload/inheritance.ts";
import { registry } from "../../backends/registry.ts";

export interface GateRequest {
  counting: Counting;
  limits: Limit[];
  tolerances: KeyTolerance[];
  budget?: string;
  baseline?: string;
  allowInexact: boolean;
}

/** What `run` or `stat` answers when it has gates or --repeat. */
export interface GatedOutcome {
  /** Each key's median, before any --limit. */
  result: Omit<CountResult, "rows"> & { rows: SpreadRow[] };
  /** Of the last run; undefined where a target was counted. */
  end: WorkloadEnd | undefined;
  /** Only with --repeat, under which each row's value is its median. */
  repeat?: { requested: number; runs: number };
  /** A signal to hitctl that ended --repeat early, though every run succeeded. */
  interruption?: WorkloadEnd;
  /** Undefined when --repeat is all that was asked for. */
  verdict?: Verdict;
  seconds: number;
}

/** Keys spell events in hitctl's own way, so a glob in the spelling of perf or bpftrace is translated. */
function withOwnSpelling<T extends KeyGlob>(gate: T, by: readonly string[]): T {
  const parts = gate.glob.split(",");
  if (parts.length !== by.length) return gate;
  return { ...gate, glob: parts.map((part, i) => (by[i] === "event" ? ownSpelling(part) : part)).join(",") };
}

const eventIn = ({ glob }: KeyGlob, by: readonly string[]): string =>
  (by.length === 1 ? [glob] : glob.split(","))[by.indexOf("event")] ?? "";

/** Where no probe is given, a limit on functions or markers says what to count. Undefined leaves the usual default. */
function probesOfLimits(limits: readonly Limit[], by: readonly string[]): string[] | undefined {
  const events = new Set(limits.map((limit) => eventIn(limit, by)).filter((event) => event !== "*"));
  const named = [...events].filter((event) => /^(?:uprobe|uretprobe|usdt):[^:*?]+:./.test(event));
  return named.length === 0 ? undefined : [...named, ...(named.length < events.size ? ["syscall:*"] : [])];
}

/** Reads the files, and merges them with the flags. */
export async function planGates(request: GateRequest): Promise<{ counting: Counting; gates: Gates; places: Places }> {
  let { counting, limits, tolerances } = request;
  let places: Places = [];
  if (request.budget !== undefined) {
    const budget = (await import("./files/read-budget.ts")).readBudget(request.budget);
    counting = withBudget(counting, budget.counting, request.budget);
    places = budget.places;
    limits = [...budget.limits, ...limits];
    tolerances = [...budget.tolerances, ...tolerances];
  }
  const { allowInexact, baseline: path } = request;
  const baseline =
    path === undefined ? undefined : { ...(await import("./files/read-baseline.ts")).readBaseline(path), path };
  if (baseline) {
    if (!baseline.exact && !allowInexact) {
      throw new HitctlError("USAGE", `${path} was saved from an inexact run`, {
        hint: "save it again from an exact one, or give --allow-inexact",
      });
    }
    counting = withBaseline(counting, baseline.counting, baseline.path);
    places = [...places, ...baseline.places];
  }
  const { by = ["event"] } = counting;
  limits = limits.map((limit) => withOwnSpelling(limit, by));
  tolerances = tolerances.map((tolerance) => withOwnSpelling(tolerance, by));
  counting = { ...counting, probes: counting.probes ?? probesOfLimits(limits, by) };
  checkLimits(limits, counting);
  return { counting, places, gates: { limits, tolerances, baseline, allowInexact } };
}

/**
 * LTTng-UST tracepoints are known only once the command has run. So each limit's events are named as a probe of
 * their own: where another probe covers them that adds no hit, and the back end refuses it if it matched nothing.
 */
function withLimitsAsProbes(request: CheckedRun, limits: readonly Limit[]): CheckedRun {
  const { rule, shape, query } = request;
  const covering = rule.probes.filter((probe) => !probe.includes("?")).map(globMatcher);
  const added = limits
    .map((limit) => eventIn(limit, shape.by))
    .filter((event) => /^ust:[^:]+:[^:]+$/.test(event) && covering.some((covers) => covers(event)));
  const fresh = [...new Set(added)].filter((probe) => !rule.probes.includes(probe));
  return { ...request, query: { ...query, probes: [...query.probes, ...fresh.map(parseProbe)] } };
}

/** Refuses a limit or tolerance that no key of this run can match. Returns the request to run. */
export async function checkCounted(gates: Gates, given: RunRequest, choice: BackendChoice): Promise<CheckedRun> {
  const request = checkRun(given, choice);
  const globs = [...gates.limits, ...gates.tolerances];
  if (globs.length === 0) return request;
  const { probes, directory, program, scope } = request.query;
  const events = await tryBackends(choice, requirementsOf(request), async (name) => {
    if (registry[name].learnsEventsLate) return undefined;
    const backend = await localBackend(name);
    const found: EventInfo[][] = [];
    for (const probe of probes) found.push(await backend.list(probe, { directory, program, scope }));
    // The run itself refuses a probe that matches nothing, and says so better.
    return found.some(({ length }) => length === 0) ? undefined : found.flat();
  });
  const uncounted = findUncounted(globs, request.query, events);
  if (uncounted) throw uncounted;
  return withLimitsAsProbes(request, gates.limits);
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

export interface GatedRun extends Pick<Arrangement, "sort"> {
  request: CheckedRun;
  backend: BackendChoice;
  gates: Gates | undefined;
  repeat: number | undefined;
}

/** Returns a way to ask whether a signal has told hitctl to end. The command may have caught it and succeeded. */
function watchForInterruption(): () => WorkloadEnd | undefined {
  let interruption: WorkloadEnd | undefined;
  for (const signal of ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"] as const) {
    const number = constants.signals[signal];
    const isIgnored = (inheritance().ignoredSignals >> BigInt(number - 1)) & 1n;
    if (!isIgnored) process.once(signal, () => (interruption ??= endBySignal(number, false)));
  }
  return () => interruption;
}

/** Counts a command to its `end`, or a target for some `seconds`. */
export type CountOnce = (
  request: CheckedRun,
  backend: BackendChoice,
) => Promise<{ result: CountResult; end?: WorkloadEnd; seconds?: number; isCutShort?: boolean }>;

/** Repeating stops at the first run that fails or is interrupted. A short count is kept only if it is the first. */
export async function runGated(run: GatedRun, count: CountOnce): Promise<GatedOutcome> {
  const { request, gates, repeat: requested } = run;
  const isRepeatedCommand = (requested ?? 1) > 1 && request.program !== undefined;
  const interrupted = isRepeatedCommand ? watchForInterruption() : () => undefined;
  const began = performance.now();
  let last = await count(request, run.backend);
  const runs: [CountResult, ...CountResult[]] = [last.result];
  let counted = last.seconds;
  while (!last.end?.status && !last.isCutShort && !interrupted() && runs.length < (requested ?? 1)) {
    last = await count(request, runs[0].backend);
    if (last.isCutShort) break;
    runs.push(last.result);
    counted &&= counted + (last.seconds ?? 0);
  }
  const seconds = counted ?? (performance.now() - began) / 1000;
  const result = summarize(runs, request, run.sort);
  const repeat = requested === undefined ? undefined : { requested, runs: runs.length };
  const verdict = gates && judge(gates, runs, result);
  return { result, end: last.end, repeat, interruption: interrupted(), verdict, seconds };
}
