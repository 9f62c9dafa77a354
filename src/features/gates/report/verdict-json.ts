/** A verdict in JSON. */
import type { CaveatCode } from "../../../counting/caveats.ts";
import { keyMembers, type KeyJson } from "../../../output/json.ts";
import type { Signed } from "../../../output/json-members.ts";
import type { CheckResult } from "../limits.ts";
import type { Judgement } from "../outcome.ts";
import type { PlatformChange } from "../platform.ts";
import type { StatisticCheck } from "../statistic-check.ts";
import type { KeyCheck, LimitCheck, Verdict } from "../verdict.ts";
import { explanationJson, type ExplanationJson } from "./explanation.ts";
import { statisticJson, type StatisticJson } from "./statistics.ts";
import { changeCounts, changed, hasPassed } from "./wording.ts";

type ResultJson = { passed: boolean; result: CheckResult };
type BoundJson = Pick<LimitCheck, "kind" | "glob" | "matched" | "undecided"> & { limit: Signed } & ResultJson;
type LimitJson = BoundJson & (Pick<LimitCheck, "value"> | StatisticJson);
type ChangeJson = KeyJson &
  Pick<KeyCheck, "change" | "value" | "allowed"> & { baseline: KeyCheck["before"]; ignored?: true } & ResultJson;

interface VerdictJson {
  /** The command succeeded, and every check held. */
  passed: boolean;
  /** `caveats` has the codes that make the result inexact. */
  exactness: { passed: boolean; caveats: CaveatCode[] };
  limits: LimitJson[];
  /** The globs of the keys that were not judged. */
  ignore?: string[];
  /** A failed gate has `platform_changes`: how the machine differs from that of the baseline. */
  baseline?: { path: string; changes: ChangeJson[]; platform_changes?: PlatformChange[] } & Record<
    KeyCheck["change"],
    number
  >;
}

export interface JudgementJson {
  gate?: VerdictJson;
  /** With `--retry`, each attempt in order. The rest of the result is that of the last. */
  attempts?: { passed: boolean; exact: boolean; total: Signed; gate: VerdictJson }[];
  /** Why a later attempt may have passed only for doing less. */
  retry_doubt?: string;
  explanation?: ExplanationJson;
}

const resultJson = (result: CheckResult): ResultJson => ({ passed: result === "pass", result });

function limitJson(check: LimitCheck | StatisticCheck): LimitJson {
  const { kind, glob, bound, matched, undecided, result } = check;
  const found = check.statistic === undefined ? { value: check.value } : statisticJson(check);
  return { kind, glob, limit: bound, ...found, matched, undecided, ...resultJson(result) };
}

function changeJson({ key, change, before, value, allowed, result, isIgnored }: KeyCheck): ChangeJson {
  const baseline = { value: before.value, min: before.min, max: before.max };
  return {
    ...keyMembers(key),
    change,
    baseline,
    value,
    allowed,
    ...resultJson(result),
    ignored: isIgnored || undefined,
  };
}

function verdictJson(judgement: Omit<Judgement, "seconds">, verdict: Verdict): VerdictJson {
  const { exactness, limits, baseline, ignored } = verdict;
  const changes = changed(verdict).map(changeJson);
  return {
    passed: hasPassed(judgement, verdict),
    exactness: { passed: exactness.passed, caveats: exactness.faults.map(({ code }) => code) },
    limits: limits.map(limitJson),
    ignore: ignored.length > 0 ? ignored : undefined,
    baseline: baseline && {
      path: baseline.path,
      ...changeCounts(baseline.keys),
      changes,
      platform_changes: judgement.platformChanges,
    },
  };
}

export function judgementJson(judgement: Judgement): JudgementJson {
  const { verdict, attempts, explanation } = judgement;
  return {
    gate: verdict && verdictJson(judgement, verdict),
    attempts: attempts?.map((attempt) => {
      const gate = verdictJson(attempt, attempt.verdict);
      return { passed: gate.passed, exact: attempt.exact, total: attempt.total, gate };
    }),
    retry_doubt: judgement.retryDoubt,
    explanation: explanation && explanationJson(explanation),
  };
}
