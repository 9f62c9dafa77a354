import { Cleanup } from "../../../common/cleanup.ts";
import type { BackendContext, CountRequest, Measurement } from "../../../counting/backend.ts";
import type { Events } from "./events/events.ts";
import type { Workload } from "../../../workload/workload.ts";
import { planRule } from "./counters/rule-plan.ts";
import { loadModules, countingModules } from "./tracer/modules.ts";
import { runSettings, LiveCounter } from "../../../counting/live-counter.ts";
import { TracerHitSource } from "./counters/source.ts";
import { enterNewTimeNamespace, timeNamespaceSteps } from "../../../sys/child/time-namespace.ts";
import { treeCaveats } from "./counters/tree-check.ts";

/** Holds the command at its first instruction while the rules are attached. */
export async function openMeasurement(
  context: BackendContext,
  events: Events,
  { shape, query }: CountRequest,
  workload: Workload,
): Promise<Measurement> {
  const { tracer } = events;
  // A trial with any tree brings out every refusal, and runs modprobe, while there is no command yet.
  const trial = planRule(events, shape, { ...query, scope: { pid: process.pid, timeNamespace: 1 } });
  loadModules(countingModules(tracer.dialect));
  const [cleanup, unstarted] = [new Cleanup(), new Cleanup()];
  try {
    // Started any later, the crash guard's shell would pass for a descendant of the command.
    tracer.crashGuard?.cover(trial, []);
    cleanup.defer(() => tracer.crashGuard?.release(trial));
    const settings = runSettings(shape);
    const counter = cleanup.own(new LiveCounter(settings, (cells) => new TracerHitSource(events, settings, cells)));
    const command = await workload.startStopped({ whileRoot: timeNamespaceSteps });
    cleanup.own(unstarted).defer(command.abandon);
    const namespace = enterNewTimeNamespace(command.pid);
    counter.source.attach({
      ...query,
      scope: { pid: command.pid, timeNamespace: namespace && cleanup.own(namespace).inode },
    });
    trial.notices.forEach(context.notice);
    let hasEnded = false;
    return {
      async run() {
        unstarted.move();
        command.resume();
        const end = await command.wait();
        hasEnded = !end.descendantsRemain;
        return end;
      },
      read(request) {
        const reading = counter.read(request);
        if (namespace) reading.caveats.push(...treeCaveats(counter.source.hits, hasEnded));
        return reading;
      },
      close: () => cleanup.close(),
    };
  } catch (error) {
    cleanup.close();
    throw error;
  }
}
