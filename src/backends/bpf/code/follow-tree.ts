/** The programs that follow a process tree. */
import {
  call,
  div,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadMap,
  lsh,
  mov,
  or,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { loadContext } from "./contexts.ts";
import * as frame from "./frame.ts";
import { Mark } from "./scope.ts";
import { loadMark } from "./task-storage.ts";

const { begin, CONTEXT, FRAME, LABEL, SCRATCH, Slot, TASK, taskValue } = frame;

const NANOSECONDS_PER_TICK = 10_000_000;
const PID_BITS = 22;
const MAX_GENERATIONS = 32;

export interface TreeMaps {
  marks: BpfMap;
  control: ControlMap;
}

/** Tells a process from a later one with its pid, by its start time in clock ticks. */
export const processKey = (pid: number, startTicks: number): bigint =>
  (BigInt(startTicks) << BigInt(PID_BITS)) | BigInt(pid);

/** A guard. A process without task storage has no mark. */
export const ifMayHaveMark = ({ kernel: { offsets } }: frame.Environment, target: Label): Listing => [
  load(8, "r0", TASK, offsets["task_struct.group_leader"]),
  [load(8, "r0", "r0", offsets["task_struct.bpf_storage"]), jumpIf("r0", "!=", 0, target)],
];

/** A guard for sched_process_exec, whose second argument is the id that the thread had before it became the leader. */
export const ifThreadTakesOver = ({ kernel: { offsets } }: frame.Environment, target: Label): Listing => [
  [load(8, "r0", CONTEXT, 8), load(4, "r1", TASK, offsets["task_struct.tgid"])],
  jumpIf("r0", "!=", "r1", target),
];

/** Gives the task in r2 the mark in r8, and ends the program. */
function markAndExit({ marks, control }: TreeMaps, done: Label, failed: Label): Listing {
  return [
    [taskValue(marks, true), jumpIf("r0", "==", 0, failed), store(4, "r0", 0, LABEL), jump(done)],
    [failed, control.count("untracked")],
    [done, mov("r0", 0), exit()],
  ];
}

/** Falls through if no ancestor of the current task has a mark. The first task is its own parent. */
function jumpIfDescendant(marks: BpfMap, { kernel: { offsets } }: frame.Environment, descendant: Label): Listing {
  const none = new Label();
  const generation = (unmarked: Label): Listing => [
    load(8, SCRATCH, SCRATCH, offsets["task_struct.real_parent"]),
    load(8, SCRATCH, SCRATCH, offsets["task_struct.group_leader"]),
    [load(4, "r0", SCRATCH, offsets["task_struct.tgid"]), jumpIf("r0", "==", 0, none)],
    [load(8, "r0", SCRATCH, offsets["task_struct.bpf_storage"]), jumpIf("r0", "==", 0, unmarked)],
    [mov("r2", SCRATCH), taskValue(marks), jumpIf("r0", "!=", 0, descendant), unmarked],
  ];
  return [mov(SCRATCH, TASK), Array.from({ length: MAX_GENERATIONS }, () => generation(new Label())), none];
}

/**
 * For sched_process_fork. Threads are marked too, because one that calls exec becomes the leader. In a `wholeTree`, a
 * descendant may fork and end before user space has marked it, so its child is marked for its ancestors' sake.
 */
export function followFork(maps: TreeMaps, environment: frame.Environment, wholeTree: boolean): Listing {
  const [unmarked, inherit, done, failed] = [new Label(), new Label(), new Label(), new Label()];
  return [
    begin,
    [loadMark(maps.marks, environment, unmarked, failed), mov(LABEL, "r0")],
    [jumpIf(LABEL, "!=", Mark.LAUNCHER, inherit), mov(LABEL, Mark.BEFORE_EXEC), jump(inherit)],
    [
      unmarked,
      wholeTree && [mov(LABEL, Mark.IN_SCOPE), jumpIfDescendant(maps.marks, environment, inherit)],
      jump(done),
    ],
    [inherit, load(8, "r2", CONTEXT, 8)],
    markAndExit(maps, done, failed),
  ];
}

/**
 * For sched_process_exec. Without `elders` the program brings the launcher's child into scope. Otherwise it marks again
 * a process whose `processKey` is among them: a thread that is older than the scope has no mark to take along when it
 * becomes the leader.
 */
export function followExec(maps: TreeMaps, environment: frame.Environment, elders?: BpfMap): Listing {
  const [done, failed] = [new Label(), new Label()];
  const isAmong = (processes: BpfMap): Listing => {
    const loadPid = loadContext("pid", environment, done);
    return [
      frame.withScratchOnStack(environment.scratch.size, loadPid),
      [load(8, "r1", TASK, environment.kernel.offsets["task_struct.start_boottime"]), div("r1", NANOSECONDS_PER_TICK)],
      [lsh("r1", PID_BITS), or("r0", "r1"), store(8, FRAME, Slot.transfer, "r0")],
      [loadMap("r1", processes), frame.pointTo("r2", FRAME, Slot.transfer), call("map_lookup_elem")],
      jumpIf("r0", "==", 0, done),
    ];
  };
  const recognise = elders
    ? isAmong(elders)
    : [loadMark(maps.marks, environment, done, failed), jumpIf("r0", "!=", Mark.BEFORE_EXEC, done)];
  return [begin, recognise, mov(LABEL, Mark.IN_SCOPE), mov("r2", TASK), markAndExit(maps, done, failed)];
}
