import type { CountRequest, Measurement } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import type { Workload, WorkloadBeforeExec, WorkloadEnd } from "../../workload/workload.ts";
import { procMatchesPids } from "../../sys/proc.ts";
import { PtraceOption } from "../../sys/child/ptrace.ts";
import { seize } from "../../sys/child/seize.ts";
import { WaitLoop } from "./wait-loop.ts";
import { cgroupIdOf } from "../../sys/kernel/cgroups.ts";
import { SideEffects } from "./side-effects.ts";
import { release, terminate } from "./release.ts";
import { seccompFilter } from "./seccomp.ts";
import { CallTable, type CallPlan } from "./call-table.ts";
import { CallCounter } from "./counter.ts";
import { Starts } from "./starts.ts";
import { Tracer } from "./tracer.ts";
import type { TraceState } from "./thread.ts";
import { closedFields } from "../../query/expression/call-facts.ts";
import type { Term } from "../../query/expression/typed.ts";
import { termsOf } from "../../query/plan.ts";

const { TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACEEXIT, TRACESECCOMP, EXITKILL } = PtraceOption;
const FOLLOW_TREE = TRACESYSGOOD | TRACEFORK | TRACEVFORK | TRACECLONE | TRACEEXEC | TRACEEXIT;

function needsProc(term: Term): boolean {
  if (term.op === "context") return term.name !== "tid" && term.name !== "time";
  if (term.op === "field") return closedFields.some(({ name }) => name === term.field.name);
  return term.op === "comm" || term.op === "process" || (term.op === "lookup" && term.what !== "sockaddr");
}

/** Declines expressions whose values could never be read here. */
export function checkReadable(plans: CallPlan[], perCpu: boolean): void {
  const terms = plans.flatMap(termsOf);
  const refuse = (message: string, remedy: string): never => {
    throw new HitctlError("UNSUPPORTED", `the ptrace back end ${message}`, {
      hint: `${remedy}, or use --backend bpf as root`,
    });
  };
  if (terms.some((term) => term.op === "string-at" && term.memory === "kernel")) {
    refuse("cannot read kernel memory, as kstr() does", "use str() for an address in the process");
  }
  if ((perCpu || terms.some(needsProc)) && !procMatchesPids()) {
    refuse(
      "reads contexts and paths from /proc, which is not mounted for this PID namespace",
      "mount it (unshare --mount-proc)",
    );
  }
  if (terms.some((term) => term.op === "context" && term.name === "cgroup") && cgroupIdOf(process.pid) === undefined) {
    refuse("finds cgroup ids in a cgroup2 mount, and sees none", "mount one");
  }
}

/** Starts the command and holds it before its exec. Returns how to let it run. */
export function seizeCommand(workload: Workload, state: TraceState): Measurement["run"] {
  const filter = workload.waitTree ? seccompFilter(state.table.all()) : undefined;
  const command = workload.startBeforeExec({ seccompFilter: filter });
  try {
    seize(command.pid, FOLLOW_TREE | (filter ? TRACESECCOMP | EXITKILL : 0));
  } catch (error) {
    command.abandon();
    throw error;
  }
  return () => trace(command, new Tracer(command, state, workload.waitTree));
}

export function openTraced(request: CountRequest, workload: Workload): Measurement {
  const table = new CallTable(request.query);
  checkReadable(table.plans(), request.perCpu);
  const [counter, sideEffects] = [new CallCounter(request), new SideEffects()];
  const starts = new Starts(table, counter);
  return {
    run: seizeCommand(workload, { table, counter: starts, sideEffects }),
    read: (wanted) => starts.complete({ ...counter.read(wanted, table.ends()), caveats: sideEffects.caveats() }),
    close: () => undefined,
  };
}

async function trace(command: WorkloadBeforeExec, tracer: Tracer): Promise<WorkloadEnd> {
  const waitLoop = new WaitLoop();
  command.release(() => {
    tracer.stopWaitingForTree();
    waitLoop.nudge();
  });
  await waitLoop.feed(tracer);

  // Descendants that are on their way out at this moment are not left running.
  waitLoop.round(tracer, false);
  const survivors = tracer.survivors();
  await (command.isFiltered() ? terminate : release)(survivors, waitLoop);
  return command.finish(survivors.running.length + survivors.stopped.length > 0);
}
