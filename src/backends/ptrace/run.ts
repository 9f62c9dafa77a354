import type { CountRequest, Measurement } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import type { Workload, WorkloadBeforeExec, WorkloadEnd } from "../../workload/workload.ts";
import { procMatchesPids } from "../../sys/process.ts";
import { PtraceOption } from "../../sys/child/ptrace.ts";
import { seize } from "../../sys/child/seize.ts";
import { Changes } from "./changes.ts";
import { cgroupId } from "./contexts.ts";
import { Disturbances } from "./disturbances.ts";
import { release, terminate } from "./release.ts";
import { seccompFilter } from "./seccomp.ts";
import { Sites, type Plan } from "./sites.ts";
import { Tally } from "./tally.ts";
import { Tracer } from "./tracer.ts";
import { termsOf } from "../../query/plan.ts";

const { TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACEEXIT, TRACESECCOMP, EXITKILL } = PtraceOption;
const FOLLOW_TREE = TRACESYSGOOD | TRACEFORK | TRACEVFORK | TRACECLONE | TRACEEXEC | TRACEEXIT;

/** Declines expressions whose values could never be read here. */
function checkReadable(plans: Plan[], perCpu: boolean): void {
  const terms = plans.flatMap(termsOf);
  const refuse = (message: string, remedy: string): never => {
    throw new HitctlError("UNSUPPORTED", `the ptrace back end ${message}`, {
      hint: `${remedy}, or use --backend bpf as root`,
    });
  };
  if (terms.some((term) => term.op === "string-at" && term.memory === "kernel")) {
    refuse("cannot read kernel memory, as kstr() does", "use str() for an address in the process");
  }
  const needsProc =
    perCpu || terms.some((term) => term.op === "comm" || (term.op === "context" && term.name !== "tid"));
  if (needsProc && !procMatchesPids()) {
    refuse("reads contexts from /proc, which is not mounted for this PID namespace", "mount it (unshare --mount-proc)");
  }
  if (terms.some((term) => term.op === "context" && term.name === "cgroup") && cgroupId(process.pid) === null) {
    refuse("finds cgroup ids in a cgroup2 mount, and sees none", "mount one");
  }
}

export function openTraced(request: CountRequest, workload: Workload): Measurement {
  const sites = new Sites(request.query);
  const plans = sites.plans();
  checkReadable(plans, request.perCpu);
  const books = { sites, tally: new Tally(request), disturbances: new Disturbances() };
  const filter = workload.waitTree ? seccompFilter(sites.all()) : undefined;

  const command = workload.startBeforeExec({ seccompFilter: filter });
  try {
    seize(command.pid, FOLLOW_TREE | (filter ? TRACESECCOMP | EXITKILL : 0));
  } catch (error) {
    command.abandon();
    throw error;
  }
  return {
    run: () => trace(command, new Tracer(command, books, workload.waitTree)),
    read: (wanted) => ({ ...books.tally.read(wanted, plans), caveats: books.disturbances.caveats() }),
    close: () => undefined,
  };
}

async function trace(command: WorkloadBeforeExec, tracer: Tracer): Promise<WorkloadEnd> {
  const changes = new Changes();
  command.release(() => {
    tracer.stopWaitingForTree();
    changes.nudge();
  });
  await changes.feed(tracer);

  // Descendants that are on their way out at this moment are not left running.
  changes.round(tracer, false);
  const survivors = tracer.survivors();
  await (command.isFiltered() ? terminate : release)(survivors, changes);
  return command.finish(survivors.running.length + survivors.stopped.length > 0);
}
