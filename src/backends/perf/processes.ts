/** What processes have mapped: from /proc for the past, from the kernel's records for what follows. */
import { untilNul } from "../../abi/layout.ts";
import {
  commRecord,
  forkRecord,
  mmap2Inode,
  mmap2Record,
  recordHeader,
  RecordMisc,
  RecordType,
} from "../../abi/perf-event.ts";
import type { ProcessChange } from "../sampling/source.ts";
import { runningMappings } from "../../symbols/addresses/process-code.ts";
import { allPids, readProc, statusField } from "../../sys/proc.ts";
import { processesOf, type PerfScope } from "./scope.ts";

function describeProcess(pid: number): ProcessChange[] {
  const name = Buffer.from(readProc(`${pid}/comm`)?.replace(/\n$/, "") ?? "", "latin1");
  const changes: ProcessChange[] = name.length > 0 ? [{ kind: "name", pid, name }] : [];
  return [...changes, ...runningMappings(pid).map((mapping): ProcessChange => ({ kind: "map", ...mapping }))];
}

/** The changes that would have led to the target's present state. */
export function describeRunning(target: PerfScope): ProcessChange[] {
  if (target.kind === "command") return [];
  const leaderOf = (pid: number): number => Number(statusField(readProc(`${pid}/status`), "Tgid")[0] ?? pid);
  // A process may be moved into a cgroup at any time.
  return (target.kind === "processes" ? processesOf(target).map(leaderOf) : allPids()).flatMap(describeProcess);
}

/** What one record says; nothing if it is about a thread alone. */
export function changesIn(record: Buffer): ProcessChange[] {
  const { type, misc } = recordHeader.decode(record);
  if (type === RecordType.FORK) {
    const { pid, ppid } = forkRecord.decode(record);
    return pid === ppid ? [] : [{ kind: "fork", pid, parent: ppid }];
  }
  if (type === RecordType.EXIT) {
    const { pid, tid } = forkRecord.decode(record);
    return pid === tid ? [{ kind: "exit", pid }] : [];
  }
  if (type === RecordType.COMM) {
    const { pid, tid } = commRecord.decode(record);
    const renamed: ProcessChange = { kind: "name", pid, name: untilNul(record.subarray(commRecord.size)) };
    if (misc & RecordMisc.COMM_EXEC) return [{ kind: "exec", pid }, renamed];
    return pid === tid ? [renamed] : [];
  }
  if (type !== RecordType.MMAP2) return [];
  const { pid, addr, len, pgoff, build_id, build_id_size } = mmap2Record.decode(record);
  const { maj, min, ino } = mmap2Inode.decode(record, mmap2Record.offsets.build_id_size);
  const hasBuildId = misc & RecordMisc.MMAP_BUILD_ID;
  const file = hasBuildId
    ? { buildId: build_id.toString("hex", 0, build_id_size) }
    : { device: `${maj}:${min}`, inode: ino };
  const path = untilNul(record.subarray(mmap2Record.size));
  return [{ kind: "map", pid, start: addr, length: len, offset: pgoff, path, ...file }];
}
