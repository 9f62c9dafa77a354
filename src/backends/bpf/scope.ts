/** Sets up the maps and programs by which a rule knows its scope. */
import { closeSync, openSync } from "node:fs";
import type { Scope } from "../../query/query.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../common/errors.ts";
import { BpfMap, u32Bytes, using } from "../../sys/kernel/bpf.ts";
import { readProc, statusField, openPidfd, readStat } from "../../sys/process.ts";
import { followExec, followFork, Mark, type ProcessIdentity, type ScopeMaps } from "./code/scope.ts";
import type { Installation } from "./installation.ts";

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

function followTree(installation: Installation, root?: ProcessIdentity): BpfMap {
  const { status } = installation.shared;
  const marks = installation.cleanup.own(createMarks("marks"));
  installation.attachTyped("sched_process_fork", { name: "fork", generate: (env) => followFork(marks, status, env) });
  installation.attachTyped("sched_process_exec", {
    name: "exec",
    generate: (env) => followExec(marks, status, env, root),
  });
  markProcess(marks, root?.pid ?? process.pid, root ? Mark.IN_SCOPE : Mark.LAUNCHER);
  return marks;
}

function cgroupMap(path: string, installation: Installation): BpfMap {
  const map = BpfMap.create({ type: "CGROUP_ARRAY", name: "cgroup", valueSize: 4, entries: 1 });
  installation.cleanup.own(map);
  const folder = openSync(path, "r");
  try {
    map.update(u32Bytes(0), u32Bytes(folder));
  } catch (cause) {
    if (errnoOf(cause) !== "EBADF") throw cause;
    throw new HitctlError("NO_SUCH_FILE", `${path} is not a cgroup of version 2`, {
      hint: "give a folder under the mount that findmnt -t cgroup2 shows",
      cause,
    });
  } finally {
    closeSync(folder);
  }
  return map;
}

/** "children" are those that this process starts from now on, each from its exec, with all their descendants. */
export function createScope(scope: Scope | "children", installation: Installation): ScopeMaps {
  if (scope === "children") return { marks: followTree(installation) };
  const { pid, cgroup, uid } = scope;
  return {
    cgroup: cgroup === undefined ? undefined : cgroupMap(cgroup, installation),
    marks: pid === undefined ? undefined : followTree(installation, identify(pid)),
    uid,
  };
}
