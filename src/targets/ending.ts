/** When a look at a target is over: after a time, at a signal, or once the target has gone. */
import { constants } from "node:os";
import { announce } from "../common/announce.ts";
import type { Cleanup } from "../common/cleanup.ts";
import { isTree, rootsOf, scopeFlags, type ProcessIdentity, type Target } from "../query/scope.ts";
import { cgroupIdAt, isPopulated } from "../sys/kernel/cgroups.ts";
import { inheritance } from "../workload/inheritance.ts";
import { containerDirectory } from "./containers.ts";
import { namedProcesses } from "./health.ts";
import { identify, isRunning, treeOf } from "./processes.ts";

const POLL_MS = 20;
/** Finding a tree's new members means reading all of /proc, so it is done less often. */
const POLLS_PER_TREE = 10;

/** The listeners stay, so that a second Ctrl-C does not cost the result. */
export function endingSignal(): Promise<NodeJS.Signals> {
  const underNohup = ((inheritance().ignoredSignals >> BigInt(constants.signals.SIGHUP - 1)) & 1n) === 1n;
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGQUIT"] as const) process.on(signal, () => resolve(signal));
    process.on("SIGHUP", () => underNohup || resolve("SIGHUP"));
  });
}

const identities = (pids: readonly number[]): ProcessIdentity[] =>
  pids.flatMap((pid) => (pid === process.pid ? [] : (identify(pid) ?? [])));

/** A test for each way in which the target can go. A unit or a name has none, since it may come back. */
function goneTests(target: Target, members: Extent["members"]): (() => boolean)[] {
  const { scope, cgroupId } = target;
  const tests: (() => boolean)[] = [];
  if (rootsOf(scope).length > 0) {
    const looksInProc = isTree(scope) && !members;
    let [watched, polls] = [namedProcesses(target), 0];
    const withDescendants = (): ProcessIdentity[] =>
      identities(treeOf(watched.filter(isRunning).map(({ pid }) => pid)));
    if (looksInProc) watched = withDescendants();
    tests.push(() => {
      if (looksInProc && ++polls % POLLS_PER_TREE === 0) watched = withDescendants();
      if (!watched.some(isRunning)) watched = identities(members?.() ?? []);
      return watched.length === 0;
    });
  }
  const { cgroup, container } = scope;
  if (cgroup !== undefined) tests.push(() => cgroupIdAt(cgroup)?.toString() !== cgroupId);
  if (container !== undefined) {
    const directory = containerDirectory(container);
    tests.push(() => directory === undefined || !isPopulated(directory));
  }
  return tests;
}

export interface Extent {
  target: Target;
  /** In milliseconds. */
  duration?: number;
  /** The processes that the target's pids cover now, where the back end knows. */
  members?: () => number[];
}

/** The line that tells a script that every hit counts from now on. */
export function announceLook(doing: string, backend: string, { target, duration }: Extent): void {
  const extent = duration === undefined ? "; Ctrl-C ends it" : ` for ${duration / 1000} s`;
  announce(`${doing} ${scopeFlags(target.scope) || "the whole system"} with ${backend}${extent}`);
}

/** Resolves when the time is up or the target has gone. Until `cleanup` closes, it keeps Node running. */
export function untilOver({ target, duration, members }: Extent, cleanup: Cleanup): Promise<void> {
  const tests = goneTests(target, members);
  return new Promise((resolve) => {
    const poll = setInterval(() => tests.some((hasGone) => hasGone()) && end(), tests.length > 0 ? POLL_MS : 2 ** 30);
    const timer = duration === undefined ? undefined : setTimeout(end, duration);
    function end(): void {
      tests.length = 0;
      resolve();
    }
    cleanup.defer(() => [poll, timer].forEach((one) => clearTimeout(one)));
  });
}
