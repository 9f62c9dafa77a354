import { perfEventAttr } from "../../abi/perf-event.ts";
import type { InputOf } from "../../abi/layout.ts";
import { Descriptor } from "../descriptor.ts";
import { syscall } from "../ffi.ts";

const PERF_FLAG_FD_CLOEXEC = 8;
const PERF_FLAG_PID_CGROUP = 4;

export interface PerfTarget {
  /** A thread, 0 for the calling one or -1 for all; with `cgroup`, a descriptor of the cgroup's directory. */
  pid: number;
  /** -1 for all. */
  cpu: number;
  cgroup?: boolean;
  /** The descriptor of the group to join. */
  leader?: number;
}

export function openPerfEvent(attributes: InputOf<typeof perfEventAttr>, target: PerfTarget): Descriptor {
  const attr = perfEventAttr.encode({ ...attributes, size: perfEventAttr.size });
  const flags = PERF_FLAG_FD_CLOEXEC | (target.cgroup ? PERF_FLAG_PID_CGROUP : 0);
  return new Descriptor(syscall("perf_event_open", attr, target.pid, target.cpu, target.leader ?? -1, flags));
}
