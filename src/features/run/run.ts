/** Counting the events of one command. */
import { announceOnce } from "../../common/announce.ts";
import type { BackendChoice, BackendName, RunRequest, CountRequest, RunResult } from "../../counting/backend.ts";
import { countResult, type Arrangement, type CountResult } from "../../counting/result.ts";
import type { Workload, WorkloadEnd } from "../../workload/workload.ts";
import { localBackend } from "../../objects/backends.ts";
import { candidatesFor, firstToServe, required, type Need } from "../../objects/choice.ts";
import { checkRule, checkShape } from "../../objects/validation.ts";
import { registry } from "../../backends/registry.ts";

export interface RunOutcome {
  result: CountResult;
  end: WorkloadEnd;
}

export type CheckedRun = RunRequest & CountRequest;

export const needOf = ({ query }: CheckedRun): Need => ({ ability: "run", probes: query.probes });

/** Parses the request, and checks all that needs no back end. */
export function checkRun(request: RunRequest, choice: BackendChoice): CheckedRun {
  checkShape(request.shape);
  const checked = { ...request, query: checkRule(request.rule, request.shape) };
  candidatesFor(choice, needOf(checked));
  return checked;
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
async function adviceFor(backend: BackendName, { query, shape }: CheckedRun): Promise<string[]> {
  if ((query.filter ?? query.sum) === undefined && shape.by.join() === "event") return [];
  const probes = registry[backend].learnsEventsLate ? [] : query.probes;
  return (await import("../../objects/advice.ts")).adviceOn(backend, { ...query, probes });
}

async function measure(
  name: BackendName,
  request: CheckedRun,
  workload: Workload,
  lines: string[],
): Promise<RunResult> {
  const backend = await localBackend(name);
  if (backend.run) return backend.run(request, announcingStart(workload, lines));
  const measurement = await required(backend.open?.bind(backend), name, "run")(request, workload);
  try {
    lines.forEach(announceOnce);
    const end = await measurement.run();
    return { reading: measurement.read({ perCpu: request.perCpu, zeros: request.zeros }), end };
  } finally {
    await measurement.close();
  }
}

export async function countWorkload(
  request: CheckedRun,
  workload: Workload,
  choice: BackendChoice,
  arrangement: Arrangement = {},
): Promise<RunOutcome> {
  return firstToServe(choice, needOf(request), async (name, [refusal]) => {
    const lines = await adviceFor(name, request);
    if (registry[name].isLastResort && refusal)
      lines.unshift(`counting with ${name}, which slows the command down: ${refusal.error.message}`);
    const { reading, end } = await measure(name, request, workload, lines);
    const caveats = [...reading.caveats];
    if (end.descendantsRemain && !caveats.some(({ code }) => code === "descendants_running")) {
      const message = "the command ended while processes that it started still ran; --wait-tree waits for them";
      caveats.push({ code: "descendants_running", message });
    }
    const origin = { backend: name, shape: request.shape, columns: [request.query.columns], perCpu: request.perCpu };
    return { result: countResult({ ...reading, caveats }, origin, arrangement), end };
  });
}
