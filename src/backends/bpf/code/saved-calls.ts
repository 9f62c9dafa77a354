/** What the entry of a system call saves for its exit. Pinned maps of these layouts outlive a release. */
import { array, bytes, struct, u64 } from "../../../abi/layout.ts";
import { ENABLE_FLAGS } from "../maps/control-map.ts";
import { COMM_WIDTH } from "../maps/rows.ts";

export const argumentWords = array(u64, 6);

const callMembers = { pending: u64, selector: u64, number: u64, arguments: argumentWords, comm: bytes(COMM_WIDTH) };

export const savedCall = struct(callMembers);
export const deferredCall = struct({
  ...callMembers,
  ...{ pid: u64, tid: u64, ppid: u64, vpid: u64, vtid: u64, vppid: u64 },
  ...{ prio: u64, nice: u64, uid: u64, cpu: u64, cgroup: u64, time: u64 },
  /** A byte for each enable flag, set if that rule wanted the call at its entry. */
  rules: bytes(ENABLE_FLAGS),
});
