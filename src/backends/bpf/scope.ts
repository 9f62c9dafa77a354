/** Sets up the maps and programs by which a rule knows its scope. */
import { closeSync, openSync } from "node:fs";
import type { Scope } from "../../query/query.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../common/errors.ts";
import { BpfMap, u32Bytes } from "../../sys/kernel/bpf.ts";
import { Descriptor } from "../../sys/descriptor.ts";
import { syscall } from "../../sys/ffi.ts";
import { readProc, statusField } from "../../sys/process.ts";
import { followExec, followFork, Mark, type ProcessIdentity, type ScopeMaps } from "./code/scope.ts";
import type { Installation } from "./installation.ts";
import type { Status } from "./status.ts";

const STARTTIME_AFTER_COMM = 19;

const noSuchProcess = (pid: number, cause?: unknown): HitctlError =>
  new HitctlError("NO_SUCH_PROCESS", `there is no process ${pid}`, {
    hint: "give the id of a running process, not of one of its threads",
    cause,
  });

function openProcess(pid: number): Descriptor {
  const fd = unlessErrno(["ESRCH", "EINVAL", "ENOENT"], () => syscall("pidfd_open", pid, 0));
  if (fd === undefined) throw noSuchProcess(pid);
  return new Descriptor(fd);
}

export const createMarks = (name: string): BpfMap => BpfMap.taskStorage(name, 4);

export function markProcess(marks: BpfMap, pid: number, mark: number): void {
  const pidfd = openProcess(pid);
  try {
    marks.update(u32Bytes(pidfd.fd), u32Bytes(mark));
  } catch (error) {
    throw errnoOf(error) === "ENOENT" ? noSuchProcess(pid, error) : error;
  } finally {
    pidfd.close();
  }
}

function identify(pid: number): ProcessIdentity {
  const pidfd = openProcess(pid);
  // /proc may belong to an outer PID namespace, where the process has another number.
  const [nameInProc] = statusField(readProc(`self/fdinfo/${pidfd.fd}`), "Pid");
  pidfd.close();
  const stat = readProc(`${nameInProc}/stat`) ?? "";
  return { pid, startTicks: BigInt(stat.slice(stat.lastIndexOf(") ") + 2).split(" ")[STARTTIME_AFTER_COMM] ?? 0) };
}

function followTree(installation: Installation, status: Status, root?: ProcessIdentity): BpfMap {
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
export function createScope(scope: Scope | "children", installation: Installation, status: Status): ScopeMaps {
  if (scope === "children") return { marks: followTree(installation, status) };
  const { pid, cgroup, uid } = scope;
  return {
    cgroup: cgroup === undefined ? undefined : cgroupMap(cgroup, installation),
    marks: pid === undefined ? undefined : followTree(installation, status, identify(pid)),
    uid,
  };
}
