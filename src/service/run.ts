/** Counting the events of one command. */
import { announce } from "../model/announce.ts";
import type { BackendChoice, RunRequest } from "../model/backend.ts";
import { countResult, type Arrangement, type CountResult } from "../model/result.ts";
import type { Workload, WorkloadEnd } from "../model/workload.ts";
import { localBackend } from "./backends.ts";
import { candidatesFor, firstToServe, required, type Need } from "./choice.ts";
import { checkRule, checkShape } from "./validation.ts";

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

/** Says `line` when ptrace really starts the command, and not if it declines too. */
const announcingStart = (workload: Workload, line: string): Workload => ({
  waitTree: workload.waitTree,
  start: (options) => workload.start(options),
  startStopped: (options) => workload.startStopped(options),
  startHeld(options) {
    const held = workload.startHeld(options);
    const release = held.release.bind(held);
    held.release = (onInterrupt) => {
      announce(line);
      release(onInterrupt);
    };
    return held;
  },
});

export async function countWorkload(
  request: RunRequest,
  workload: Workload,
  choice: BackendChoice,
  arrangement: Arrangement = {},
): Promise<RunOutcome> {
  return firstToServe(choice, checkRun(request, choice), async (name, [refusal]) => {
    const backend = await localBackend(name);
    const run = required(backend.run?.bind(backend), name, "run");
    const isFallback = name === "ptrace" && refusal !== undefined;
    const line = `counting with ptrace, which slows the command down: ${refusal?.error.message}`;
    const { reading, end } = await run(request, isFallback ? announcingStart(workload, line) : workload);
    const caveats = [...reading.caveats];
    if (end.descendantsRemain && !caveats.some(({ code }) => code === "descendants_running")) {
      const message = "the command ended while processes that it started still ran; --wait-tree waits for them";
      caveats.push({ code: "descendants_running", message });
    }
    const source = { backend: name, shape: request.shape, rules: [request.rule], perCpu: request.perCpu };
    return { result: countResult({ ...reading, caveats }, source, arrangement), end };
  });
}
