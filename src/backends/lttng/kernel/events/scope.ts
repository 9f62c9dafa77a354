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
import type { Scope } from "../../../../query/query.ts";
import { integerType } from "../../../../query/event.ts";

/** The only process and user whose hits a session sees. */
export type Tracked = Pick<Scope, "pid" | "uid">;

/** Process `pid` and its descendants, which alone are in the time namespace with this inode number. */
export type TreeScope = { pid: number; timeNamespace: number };
export type TracerScope = Scope & Partial<TreeScope>;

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
export function scopeTerms({ pid, timeNamespace: inode }: TracerScope): (event: TracerEvent) => IntegerTerm[] {
  if (pid === undefined) return () => [];
  refuseThread(pid);
  const isProcess = comparing(processId, "==", pid);
  if (inode === undefined) return () => [isProcess];
  // Late in its exit a process has no namespaces, and still hits tracepoints. The command itself is then known by its id.
  const ending = allOf(inTimeNamespace(0), isProcess);
  return ({ target }) => [anyOf(inTimeNamespace(inode), ...(target.kind === "tracepoint" ? [ending] : []))];
}

/** The part of a scope that needs a session's trackers. It is refused where there are none. */
export function trackedFor(event: TracerEvent, scope: Scope, hasTrackers: boolean): Tracked {
  const advice = "count on LTTng 2.16, where counters have trackers";
  if (scope.cgroup !== undefined) throw unsupported("LTTng cannot tell which cgroup a hit is in");
  if (scope.uid !== undefined && !hasTrackers) throw unsupported("LTTng's notifiers cannot tell a hit's user", advice);
  if (scope.pid === undefined || takesBytecode(event.target)) return { uid: scope.uid };
  if (!hasTrackers) throw unsupported(`LTTng's notifiers cannot limit ${event.info.name} to one process`, advice);
  ensureInitialPidNamespace();
  return { uid: scope.uid, pid: scope.pid };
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

/** Process `pid` starts another, or has ended and its id is given to a new one. */
export function escapesFrom(tracer: Tracer, pid: number): TracerRule {
  const field = (name: string): IntegerTerm => tracerField({ root: "payload", name });
  const forks = allOf(comparing(processId, "==", pid), comparing(field("child_pid"), "!=", pid));
  return ownTracepoint(tracer, "sched_process_fork", [anyOf(forks, comparing(field("child_tid"), "==", pid))]);
}
