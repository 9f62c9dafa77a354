/** Sets up the maps and programs by which a rule knows its scope. */
import { openSync } from "node:fs";
import type { Scope } from "../../../query/query.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../../common/errors.ts";
import { BpfMap, u32Bytes, using } from "../../../sys/kernel/bpf.ts";
import { readProc, statusField, readStat } from "../../../sys/proc.ts";
import { openPidfd } from "../../../sys/process.ts";
import { followExec, followFork, Mark, type ProcessIdentity, type ScopeMaps } from "../code/scope.ts";
import type { AttachedPrograms } from "./attached-programs.ts";
import { Descriptor } from "../../../sys/descriptor.ts";

/** Runs `action` with a descriptor of the process. */
function withPidfd<T>(pid: number, action: (pidfd: number) => T): T {
  const result = using(openPidfd(pid), ({ fd }) => unlessErrno(["ENOENT"], () => ({ value: action(fd) })));
  if (result) return result.value;
  throw new HitctlError("NO_SUCH_PROCESS", `there is no process ${pid}`, {
    hint: "give the id of a running process, not of one of its threads",
  });
}

export const createMarks = (name: string): BpfMap => BpfMap.taskStorage(name, 4);

export const markProcess = (marks: BpfMap, pid: number, mark: number): void =>
  withPidfd(pid, (pidfd) => marks.update(u32Bytes(pidfd), u32Bytes(mark)));

function identify(pid: number): ProcessIdentity {
  // /proc may belong to an outer PID namespace, where the process has another number.
  const [nameInProc] = withPidfd(pid, (pidfd) => statusField(readProc(`self/fdinfo/${pidfd}`), "Pid"));
  return { pid, startTicks: BigInt(readStat(`${nameInProc}`)?.startTicks ?? 0) };
}

function followTree(attached: AttachedPrograms, root?: ProcessIdentity): BpfMap {
  const { control } = attached.shared;
  const marks = attached.cleanup.own(createMarks("marks"));
  attached.attachTyped("sched_process_fork", "fork", (environment) => followFork(marks, control, environment));
  attached.attachTyped("sched_process_exec", "exec", (environment) => followExec(marks, control, environment, root));
  markProcess(marks, root?.pid ?? process.pid, root ? Mark.IN_SCOPE : Mark.LAUNCHER);
  return marks;
}

function cgroupMap(path: string, { cleanup }: AttachedPrograms): BpfMap {
  const map = cleanup.own(BpfMap.create({ type: "CGROUP_ARRAY", name: "cgroup", valueSize: 4, entries: 1 }));
  const directory = cleanup.own(new Descriptor(openSync(path, "r")));
  try {
    map.update(u32Bytes(0), u32Bytes(directory.fd));
  } catch (cause) {
    if (errnoOf(cause) !== "EBADF") throw cause;
    throw new HitctlError("NO_SUCH_FILE", `${path} is not a cgroup of version 2`, {
      hint: "give a directory under the mount that findmnt -t cgroup2 shows",
      cause,
    });
  }
  return map;
}

/** "children" are those that this process starts from now on, each from its exec, with all their descendants. */
export function createScope(scope: Scope | "children", attached: AttachedPrograms): ScopeMaps {
  if (scope === "children") return { marks: followTree(attached) };
  const { pid, cgroup, uid } = scope;
  return {
    cgroup: cgroup === undefined ? undefined : cgroupMap(cgroup, attached),
    marks: pid === undefined ? undefined : followTree(attached, identify(pid)),
    uid,
  };
}
