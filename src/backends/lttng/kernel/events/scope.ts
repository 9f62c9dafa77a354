/** The tracer knows processes by id alone, so it cannot follow a tree. What it misses is counted, and reported. */
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Scope } from "../../../../counting/counter.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { integerType } from "../../../../query/event.ts";
import type { IntegerTerm } from "../../../../query/expression/typed.ts";
import { compileFilter } from "../../bytecode/filter.ts";
import { plural } from "../../../../common/text.ts";
import { readProc, statusField } from "../../../../sys/process.ts";
import { loadModules } from "../tracer/modules.ts";
import { unsupported } from "../tracer/refusal.ts";
import { comparing, joined, processId, type TracerRule } from "./selection.ts";
import { takesBytecode } from "../tracer/target.ts";
import { contextSource, ensureInitialPidNamespace, type TracerEvent } from "./tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";

/** The only process and user whose hits a session sees. */
export type Tracked = Pick<Scope, "pid" | "uid">;

/** No hit has a thread's id for its process id, so such a scope would count 0. */
function refuseThread(pid: number): void {
  const [leader] = statusField(readProc(`${pid}/status`), "Tgid");
  if (leader === undefined || Number(leader) === pid) return;
  throw new HitctlError("NO_SUCH_PROCESS", `${pid} is a thread of process ${leader}`, {
    hint: `give --pid ${leader}, and --filter 'tid == ${pid}' for that thread alone`,
  });
}

/** The part of a scope that a filter can test. */
export function scopeTerms({ pid }: Scope): IntegerTerm[] {
  if (pid === undefined) return [];
  refuseThread(pid);
  return [comparing(processId, "==", pid)];
}

/** The rest of it, which takes a session's trackers; refused where there are none. */
export function trackedFor(event: TracerEvent, scope: Scope, hasTrackers: boolean): Tracked {
  const advice = "count on LTTng 2.16, where counters have trackers";
  if (scope.cgroup !== undefined) throw unsupported("LTTng cannot tell which cgroup a hit is in");
  if (scope.uid !== undefined && !hasTrackers) throw unsupported("LTTng's notifiers cannot tell a hit's user", advice);
  if (scope.pid === undefined || takesBytecode(event.target)) return { uid: scope.uid };
  if (!hasTrackers) throw unsupported(`LTTng's notifiers cannot limit ${event.info.name} to one process`, advice);
  ensureInitialPidNamespace();
  return { uid: scope.uid, pid: scope.pid };
}

/** Process `pid` starts another, or has ended and its id is given to a new one. */
export function escapesFrom(tracer: Tracer, pid: number): TracerRule {
  loadModules(["lttng-probe-sched"]);
  const type = integerType(32, true);
  const field = (name: string): IntegerTerm => ({ op: "field", field: { name, type }, type });
  const forks = joined("and", [comparing(processId, "==", pid), comparing(field("child_pid"), "!=", pid)]);
  const { accept } = compileFilter([joined("or", [forks, comparing(field("child_tid"), "==", pid)])], {
    field: ({ name }) => ({ root: "payload", name }),
    context: (name) => contextSource(tracer, name),
  });
  if (typeof accept === "boolean") throw new Error("a test of process ids cannot be constant");
  return { target: { kind: "tracepoint", name: "sched_process_fork" }, filter: accept };
}

export function notFollowedCaveats(count: bigint): Caveat[] {
  const message =
    `${plural(count, "new process", "new processes")} could not be followed: LTTng counts one process id, ` +
    "with its threads but not its children; --backend bpf follows the whole tree";
  return count > 0n ? [{ code: "not_followed", message }] : [];
}
