/**
 * Before Linux 6.2 the helper that reads task storage finds nothing while this CPU holds the storage's lock, as when
 * an interrupt, or another task, comes in the middle of a lookup. The code here tells that from a missing value.
 */
import {
  add,
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadMap,
  mov,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { hidesKernel } from "../../../sys/kernel/lockdown.ts";
import { readMemory } from "./fields.ts";
import { FRAME, Slot, TASK, taskValue, type Environment } from "./frame.ts";

const EBUSY = 16;
const MAX_VALUES_OF_A_TASK = 32;

/** Deleting from an empty map changes nothing and, unlike a lookup, says why it failed. */
export const jumpIfLocked = (environment: Environment, locked: Label): Listing =>
  environment.kernel.lookupsMayFail && [
    [loadMap("r1", environment.emptyTaskStorage()), mov("r2", TASK), call("task_storage_delete")],
    jumpIf("r0", "==", -EBUSY, locked),
  ];

/** Walks the list of the storage in r0, which RCU keeps readable without the lock, to the 32 bits of `map`. */
function searchStorage(map: BpfMap, { kernel: { offsets } }: Environment, none: Label, unknown: Label): Listing {
  const [next, found] = [new Label(), new Label()];
  const node = Slot.scope;
  const nodeToData = offsets["bpf_local_storage_elem.sdata"] - offsets["bpf_local_storage_elem.snode"];
  const readAt = (offset: number, size: 4 | 8): Listing => [
    load(8, "r3", FRAME, node),
    add("r3", offset),
    readMemory("kernel", size, unknown),
  ];
  return [
    [add("r0", offsets["bpf_local_storage.list"]), store(8, FRAME, node, "r0"), mov("r0", 0)],
    [next, store(8, FRAME, Slot.loopIndex, "r0")],
    [readAt(0, 8), jumpIf("r0", "==", 0, none), store(8, FRAME, node, "r0")],
    [readAt(nodeToData, 8), loadMap("r1", map), jumpIf("r0", "==", "r1", found)],
    [load(8, "r0", FRAME, Slot.loopIndex), add("r0", 1), jumpIf("r0", "<", MAX_VALUES_OF_A_TASK, next), jump(unknown)],
    [found, readAt(nodeToData + offsets["bpf_local_storage_data.data"], 4)],
  ];
}

/** Leaves in r0 the mark that the current task's leader has in `map`, or goes to `none` or `unknown`. */
export function loadMark(map: BpfMap, environment: Environment, none: Label, unknown: Label): Listing {
  const { offsets } = environment.kernel;
  const leader = load(8, "r2", TASK, offsets["task_struct.group_leader"]);
  // Most tasks have no storage at all, which spares them the helper.
  const storage = [leader, load(8, "r0", "r2", offsets["task_struct.bpf_storage"]), jumpIf("r0", "==", 0, none)];
  if (!environment.kernel.lookupsMayFail)
    return [storage, taskValue(map), jumpIf("r0", "==", 0, none), load(4, "r0", "r0", 0)];
  const [locked, found, done] = [new Label(), new Label(), new Label()];
  return [
    [storage, taskValue(map), jumpIf("r0", "!=", 0, found)],
    [jumpIfLocked(environment, locked), jump(none)],
    [locked, hidesKernel() ? jump(unknown) : [storage, searchStorage(map, environment, none, unknown), jump(done)]],
    [found, load(4, "r0", "r0", 0), done],
  ];
}
