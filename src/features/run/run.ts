/** Counting the events of one command. */
import { announceOnce } from "../../common/announce.ts";
import type { BackendChoice, BackendName, RunRequest } from "../../counting/backend.ts";
import { countResult, type Arrangement, type CountResult } from "../../counting/result.ts";
import type { Workload, WorkloadEnd } from "../../workload/workload.ts";
import { localBackend } from "../../objects/backends.ts";
import { candidatesFor, firstToServe, required, type Need } from "../../objects/choice.ts";
import { checkRule, checkShape } from "../../objects/validation.ts";

export interface RunOutcome {
  result: CountResult;
  end: WorkloadEnd;
}

/** Checks all that needs no back end. */
export function checkRun({ shape, rule }: RunRequest, choice: BackendChoice): Need {
  checkShape(shape);
  const need: Need = { ability: "run", probes: checkRule(rule, shape) };
  candidatesFor(choice, need);
  return need;
}

/** Says `lines` when a back end really starts the command, and not if it declines. */
function announcingStart(workload: Workload, lines: readonly string[]): Workload {
  const say = (): void => lines.forEach(announceOnce);
  return {
    waitTree: workload.waitTree,
    start: (options) => (say(), workload.start(options)),
    startStopped: (options) => (say(), workload.startStopped(options)),
    startBeforeExec(options) {
      const held = workload.startBeforeExec(options);
      const release = held.release.bind(held);
      held.release = (onInterrupt) => {
        say();
        release(onInterrupt);
      };
      return held;
    },
  };
}

/** The usual run, by `event` alone, loads nothing that gives advice. */
async function noticesFor(backend: BackendName, { rule, shape }: RunRequest): Promise<string[]> {
  if ((rule.filter ?? rule.sum) === undefined && shape.by.join() === "event") return [];
  // Programs that run already say nothing of the tracepoints that the command has.
  const probes = rule.probes.filter((probe) => !probe.startsWith("ust:"));
  return (await import("../../objects/advice.ts")).adviceOn(backend, { ...rule, probes }, shape.by);
}

export async function countWorkload(
  request: RunRequest,
  workload: Workload,
  choice: BackendChoice,
  arrangement: Arrangement = {},
): Promise<RunOutcome> {
  return firstToServe(choice, checkRun(request, choice), async (name, [refusal]) => {
    const backend = await localBackend(name);
    const run = required(backend.run?.bind(backend), name, "run");
    const lines = await noticesFor(name, request);
    if (name === "ptrace" && refusal)
      lines.unshift(`counting with ptrace, which slows the command down: ${refusal.error.message}`);
    const { reading, end } = await run(request, announcingStart(workload, lines));
    const caveats = [...reading.caveats];
    if (end.descendantsRemain && !caveats.some(({ code }) => code === "descendants_running")) {
      const message = "the command ended while processes that it started still ran; --wait-tree waits for them";
      caveats.push({ code: "descendants_running", message });
    }
    const source = { backend: name, shape: request.shape, rules: [request.rule], perCpu: request.perCpu };
    return { result: countResult({ ...reading, caveats }, source, arrangement), end };
  });
}
