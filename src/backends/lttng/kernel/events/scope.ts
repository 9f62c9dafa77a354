/**
 * The tracer knows no ancestry. A command's tree is known by a time namespace that only its members have; any other
 * process by its id, and the children that this misses are counted and reported.
 */
import { HitctlError } from "../../../../common/errors.ts";
import type { IntegerTerm } from "../../../../query/expression/typed.ts";
import { compileFilter } from "../../bytecode/filter.ts";
import { readProc, statusField } from "../../../../sys/proc.ts";
import { loadModules } from "../tracer/modules.ts";
import { unsupported } from "../tracer/refusal.ts";
import { allOf, anyOf, comparing, processId, tracerField, type TracerField } from "./terms.ts";
import type { TracerRule } from "./selection.ts";
import { takesBytecode } from "../tracer/target.ts";
import { contextSource, ensureInitialPidNamespace, type TracerEvent } from "./tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";
import type { Query } from "../../../../query/query.ts";
import { isTree, rootsOf } from "../../../../query/scope.ts";
import { firstProcesses, namesCgroup } from "../../../../targets/members.ts";
import { integerType } from "../../../../query/event.ts";

/** The only processes and user whose hits a session sees. */
export interface Tracked {
  pids?: readonly number[];
  uid?: number;
}

/** Process `pid` and its descendants, which alone are in the time namespace with this inode number. */
export type TreeScope = { pid: number; timeNamespace: number };

/** With a `timeNamespace`, the only pid is that of the tree's root. */
export type TracerScope = Tracked & Partial<Pick<TreeScope, "timeNamespace">>;

export type TracerQuery = Query & { scope: Pick<TracerScope, "timeNamespace"> };

/** More would not fit in a filter beside the user's own. */
const MAX_PIDS = 256;

/** Refuses what the tracer cannot know of a hit. A tree is the processes that it has now. */
export function tracerScope(scope: TracerQuery["scope"]): TracerScope {
  if (namesCgroup(scope)) throw unsupported("LTTng cannot tell which cgroup a hit is in");
  if (scope.comm !== undefined) {
    throw unsupported(
      "LTTng knows the name of a thread, and not of its process",
      `filter by that with 'comm == "NAME"'`,
    );
  }
  const pids = firstProcesses(scope).filter((pid) => pid !== process.pid || !isTree(scope));
  if (pids.length > MAX_PIDS) throw unsupported(`LTTng tests for at most ${MAX_PIDS} processes, not ${pids.length}`);
  pids.forEach(refuseThread);
  return { pids: rootsOf(scope).length > 0 ? pids : undefined, uid: scope.uid, timeNamespace: scope.timeNamespace };
}

const isAnyOf = (id: IntegerTerm, pids: readonly number[]): IntegerTerm =>
  anyOf(...pids.map((pid) => comparing(id, "==", pid)));

/** No hit has a thread's id for its process id, so such a scope would count 0. */
function refuseThread(pid: number): void {
  const [leader] = statusField(readProc(`${pid}/status`), "Tgid");
  if (leader === undefined || Number(leader) === pid) return;
  throw new HitctlError("NO_SUCH_PROCESS", `${pid} is a thread of process ${leader}`, {
    hint: `give --pid ${leader}, and --filter 'tid == ${pid}' for that thread alone`,
  });
}

const timeNamespace = tracerField({ root: "context", name: "time_ns" }, integerType(32, false));

export const inTimeNamespace = (inode: number): IntegerTerm => comparing(timeNamespace, "==", inode);

/** The part of a scope that a filter can test, for each event. */
export function scopeTerms({ pids, timeNamespace: inode }: TracerScope): (event: TracerEvent) => IntegerTerm[] {
  if (pids === undefined) return () => [];
  const isProcess = isAnyOf(processId, pids);
  if (inode === undefined) return () => [isProcess];
  // Late in its exit a process has no namespaces, and still hits tracepoints. The command itself is then known by its id.
  const ending = allOf(inTimeNamespace(0), isProcess);
  return ({ target }) => [anyOf(inTimeNamespace(inode), ...(target.kind === "tracepoint" ? [ending] : []))];
}

/** The part of a scope that needs a session's trackers. It is refused where there are none. */
export function trackedFor(event: TracerEvent, scope: Tracked, hasTrackers: boolean): Tracked {
  const advice = "count on LTTng 2.16, where counters have trackers";
  if (scope.uid !== undefined && !hasTrackers) throw unsupported("LTTng's notifiers cannot tell a hit's user", advice);
  if (scope.pids === undefined || takesBytecode(event.target)) return { uid: scope.uid };
  if (!hasTrackers) throw unsupported(`LTTng's notifiers cannot limit ${event.info.name} to one process`, advice);
  ensureInitialPidNamespace();
  return { uid: scope.uid, pids: scope.pids };
}

/** The hits of a scheduler tracepoint that pass `terms`, whose fields go by the tracer's names. */
export function ownTracepoint(tracer: Tracer, name: string, terms: readonly IntegerTerm[]): TracerRule {
  loadModules(["lttng-probe-sched"]);
  const { accept } = compileFilter(terms, {
    field: (field) => (field as TracerField).tracerSource,
    context: (context) => contextSource(tracer, context),
  });
  if (typeof accept === "boolean") throw new Error("a test of ids cannot be constant");
  return { target: { kind: "tracepoint", name }, filter: accept };
}

/** One of the processes starts another, or has ended and its id is given to a new one. */
export function escapesFrom(tracer: Tracer, pids: readonly number[]): TracerRule {
  const field = (name: string): IntegerTerm => tracerField({ root: "payload", name });
  const forks = allOf(isAnyOf(processId, pids), comparing(field("child_pid"), "!=", processId));
  return ownTracepoint(tracer, "sched_process_fork", [anyOf(forks, isAnyOf(field("child_tid"), pids))]);
}
