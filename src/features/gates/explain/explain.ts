/** `--explain`: the sources of what failed, and those that a baseline keeps to compare them with. */
import { announce } from "../../../common/announce.ts";
import { keyIdentity } from "../../../counting/cells.ts";
import type { Key } from "../../../counting/counter.ts";
import { keyMatcher } from "../key-globs.ts";
import { ignoredBy } from "../noise.ts";
import { addedRewrites } from "../plan.ts";
import { keyRewriter } from "../rewrite.ts";
import type { Gates, Verdict } from "../verdict.ts";
import { largest, mostGrown, withSteadyNames, type Explained, type Explanation, type Ranking } from "./growth.ts";
import { hasSources, NO_CALLERS, recount, type Recount } from "./recount.ts";
import { MAX_SAVED_SOURCES, type KeySources } from "./sources.ts";

const MAX_EXPLAINED = 100;

interface Failure {
  subject: Pick<Explained, "key" | "glob">;
  covers(key: Key): boolean;
  /** Set where a statistic failed, which the baseline's numbers of hits say nothing about. */
  ranking?: Ranking;
}

/** Values that are too low come from many hits, and a high percentile from the largest. */
function rankingFor({ kind, statistic }: Verdict["limits"][number]): Ranking | undefined {
  if (statistic === undefined) return undefined;
  return kind === "min" ? "value" : statistic === "sum" || statistic === "mean" ? "sum" : "max";
}

/** Too few hits have no source, so a failed --min is explained only if it is on a statistic. */
function failuresOf({ limits, baseline }: Verdict, { ignores }: Gates): Failure[] {
  const isIgnored = ignoredBy(ignores);
  const ofLimits = limits
    .filter(({ result, kind, statistic }) => result === "fail" && (kind === "max" || statistic !== undefined))
    .map((limit): Failure => {
      const matches = keyMatcher(limit);
      return {
        subject: { glob: limit.glob },
        covers: (key) => matches(key) && !isIgnored(key),
        ranking: rankingFor(limit),
      };
    });
  const ofKeys = (baseline?.keys ?? [])
    .filter(({ result }) => result === "fail")
    .map(({ key }): Failure => ({ subject: { key }, covers: (other) => keyIdentity(other) === keyIdentity(key) }));
  return [...ofLimits, ...ofKeys].slice(0, MAX_EXPLAINED);
}

function savedSources(gates: Gates): KeySources[] | undefined {
  const sources = gates.baseline?.sources;
  const rewrite = keyRewriter(addedRewrites(gates), sources?.map(({ key }) => key) ?? []);
  return sources?.map((one) => ({ ...one, key: rewrite(one.key) }));
}

function explained(failure: Failure, all: KeySources[], allSaved: KeySources[] | undefined): Explained {
  const { subject, covers, ranking } = failure;
  const [now, saved] = [all, allSaved].map((side) => side?.filter(({ key }) => covers(key))) as [
    KeySources[],
    KeySources[]?,
  ];
  const [callers, paths] = [now.flatMap((one) => one.callers), now.flatMap((one) => one.paths)];
  const value = callers.reduce((sum, one) => sum + one.value, 0n);
  if (!saved || ranking)
    return {
      ...subject,
      value,
      callers: largest(callers, ranking ?? "value"),
      paths: largest(paths, ranking ?? "value"),
    };
  const [savedCallers, savedPaths] = [saved.map((one) => one.callers), saved.map((one) => one.paths)];
  const steady = withSteadyNames(paths, savedPaths.flat());
  return {
    ...subject,
    value,
    callers: mostGrown(callers, savedCallers),
    paths: mostGrown(steady(paths), savedPaths.map(steady)),
  };
}

export async function explainFailures(given: Recount): Promise<Explanation | undefined> {
  const { outcome, gates } = given;
  const failures = failuresOf(outcome.verdict as Verdict, gates);
  const keys = outcome.result.rows.map(({ key }) => key).filter((key) => failures.some(({ covers }) => covers(key)));
  if (keys.length === 0) return undefined;
  const { result, sources, problem } = await recount(given, keys, "the failing keys again");
  const saved = savedSources(gates);
  const recounted = failures.filter(({ covers }) => keys.some((key) => covers(key) && hasSources(key)));
  const all = result ? recounted.map((failure) => explained(failure, sources, saved)) : [];
  if (result && recounted.length < failures.length) announce(NO_CALLERS);
  return { backend: result?.backend, caveats: result?.caveats ?? [], unit: result?.unit, problem, keys: all };
}

/** Undefined, after a notice, if they could not be counted exactly. */
export async function sourcesToSave(given: Recount): Promise<KeySources[] | undefined> {
  const { outcome, gates } = given;
  const isIgnored = ignoredBy(gates.ignores);
  const keys = outcome.result.rows.map(({ key }) => key).filter((key) => !isIgnored(key));
  if (keys.length === 0) return [];
  const { result, sources, problem } = await recount(given, keys, "the baseline's keys again");
  const fault = problem ?? (result?.exact || gates.allowInexact ? undefined : "that count was inexact");
  if (fault !== undefined) return void announce(`the baseline gets no sources: ${fault}`);
  const kept = (list: KeySources["callers"]): KeySources["callers"] =>
    list.slice(0, MAX_SAVED_SOURCES).map((source) => ({ ...source, sum: undefined, max: undefined }));
  return sources
    .filter(({ key }) => !isIgnored(key))
    .map(({ key, callers, paths }) => ({ key, callers: kept(callers), paths: kept(paths) }));
}
