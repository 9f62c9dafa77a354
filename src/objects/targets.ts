/** The caveats that follow from the targets of a named object's rules. */
import { registry } from "../backends/registry.ts";
import { announceOnce } from "../common/announce.ts";
import type { BackendName } from "../counting/backend.ts";
import { distinctCaveats, type Caveat } from "../counting/caveats.ts";
import type { Counter, Counters } from "../counting/counter.ts";
import { membersGiven, type Target } from "../query/scope.ts";
import { cgroupFate, healthCaveats, rootsHaveEnded, targetNotices } from "../targets/health.ts";
import type { Stored } from "./state/records.ts";

/** `members` gives the processes that a rule's pids cover now, where its back end knows. */
export async function targetCaveats<Rule extends Target>(
  backend: BackendName,
  rules: readonly Rule[],
  members?: (rule: Rule) => Promise<number[]> | undefined,
): Promise<Caveat[]> {
  const { followsCgroups } = registry[backend];
  const caveats: Caveat[] = [];
  for (const rule of rules.filter(({ scope }) => membersGiven(scope).length > 0)) {
    const rootsEnded = rootsHaveEnded(rule);
    const survivors = (rootsEnded && (await members?.(rule))) || [];
    caveats.push(...healthCaveats(rule, followsCgroups, () => survivors, rootsEnded));
  }
  return distinctCaveats(caveats);
}

export const ruleCaveats = ({ backend, object }: Stored<Counter>, store: Counters): Promise<Caveat[]> =>
  targetCaveats(backend, object.rules, ({ token }) => store.members?.(object, token));

/** Tells the user, as counting begins, what the target leaves out or lacks. */
export const announceTarget = (target: Target): void => targetNotices(target).forEach(announceOnce);

/** Whether a rule is bound to a cgroup that has been made anew. */
export const cgroupWasReplaced = (backend: BackendName, rule: Target): boolean =>
  cgroupFate(rule, registry[backend].followsCgroups) === "replaced";
