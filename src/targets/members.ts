/** Which processes a scope covers, as /proc and the cgroup tree show them now. */
import { matchParts } from "../query/glob.ts";
import { commGlob, isTree, rootsOf, type Scope } from "../query/scope.ts";
import { cgroupOf, cgroupPathAt, pidsInCgroup } from "../sys/kernel/cgroups.ts";
import { allPids, readProc, statusField } from "../sys/proc.ts";
import { containerDirectory, containerIdIn } from "./containers.ts";
import { commOf, treeOf } from "./processes.ts";
import { isInUnit, unitDirectory } from "./units.ts";

export const namesCgroup = ({ cgroup, unit, container }: Scope): boolean => (cgroup ?? unit ?? container) !== undefined;

/** The directory of a cgroup that holds all of the scope. Undefined if it names none, or that one is not there now. */
export function cgroupDirectory({ cgroup, unit, container }: Scope): string | undefined {
  if (cgroup !== undefined) return cgroup;
  if (container !== undefined) return containerDirectory(container);
  return unit === undefined ? undefined : unitDirectory(unit);
}

/** Tells whether a cgroup, by its path, meets all that the scope says of cgroups. */
export function cgroupTest({ cgroup, unit, container }: Scope): (path: string) => boolean {
  const top = cgroup === undefined ? undefined : cgroupPathAt(cgroup);
  return (path) =>
    (top === undefined || `${path}/`.startsWith(`${top}/`)) &&
    (unit === undefined || isInUnit(path, unit)) &&
    (container === undefined || path.split("/").some((name) => containerIdIn(name) === container));
}

export function nameTest({ comm }: Scope): (name: Buffer | undefined) => boolean {
  const glob = comm === undefined ? undefined : commGlob(comm);
  return (name) => !glob || (name !== undefined && matchParts(glob, name));
}

/** The real user of a process. */
export function userOf(pid: number): number | undefined {
  const [uid] = statusField(readProc(`${pid}/status`), "Uid");
  return uid === undefined ? undefined : Number(uid);
}

/** Tells whether a process meets all of the scope but its pids. */
export function processTest(scope: Scope): (pid: number) => boolean {
  const [isInCgroup, hasName] = [cgroupTest(scope), nameTest(scope)];
  return (pid) =>
    (scope.comm === undefined || hasName(commOf(pid))) &&
    (scope.uid === undefined || userOf(pid) === scope.uid) &&
    (!namesCgroup(scope) || isInCgroup(cgroupOf(pid) ?? ""));
}

/** The processes that the scope's pids begin with: those alone, or for a tree with their descendants. */
export const firstProcesses = (scope: Scope): number[] => (isTree(scope) ? treeOf(rootsOf(scope)) : rootsOf(scope));

function candidates(scope: Scope): number[] {
  if (rootsOf(scope).length > 0) return firstProcesses(scope);
  if (!namesCgroup(scope)) return allPids();
  const directory = cgroupDirectory(scope);
  return directory === undefined ? [] : pidsInCgroup(directory);
}

/** The processes that a scope would cover if it began now. */
export const processesIn = (scope: Scope): number[] => candidates(scope).filter(processTest(scope));
