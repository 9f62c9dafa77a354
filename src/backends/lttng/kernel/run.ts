import type { BackendContext, RunRequest, RunResult } from "../../../counting/backend.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import type { Workload } from "../../../workload/workload.ts";
import type { Events } from "./events/events.ts";
import { checkRoom, LiveCounter } from "./counters/live-counter.ts";
import { loadModules, countingModules } from "./tracer/modules.ts";
import { checkCounter, planRule, type RulePlan } from "./counters/rule-plan.ts";

export function runCounted(
  context: BackendContext,
  events: Events,
  { shape, rule, perCpu, zeros }: RunRequest,
  workload: Workload,
): Promise<RunResult> {
  const planFor = (pid: number): RulePlan => planRule(events, shape, { ...rule, scope: { pid } });
  return withCleanup(async (cleanup) => {
    // A trial with any process id brings out every refusal, and runs modprobe, while there is no command yet.
    checkCounter({ shape, globalSumStep: 0 });
    const trial = planFor(process.pid);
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
    try {
      counter.attach(rule.token, planFor(command.pid));
    } catch (error) {
      command.abandon();
      throw error;
    }
    command.resume();
    const end = await command.wait();
    return { reading: counter.read({ perCpu, zeros }), end };
  });
}
