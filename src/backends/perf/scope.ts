/** Where events are opened for a scope. The kernel can keep them to some processes or to one cgroup, and to no more. */
import { HitctlError } from "../../common/errors.ts";
import type { ProfileTarget } from "../../counting/sampler.ts";
import { isTree, membersGiven, rootsOf, scopeFlags, type Scope } from "../../query/scope.ts";
import { cgroupDirectory } from "../../targets/members.ts";
import { treeOf } from "../../targets/processes.ts";
import { startFirst } from "../../targets/units.ts";

export type PerfScope =
  | { kind: "system" }
  /** The child `pid`, or else every child that hitctl starts from now on, each from its execve. */
  | { kind: "command"; pid?: number }
  /** Their children inherit the events. */
  | { kind: "processes"; pids: number[]; withDescendants: boolean }
  | { kind: "cgroup"; path: string };

/** hitctl's own threads are left out of a tree that it is in. */
export const processesOf = ({ pids, withDescendants }: PerfScope & { kind: "processes" }): number[] =>
  withDescendants ? treeOf(pids).filter((pid) => pid !== process.pid) : pids;

export interface Placement {
  place: PerfScope;
  /** The conditions that the place does not ensure. */
  rest: Scope;
}

function placementOf(scope: Scope, cgroupMembers: (keyof Scope)[]): Placement {
  const { pid, tree, ...others } = scope;
  const pids = rootsOf(scope);
  if (pids.length > 0) return { place: { kind: "processes", pids, withDescendants: isTree(scope) }, rest: others };
  const member = cgroupMembers.find((name) => scope[name] !== undefined);
  if (member === undefined) return { place: { kind: "system" }, rest: others };
  const path = cgroupDirectory({ [member]: scope[member] });
  if (path !== undefined) return { place: { kind: "cgroup", path }, rest: { ...others, [member]: undefined } };
  throw new HitctlError("UNSUPPORTED", `perf: events need a cgroup, and ${scope[member]} has none now`, {
    hint: member === "unit" ? startFirst(`${scope.unit}`) : "start it first",
  });
}

/** For counting, where the kernel gives only totals, so that nothing can be left out afterwards. */
export function countingPlace(scope: Scope): PerfScope {
  const { place, rest } = placementOf(scope, ["cgroup", "container", "unit"]);
  if (membersGiven(rest).length === 0) return place;
  throw new HitctlError(
    "UNSUPPORTED",
    `perf: events take processes or one cgroup as their scope, not ${scopeFlags(scope)}`,
    {
      hint:
        "give just --pid, --tree, --unit, --container or --cgroup; " +
        "a user's processes are often the cgroup user.slice/user-UID.slice",
    },
  );
}

/** Samples can be picked afterwards, which lets a unit be followed into each new cgroup. */
export function samplingPlacement(target: ProfileTarget): Placement {
  if (target.kind === "scope") return placementOf(target.scope, ["cgroup", "container"]);
  return target.kind === "process" ? placementOf({ pid: target.pid }, []) : { place: target, rest: {} };
}
