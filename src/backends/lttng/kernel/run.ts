import type { BackendContext, RunRequest, RunResult } from "../../../counting/backend.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import type { Workload } from "../../../workload/workload.ts";
import type { Events } from "./events/events.ts";
import { checkRoom, LiveCounter } from "./counters/live-counter.ts";
import { loadModules, countingModules } from "./tracer/modules.ts";
import { checkCounter, planRule, type RulePlan } from "./counters/rule-plan.ts";
import { enterNewTimeNamespace } from "../../../sys/child/namespaces.ts";
import { CellTotals } from "./counters/cell-totals.ts";
import { treeCaveats, treeCheckRules } from "./counters/tree-check.ts";
import type { TracerScope } from "./events/scope.ts";
import { sumOf } from "./tracer/kernel-counter.ts";

export function runCounted(
  context: BackendContext,
  events: Events,
  { shape, rule, perCpu, zeros }: RunRequest,
  workload: Workload,
): Promise<RunResult> {
  const planFor = (scope: TracerScope): RulePlan => planRule(events, shape, { ...rule, scope });
  return withCleanup(async (cleanup) => {
    // A trial with any process id brings out every refusal, and runs modprobe, while there is no command yet.
    const anyTree = { pid: process.pid, timeNamespace: 1 };
    checkCounter({ shape, globalSumStep: 0 });
    const trial = planFor(anyTree);
    treeCheckRules(events, anyTree, trial.matched, rule.filter);
    checkRoom(
      { shape },
      trial.taps.map(({ cell }) => cell),
    );
    loadModules(countingModules(events.tracer.dialect));
    // Started any later, the crash guard's shell would pass for a descendant of the command.
    events.tracer.crashGuard?.cover(trial, []);
    cleanup.defer(() => events.tracer.crashGuard?.release(trial));
    for (const notice of trial.notices) context.notice(notice);

    const counter = cleanup.own(
      new LiveCounter(events.tracer, { shape, bitness: 64, coalesceHits: false, enabled: true }),
    );
    const command = await workload.startStopped();
    const checks = cleanup.own(new CellTotals(events.tracer, true));
    let isTree: boolean;
    try {
      const { pid } = command;
      const namespace = enterNewTimeNamespace(pid);
      const tree = namespace && { pid, timeNamespace: cleanup.own(namespace).inode };
      isTree = tree !== undefined;
      counter.attach(rule.token, planFor(tree ?? { pid }));
      if (tree) checks.attach(rule.token, treeCheckRules(events, tree, trial.matched, rule.filter));
    } catch (error) {
      command.abandon();
      throw error;
    }
    command.resume();
    const end = await command.wait();
    const reading = counter.read({ perCpu, zeros });
    const totals = checks.totals();
    reading.caveats.push(...treeCaveats((cell) => sumOf(totals.get(cell)), isTree && !end.descendantsRemain));
    return { reading, end };
  });
}
