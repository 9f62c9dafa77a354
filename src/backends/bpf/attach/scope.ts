/** Sets up the maps and programs by which a rule knows its scope. */
import { openSync } from "node:fs";
import { basename } from "node:path";
import { encodeValue, u64 } from "../../../abi/layout.ts";
import { closingAfter } from "../../../common/cleanup.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../../common/errors.ts";
import type { Query } from "../../../query/query.ts";
import { isTree, rootsOf } from "../../../query/scope.ts";
import { Descriptor } from "../../../sys/descriptor.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { cgroupIdAt, cgroupRoot } from "../../../sys/kernel/cgroups.ts";
import { hidesKernel, lockedDown } from "../../../sys/kernel/lockdown.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";
import { readProc, readStat, statusField } from "../../../sys/proc.ts";
import { containerDirectory, shortId } from "../../../targets/containers.ts";
import { firstProcesses } from "../../../targets/members.ts";
import { cgroupNameOf, unitDirectory } from "../../../targets/units.ts";
import { followCgroup, forgetCgroup, type CgroupSearch } from "../code/follow-cgroup.ts";
import { processKey } from "../code/follow-tree.ts";
import { followedCgroups, Mark, type ScopeMaps } from "../code/scope.ts";
import { WORD } from "../maps/rows.ts";
import type { AttachedPrograms } from "./attached-programs.ts";
import { followTree } from "./tree.ts";
import { isMarked, notAProcess, setMark, withPidfd } from "./marks.ts";

/** Room for the processes that start between the first look at a tree and the programs that follow it. */
const SPARE_ELDERS = 1024;
const MAX_ROUNDS = 64;

function keyOf(pid: number, pidfd: number): Buffer {
  // /proc may belong to an outer PID namespace, where the process has another number.
  const [nameInProc] = statusField(readProc(`self/fdinfo/${pidfd}`), "Pid");
  return encodeValue(u64, processKey(pid, readStat(`${nameInProc}`)?.startTicks ?? 0));
}

/** Marks the processes that run already, once the kernel marks those that they start. */
function followProcesses({ scope, members = [] }: Query, attached: AttachedPrograms): BpfMap {
  const { cleanup, shared } = attached;
  const roots = rootsOf(scope);
  const first = [...firstProcesses(scope), ...members];
  const entries = first.length + (isTree(scope) ? SPARE_ELDERS : 0);
  const elders = cleanup.own(BpfMap.create({ type: "HASH", name: "elders", keySize: WORD, valueSize: 4, entries }));
  const marks = followTree(attached, { elders, wholeTree: isTree(scope) });
  const mark = (pid: number): boolean =>
    withPidfd(pid, (pidfd) => {
      const hasRoom = unlessErrno(["E2BIG"], () => elders.update(keyOf(pid, pidfd), u32Bytes(0)) ?? true);
      if (!hasRoom) shared.control.add("untracked", 1n);
      setMark(marks, pidfd, Mark.IN_SCOPE);
    });
  for (const pid of first) if (!mark(pid) && roots.includes(pid) && members.length === 0) throw notAProcess(pid);
  // A child that was forked before its parent had a mark is in /proc by now, so a look that finds none is the last.
  for (let round = 1; isTree(scope); round++) {
    const late = firstProcesses(scope).filter((pid) => !isMarked(marks, pid) && mark(pid));
    if (round === MAX_ROUNDS) shared.control.add("untracked", BigInt(late.length));
    if (round === MAX_ROUNDS || late.length === 0) break;
  }
  return marks;
}

const createCgroupMap = ({ cleanup }: AttachedPrograms): BpfMap =>
  cleanup.own(BpfMap.create({ type: "CGROUP_ARRAY", name: "cgroup", valueSize: 4, entries: 1 }));

function putCgroup(map: BpfMap, path: string): BpfMap {
  try {
    closingAfter(new Descriptor(openSync(path, "r")), ({ fd }) => map.update(u32Bytes(0), u32Bytes(fd)));
  } catch (cause) {
    if (errnoOf(cause) !== "EBADF") throw cause;
    throw new HitctlError("NO_SUCH_FILE", `${path} is not a cgroup of version 2`, {
      hint: "give a directory under the mount that findmnt -t cgroup2 shows",
      cause,
    });
  }
  return map;
}

/** The maps of the present cgroup and of a later one. The programs go first, so that no start falls between the two. */
function followName(
  search: Pick<CgroupSearch, "name" | "slicesUpTo">,
  findPresent: () => string | undefined,
  attached: AttachedPrograms,
): [present: BpfMap, later: BpfMap] {
  if (hidesKernel()) throw lockedDown("following a unit or container across restarts", "give --cgroup or --tree");
  const later = attached.cleanup.own(
    BpfMap.create({ type: "ARRAY", name: "later", valueSize: followedCgroups.size, entries: 1, mmapable: true }),
  );
  const { control } = attached.shared;
  attached.attachRaw("cgroup_rmdir", "rmdir", (environment) => forgetCgroup(later, environment));
  attached.attachRaw("cgroup_mkdir", "mkdir", (environment) =>
    followCgroup({ ...search, later, control }, environment),
  );
  const [present, directory] = [createCgroupMap(attached), findPresent()];
  if (directory === undefined) return [present, later];
  // The programs may be writing the other words, so this one is stored alone.
  closingAfter(new MemoryMap(later.fd, followedCgroups.size), ({ memory }) => {
    new BigUint64Array(memory)[followedCgroups.offsets.firstId / WORD] = cgroupIdAt(directory) ?? 0n;
  });
  unlessErrno(["ENOENT"], () => putCgroup(present, directory));
  return [present, later];
}

export function createScope(query: Query, attached: AttachedPrograms): ScopeMaps {
  const { cgroup, unit, container, uid, comm } = query.scope;
  const maps: ScopeMaps = { uid, comm };
  if (cgroup !== undefined) maps.cgroup = putCgroup(createCgroupMap(attached), cgroup);
  if (unit !== undefined) {
    const search = { name: cgroupNameOf(unit), slicesUpTo: cgroupIdAt(cgroupRoot() ?? "") ?? 0n };
    [maps.unit, maps["unit-later"]] = followName(search, () => unitDirectory(unit), attached);
  }
  if (container !== undefined) {
    const find = (): string | undefined => containerDirectory(container);
    const directory = find();
    if (directory === undefined) {
      throw new HitctlError("NO_SUCH_TARGET", `container ${shortId(container)} has stopped`, {
        hint: "start it again",
      });
    }
    const search = { name: basename(directory), slicesUpTo: undefined };
    [maps.container, maps["container-later"]] = followName(search, find, attached);
  }
  if (rootsOf(query.scope).length > 0) maps.marks = followProcesses(query, attached);
  return maps;
}
