/** Checks that a command's time namespace held its whole process tree and nothing else, as `run` assumes. */
import { plural } from "../../../../common/text.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { IntegerTerm } from "../../../../query/expression/typed.ts";
import { CLONE_NEWTIME } from "../../../../abi/linux.ts";
import type { Events } from "../events/events.ts";
import { inTimeNamespace, ownTracepoint, type TreeScope } from "../events/scope.ts";
import { selectHits } from "../events/selection.ts";
import { comparing, processId } from "../events/terms.ts";
import type { TracerEvent } from "../events/tracer-event.ts";
import type { CounterRule } from "./cell-totals.ts";
import type { Expression } from "../../../../query/expression/syntax.ts";
import { parseProbe } from "../../../../query/probe.ts";
import { parseExpression } from "../../../../query/expression/parse.ts";

type Cell = "started" | "ended" | "descendantsEnded" | "setns" | "unplaced";

/** `counted` and `filter` are those of the user's rule. */
export function treeCheckRules(
  events: Events,
  { pid, timeNamespace }: TreeScope,
  counted: readonly TracerEvent[],
  filter: Expression | undefined,
): CounterRule[] {
  const { tracer } = events;
  const [inside, notCommand] = [inTimeNamespace(timeNamespace), comparing(processId, "!=", pid)];
  const sched = (cell: Cell, name: string, ...terms: IntegerTerm[]): CounterRule => ({
    ...ownTracepoint(tracer, name, [inside, ...terms]),
    cell,
  });
  const select = (cell: Cell, of: readonly TracerEvent[], terms: IntegerTerm[], test?: Expression): CounterRule[] =>
    selectHits(tracer, of, test, () => terms).flatMap(({ accepted }) => (accepted ? [{ ...accepted, cell }] : []));
  const setns = { probes: [parseProbe("syscall:setns")], directory: "/" };
  // A type of 0 stands for any namespace.
  const mayLeave = parseExpression(`arg1 == 0 || arg1 & ${CLONE_NEWTIME}`);
  const tracepoints = counted.filter(({ target }) => target.kind === "tracepoint");
  return [
    // Unlike sched_process_fork, this also fires for the threads that the kernel makes for io_uring.
    sched("started", "sched_wakeup_new"),
    sched("ended", "sched_process_exit"),
    // A process that leaves and comes back keeps those two in balance.
    ...select("setns", events.resolve(setns).events, [inside], mayLeave),
    ...select("unplaced", tracepoints, [inTimeNamespace(0), notCommand], filter),
    ...(tracepoints.length > 0 ? [sched("descendantsEnded", "sched_process_exit", notCommand)] : []),
  ];
}

/** Once the whole tree has ended, every task that started in the namespace must have ended there, as the command did. */
export function treeCaveats(hits: (cell: Cell) => bigint, hasEnded: boolean): Caveat[] {
  const caveats: Caveat[] = [];
  const add = (code: Caveat["code"], fact: string): number =>
    caveats.push({ code, message: `${fact}; --backend bpf has no such limit` });
  const namespace = "the time namespace by which LTTng knows the command's tree";
  const left = hasEnded ? hits("started") + 1n - hits("ended") : 0n;
  if (left > 0n) add("not_followed", `${plural(left, "process", "processes")} left ${namespace}`);
  else if (hits("setns") > 0n) add("not_followed", `a process called setns, and may have left ${namespace}`);
  if (left < 0n) add("out_of_scope", `${plural(-left, "other process", "other processes")} joined ${namespace}`);
  if (hits("unplaced") > 0n && hits("descendantsEnded") > 0n) {
    const count = plural(hits("unplaced"), "hit");
    add("not_followed", `${count} went uncounted: LTTng cannot tell whose tree a process is in late in its exit`);
  }
  return caveats;
}
