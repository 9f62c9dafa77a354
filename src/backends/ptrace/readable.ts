import { HitctlError } from "../../common/errors.ts";
import { closedFields } from "../../query/expression/call-facts.ts";
import type { Term } from "../../query/expression/typed.ts";
import { termsOf } from "../../query/plan.ts";
import { cgroupIdOf } from "../../sys/kernel/cgroups.ts";
import { procMatchesPids } from "../../sys/proc.ts";
import type { HitPlan } from "./planner.ts";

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
export function checkReadable(plans: HitPlan[], usesProc: boolean): void {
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
  if ((usesProc || terms.some(needsProc)) && !procMatchesPids()) {
    refuse(
      "reads contexts, paths and mappings from /proc, which is not mounted for this PID namespace",
      "mount it (unshare --mount-proc)",
    );
  }
  if (terms.some((term) => term.op === "context" && term.name === "cgroup") && cgroupIdOf(process.pid) === undefined) {
    refuse("finds cgroup ids in a cgroup2 mount, and sees none", "mount one");
  }
}
