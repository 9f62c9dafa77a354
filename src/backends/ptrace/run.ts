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
import { mappingCalls } from "../../abi/ptrace.ts";
import type { Caveat } from "../../counting/caveats.ts";
import type { Query } from "../../query/query.ts";
import type { CallStacks } from "./call.ts";
import { termsOf } from "../../query/plan.ts";

const { TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACEEXIT, TRACESECCOMP, EXITKILL } = PtraceOption;
const FOLLOW_TREE = TRACESYSGOOD | TRACEFORK | TRACEVFORK | TRACECLONE | TRACEEXEC | TRACEEXIT;

function needsProc(term: Term): boolean {
  if (term.op === "context") return term.name !== "tid" && term.name !== "time";
  if (term.op === "field") return closedFields.some(({ name }) => name === term.field.name);
  return (
    term.op === "comm" ||
    term.op === "stack" ||
    term.op === "process" ||
    (term.op === "lookup" && term.what !== "sockaddr")
  );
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
  if (terms.some((term) => term.op === "stack" && term.what === "kstack")) {
    refuse("cannot see the kernel's stack", "leave out kstack");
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

/** Undefined unless the plans have a stack. */
export async function stacksFor(plans: CallPlan[], { lines = false }: Query): Promise<CallStacks | undefined> {
  const isWanted = plans.some(({ values }) => values.some(({ op }) => op === "stack"));
  return isWanted ? new (await import("./stacks.ts")).TracedStacks(lines) : undefined;
}

/** Starts the command and holds it before its exec. Returns how to let it run. */
export function seizeCommand(workload: Workload, state: TraceState): Measurement["run"] {
  const filter = workload.waitTree ? seccompFilter(state.table.all(), state.stacks && mappingCalls) : undefined;
  const command = workload.startBeforeExec({ seccompFilter: filter });
  try {
    seize(command.pid, FOLLOW_TREE | (filter ? TRACESECCOMP | EXITKILL : 0));
  } catch (error) {
    command.abandon();
    throw error;
  }
  return () => trace(command, new Tracer(command, state, workload.waitTree));
}

export async function openTraced(request: CountRequest, workload: Workload): Promise<Measurement> {
  const table = new CallTable(request.query);
  checkReadable(table.plans(), request.perCpu);
  const stacks = await stacksFor(table.ends(), request.query);
  const [counter, sideEffects] = [new CallCounter(request), new SideEffects()];
  const starts = new Starts(table, counter);
  const caveats = (): Caveat[] => [...sideEffects.caveats(), ...(stacks?.caveats() ?? [])];
  return {
    run: seizeCommand(workload, { table, counter: starts, sideEffects, stacks }),
    read: (wanted) => starts.complete({ ...counter.read(wanted, table.ends()), caveats: caveats() }),
    close: () => stacks?.close(),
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
