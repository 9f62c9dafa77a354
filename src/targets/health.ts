/** What has become of a target, so that a count of nothing is not taken for a quiet service. */
import { didYouMean, nearNames } from "../common/suggest.ts";
import { listOf, plural, textFromBytes } from "../common/text.ts";
import type { Caveat } from "../counting/caveats.ts";
import { rootsOf, type ProcessIdentity, type Scope, type Target } from "../query/scope.ts";
import { isPopulated } from "../sys/kernel/cgroups.ts";
import { allPids, namespaceOf } from "../sys/proc.ts";
import { containerDirectory, shortId } from "./containers.ts";
import { nameTest } from "./members.ts";
import { isRunning, commOf } from "./processes.ts";
import { currentCgroupId } from "./resolve.ts";
import { runningUnitsLike, unitDirectory } from "./units.ts";

/**
 * The kernel knows a cgroup by its id, and a service gets a new one at each start. A back end may find the new one for
 * the `names` of units and containers, or for those and the `paths` of cgroups too.
 */
export type CgroupFollowing = "names" | "paths" | undefined;

export const namedProcesses = ({ processes, scope }: Target): ProcessIdentity[] =>
  processes ?? rootsOf(scope).map((pid) => ({ pid }));

/** Whether the scope has pids, and all those processes have ended. From another PID namespace there is no telling. */
export function rootsHaveEnded(target: Target): boolean {
  const { scope, pidNamespace } = target;
  if (rootsOf(scope).length === 0 || (pidNamespace && pidNamespace !== namespaceOf("self", "pid"))) return false;
  return !namedProcesses(target).some(isRunning);
}

const cgroupLabel = ({ cgroup, container, unit }: Scope): string =>
  cgroup ?? (container === undefined ? `the cgroup of ${unit}` : `the cgroup of container ${shortId(container)}`);

/** What has become of the one cgroup that a target is bound to, if it is no longer there. */
export function cgroupFate(
  { scope, cgroupId }: Target,
  following: CgroupFollowing,
): "removed" | "replaced" | undefined {
  if (cgroupId === undefined || following === "paths" || (following && scope.cgroup === undefined)) return undefined;
  const now = currentCgroupId(scope);
  if (now === cgroupId) return undefined;
  return now === undefined ? "removed" : "replaced";
}

function cgroupCaveats(target: Target, following: CgroupFollowing): Caveat[] {
  const { scope } = target;
  const [fate, label] = [cgroupFate(target, following), cgroupLabel(scope)];
  if (fate === undefined) return [];
  if (fate === "replaced") {
    return [{ code: "not_followed", message: `${label} has been made anew, and hits in the new cgroup were missed` }];
  }
  // A unit stands for all its starts, and one that has come and gone since has left no sign.
  return (scope.cgroup ?? scope.container) === undefined
    ? [{ code: "not_followed", message: `${scope.unit} has stopped, and if it ran again, those hits were missed` }]
    : [{ code: "cgroup_gone", message: `${label} is gone, and a later cgroup of that name is not counted` }];
}

const runsIn = (directory: string | undefined): boolean => directory !== undefined && isPopulated(directory);

function whatHasGone(target: Target, following: CgroupFollowing, haveEnded: boolean): string | undefined {
  const { scope } = target;
  if (haveEnded) {
    const [only, ...more] = rootsOf(scope).map(String);
    return more.length === 0 ? `process ${only} has ended` : `processes ${listOf([`${only}`, ...more])} have ended`;
  }
  if (scope.container !== undefined && !runsIn(containerDirectory(scope.container))) {
    return `container ${shortId(scope.container)} has stopped`;
  }
  const fate = cgroupFate(target, following);
  if (fate === "replaced") return "the cgroup that was counted has been removed, so nothing counts now";
  const isRemoved = scope.cgroup !== undefined && currentCgroupId(scope) === undefined;
  return fate || isRemoved ? `${cgroupLabel(scope)} has been removed` : undefined;
}

/** The reads of one listing or scrape share a look at every process. */
const NAMES_LAST_MS = 50;
let lastLook: { at: number; names: Buffer[] } | undefined;

function runningNames(): Buffer[] {
  if (lastLook && performance.now() - lastLook.at < NAMES_LAST_MS) return lastLook.names;
  const names = allPids().flatMap((pid) => (pid === process.pid ? [] : (commOf(pid) ?? [])));
  lastLook = { at: performance.now(), names };
  return names;
}

/** A unit or a name may come at any time, so its absence is never the end of a target. */
function whatIsAbsent(scope: Scope): string | undefined {
  const { unit, comm } = scope;
  if (unit !== undefined && !runsIn(unitDirectory(unit))) {
    return `${unit} has no process now; ${didYouMean(runningUnitsLike(unit))}it is covered once it starts`;
  }
  if (comm === undefined || runningNames().some(nameTest(scope))) return undefined;
  const near = nearNames(comm, runningNames().map(textFromBytes));
  return `no process is named ${comm} now; ${didYouMean(near)}one that starts later is covered`;
}

/** The notes on what a target leaves out or lacks. `haveEnded` says that all the processes of its pids have. */
function targetNotes(target: Target, following: CgroupFollowing, haveEnded: boolean): Caveat[] {
  const { scope, childrenLeftOut } = target;
  const notes: Caveat[] = [];
  if (childrenLeftOut) {
    const children = plural(childrenLeftOut, "child that was", "children that were");
    const message = `--pid leaves out ${children} running already; --tree ${rootsOf(scope).join()} covers all descendants`;
    notes.push({ code: "children_left_out", message });
  }
  const gone = whatHasGone(target, following, haveEnded);
  const absent = gone === undefined ? whatIsAbsent(scope) : undefined;
  if (gone !== undefined) notes.push({ code: "target_gone", message: gone });
  if (absent !== undefined) notes.push({ code: "target_absent", message: absent });
  return notes;
}

/** All that a result has to say of its target. `members` are the processes that its pids cover now. */
export const healthCaveats = (
  target: Target,
  following: CgroupFollowing,
  members?: () => number[],
  rootsEnded = rootsHaveEnded(target),
): Caveat[] => [
  ...cgroupCaveats(target, following),
  ...targetNotes(target, following, rootsEnded && !members?.().length),
];

/** What the user is told as counting begins. */
export function targetNotices(target: Target): string[] {
  const notices = targetNotes(target, "paths", rootsHaveEnded(target)).map(({ message }) => message);
  // A result must not rest on a look from before the count.
  lastLook = undefined;
  return notices;
}
