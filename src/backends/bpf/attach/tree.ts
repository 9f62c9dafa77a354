/** Following a tree of processes. A command's is all that `run` needs, so it loads nothing about other scopes. */
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { followExec, followFork, ifMayHaveMark, ifThreadTakesOver } from "../code/follow-tree.ts";
import { Mark, type ScopeMaps } from "../code/scope.ts";
import type { AttachedPrograms } from "./attached-programs.ts";
import { createMarks, markProcess } from "./marks.ts";

/** Attaches the programs that pass marks on, and returns their map. `running` is for processes that exist already. */
export function followTree(attached: AttachedPrograms, running?: { elders: BpfMap; wholeTree: boolean }): BpfMap {
  const maps = { marks: attached.cleanup.own(createMarks("marks")), control: attached.shared.control };
  const { elders, wholeTree = false } = running ?? {};
  attached.attachTyped(
    "sched_process_fork",
    "fork",
    (code) => followFork(maps, code, wholeTree),
    () => ({ guard: wholeTree ? undefined : ifMayHaveMark }),
  );
  attached.attachTyped(
    "sched_process_exec",
    "exec",
    (code) => followExec(maps, code, elders),
    () => ({ guard: elders ? ifThreadTakesOver : ifMayHaveMark }),
  );
  return maps.marks;
}

/** The children that this process starts from now on, each from its exec, with all their descendants. */
export function followChildren(attached: AttachedPrograms): ScopeMaps {
  const marks = followTree(attached);
  markProcess(marks, process.pid, Mark.LAUNCHER);
  return { marks };
}
