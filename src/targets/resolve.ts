/** From a scope as it was typed to what it names on this machine. */
import { realpathSync, statfsSync } from "node:fs";
import { join } from "node:path";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { isTree, rootsOf, type Scope, type Target } from "../query/scope.ts";
import { cgroupIdAt, cgroupRoot } from "../sys/kernel/cgroups.ts";
import { namespaceOf, readProc, statusField } from "../sys/proc.ts";
import { resolveContainer } from "./containers.ts";
import { cgroupDirectory } from "./members.ts";
import { exists, identify, lineOf, otherChildren } from "./processes.ts";
import { resolveUnit, startFirst, unitDirectory, unitNamedBy } from "./units.ts";

const CGROUP2_MAGIC = 0x63677270;
const cgroupRoots = ["/", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/** A cgroup may also be given as /proc/PID/cgroup spells it. */
export const cgroupPlaces = (path: string): string[] => cgroupRoots.map((root) => join(root, path));

function realCgroup(path: string): string {
  const isCgroup = (candidate: string): boolean =>
    unlessErrno(["ENOENT", "ENOTDIR"], () => statfsSync(`${candidate}/`).type) === CGROUP2_MAGIC;
  const found = cgroupPlaces(path).find(isCgroup);
  if (found) return realpathSync(found);
  const unit = unitNamedBy(path);
  throw new HitctlError("NO_SUCH_FILE", `${path} is not a cgroup`, {
    hint:
      unit === undefined || unitDirectory(unit) !== undefined
        ? "give a directory in a cgroup2 mount, such as /sys/fs/cgroup/system.slice"
        : `${unit} has one only while it is active, so give it as the unit, not the cgroup, or ${startFirst(unit)}`,
  });
}

/** Gives the scope's cgroup, unit and container the names by which they are stored. */
export function resolveNames(scope: Scope): Scope {
  const { cgroup, unit, container } = scope;
  if ((unit ?? container) !== undefined && cgroupRoot() === undefined) {
    throw new HitctlError(
      "NO_SUCH_TARGET",
      "units and containers are found in cgroups of version 2, and none is mounted",
      {
        hint: "give --tree with the first process of the service or container",
      },
    );
  }
  return {
    ...scope,
    ...(cgroup !== undefined && { cgroup: realCgroup(cgroup) }),
    ...(unit !== undefined && { unit: resolveUnit(unit) }),
    ...(container !== undefined && { container: resolveContainer(container) }),
  };
}

function checkProcesses({ pid = [], tree }: Scope): void {
  const missing = [pid, tree ?? []].flat().find((one) => !exists(one));
  if (missing !== undefined) {
    throw new HitctlError("NO_SUCH_PROCESS", `there is no process ${missing}`, { hint: "check the id with ps" });
  }
  if (!tree) return;
  for (const root of tree) {
    const [leader = root] = statusField(readProc(`${root}/status`), "Tgid").map(Number);
    if (leader === root) continue;
    throw new HitctlError("NO_SUCH_PROCESS", `${root} is a thread of process ${leader}`, {
      hint: `give --tree ${leader}`,
    });
  }
  const outsider = [pid].flat().find((one) => !lineOf(one).some((ancestor) => tree.includes(ancestor)));
  if (outsider === undefined) return;
  throw new HitctlError("NO_SUCH_TARGET", `process ${outsider} is not in the tree of ${tree.join(" or ")}`, {
    hint: "all that are given must hold; to cover both, list both in --tree",
  });
}

export function currentCgroupId(scope: Scope): string | undefined {
  const directory = cgroupDirectory(scope);
  return directory === undefined ? undefined : cgroupIdAt(directory)?.toString();
}

/** Checks that what a scope names exists, and notes what that is. */
export function resolveTarget(given: Scope): Target {
  checkProcesses(given);
  const scope = resolveNames(given);
  const target = { scope, cgroupId: currentCgroupId(scope) };
  const roots = rootsOf(scope);
  if (roots.length === 0) return target;
  return {
    ...target,
    processes: roots.flatMap((pid) => identify(pid) ?? []),
    pidNamespace: namespaceOf("self", "pid"),
    childrenLeftOut: isTree(scope) ? undefined : otherChildren(roots).length || undefined,
  };
}
