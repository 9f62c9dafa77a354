/** `hitctl diff`: what changed between two saved counts, and whether that passes the gates. */
import { HitctlError } from "../../common/errors.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { keyIdentity } from "../../counting/cells.ts";
import type { Key } from "../../counting/counter.ts";
import { ascending } from "../../counting/row-order.ts";
import { caveatsAbout } from "../../output/print.ts";
import type { StatisticsJson } from "../../output/statistics.ts";
import { parseQuery } from "../../query/query.ts";
import { syscallEvents } from "../../query/syscall-events.ts";
import { isSyscallProbe } from "../../query/probe.ts";
import { magnitude } from "../gates/amounts.ts";
import { checkGlobs } from "../gates/counted.ts";
import { withBaseline } from "../gates/counting.ts";
import { joinRules, NO_RULES } from "../gates/noise.ts";
import type { Judgement } from "../gates/outcome.ts";
import { gatesOf, withBudgetFile, type GateRequest } from "../gates/plan.ts";
import { platformChanges } from "../gates/platform.ts";
import { rewriteRows, type Rewrite } from "../gates/rewrite.ts";
import { judge, type Gates } from "../gates/verdict.ts";
import type { Counting } from "../user-files/counting-fields.ts";
import { checkComparable } from "./mismatch.ts";
import { readSavedCounts } from "./read.ts";
import type { SavedCounts, SavedRow } from "./saved-counts.ts";

export interface DiffRow {
  key: Key;
  old: bigint;
  new: bigint;
  change: bigint;
  /** Null for a side that lacks the key, or whose rows for it were merged. */
  stats?: Record<"old" | "new", StatisticsJson | null>;
}

export interface Diff extends Judgement {
  /** Their rows are rewritten. */
  old: SavedCounts;
  new: SavedCounts;
  counting: Counting & { by: string[] };
  /** Every key that either has, the largest change first. */
  rows: DiffRow[];
  caveats: Caveat[];
  rewrites: Rewrite[];
}

export interface DiffRequest extends GateRequest {
  paths: [old: string, new_: string];
  /** Judge each key against the old count, whatever else is asked. */
  check: boolean;
  /** A flag that only a gate has was given. */
  wantsVerdict: boolean;
}

/** Percentiles do not add up, so a row that has taken in others has no statistics. */
const statisticsOf = (row: SavedRow | undefined): StatisticsJson | null =>
  row?.statistics && row.statistics.hits === row.value ? row.statistics.values : null;

export function diffRows(before: readonly SavedRow[], after: readonly SavedRow[]): DiffRow[] {
  const sides = new Map<string, { key: Key; was?: SavedRow; is?: SavedRow }>();
  for (const was of before) sides.set(keyIdentity(was.key), { key: was.key, was });
  for (const is of after) sides.set(keyIdentity(is.key), { ...sides.get(keyIdentity(is.key)), key: is.key, is });
  const rows = [...sides]
    .sort(([a], [b]) => ascending(a, b))
    .map(([, { key, was, is }]): DiffRow => {
      const [old, now] = [was?.value ?? 0n, is?.value ?? 0n];
      const stats = (was?.statistics ?? is?.statistics) && { old: statisticsOf(was), new: statisticsOf(is) };
      return { key, old, new: now, change: now - old, stats };
    });
  return rows.sort((a, b) => ascending(magnitude(b.change), magnitude(a.change)));
}

/** A baseline's keys have been through its own rewrites already. */
function rewritten(side: SavedCounts, rewrites: readonly Rewrite[]): SavedCounts {
  const added = rewrites.filter(({ text }) => !side.rules?.rewrites.some((own) => own.text === text));
  return { ...side, rows: rewriteRows(side.rows, added), stacks: side.stacks && rewriteRows(side.stacks, added) };
}

/** As in a run, a limit that could never fail is refused. Only system calls can be listed without their program. */
function checkGates(gates: Gates, { probes, by, filter }: Diff["counting"], isProfile: boolean): void {
  const onStatistic = gates.limits.find(({ statistic }) => statistic !== undefined);
  if (onStatistic) {
    throw new HitctlError(
      "USAGE",
      `${onStatistic.origin}: a file lacks what a limit on ${onStatistic.statistic} needs`,
      {
        hint: "give that limit to hitctl run",
      },
    );
  }
  // A profile's events are no probes, and the parts of an index no expressions.
  if (!probes?.length || isProfile || by.some((name) => /^index\d?$/.test(name))) return;
  const query = parseQuery({ probes, filter, directory: "/", scope: {}, token: "1" }, "key", by);
  const events = query.probes.every(isSyscallProbe) ? query.probes.flatMap((probe) => syscallEvents(probe)) : undefined;
  try {
    checkGlobs(gates, query, events);
  } catch (error) {
    if (!(error instanceof HitctlError)) throw error;
    const reworded = (words: string): string =>
      words.replace("this run counts", "the files count").replace("; -e adds a probe", "");
    throw new HitctlError(error.code, reworded(error.message), { hint: reworded(error.hint) });
  }
}

export async function diffFiles({ paths, check, wantsVerdict, ...flags }: DiffRequest): Promise<Diff> {
  const request = await withBudgetFile(flags);
  const [before, after] = [await readSavedCounts(paths[0]), await readSavedCounts(paths[1])];
  const { rewrites } = joinRules(before.rules ?? NO_RULES, after.rules ?? NO_RULES, request);
  checkComparable(before, after, rewrites);
  const described = [after, before].find(({ counting }) => counting.probes) ?? after;
  const counting = { ...described.counting, by: described.counting.by ?? before.counting.by ?? ["event"] };
  const full = { probes: [], ...counting };
  if (counting.probes) withBaseline(request.counting, full, described.path);

  const [old, now] = [rewritten(before, rewrites), rewritten(after, rewrites)];
  const caveats = [old, now].flatMap((side) => caveatsAbout(side.path, side.caveats));
  const diff = { old, new: now, counting, rows: diffRows(old.rows, now.rows), caveats, rewrites, seconds: 0 };
  const { limits, tolerances, ignores } = request;
  const compares = check || tolerances.length > 0 || (limits.length === 0 && (wantsVerdict || ignores.length > 0));
  if (!compares && limits.length === 0) return diff;

  const baseline = { ...before, counting: full, exact: true, runs: 1 };
  const gates = gatesOf({ ...request, rewrites }, counting, baseline);
  checkGates(gates, counting, now.isProfile);
  const run = { rows: now.rows.map((row) => ({ ...row, overflow: false, underflow: false })), caveats: now.caveats };
  const judged = compares ? gates : { ...gates, baseline: undefined };
  const verdict = judge(judged, [run], {
    rows: now.rows,
    caveats: compares ? caveats : caveatsAbout(now.path, now.caveats),
  });
  const changes = verdict.passed ? undefined : platformChanges(old.platform ?? {}, now.platform ?? {});
  return { ...diff, verdict, end: now.end, platformChanges: changes };
}
