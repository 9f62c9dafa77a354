/** Code that tells whether the current task is in scope, and the programs that follow a process tree. */
import {
  call,
  div,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMap,
  mov,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { loadContext } from "./contexts.ts";
import { begin, CONTEXT, LABEL, TASK, taskValue, withScratchOnStack, type Environment } from "./frame.ts";
import { loadMark } from "./task-storage.ts";

/** A process's place in a followed tree. `run` marks itself as the launcher; its child is in scope from its exec on. */
export const Mark = { IN_SCOPE: 1, LAUNCHER: 2, BEFORE_EXEC: 3 } as const;

export interface ScopeMaps {
  /** Task storage with a `Mark`. User space can mark only a thread group's leader, so that is whose mark counts. */
  marks?: BpfMap;
  cgroup?: BpfMap;
  uid?: number;
  /** Task storage: processes that have a value here are left out. */
  ignored?: BpfMap;
}

/** Whether the scope is less than the whole system. */
export const isNarrow = ({ marks, cgroup, uid }: ScopeMaps): boolean => (marks ?? cgroup ?? uid) !== undefined;

/** A process, told from a later one with its pid by its start time in clock ticks. */
export interface ProcessIdentity {
  pid: number;
  startTicks: bigint;
}

const NANOSECONDS_PER_TICK = 10_000_000;

const requireEqual = (value: bigint, otherwise: Label): Listing => [
  loadConstant("r1", value),
  jumpIf("r0", "!=", "r1", otherwise),
];

export function requireScope(
  { marks, cgroup, uid, ignored }: ScopeMaps,
  environment: Environment,
  outside: Label,
  unknown: Label,
): Listing {
  const notIgnored = new Label();
  return [
    marks !== undefined && [loadMark(marks, environment, outside, unknown), jumpIf("r0", "!=", Mark.IN_SCOPE, outside)],
    uid !== undefined && [loadContext("uid", environment, outside), requireEqual(BigInt(uid), outside)],
    cgroup !== undefined && [
      [loadMap("r1", cgroup), mov("r2", 0), call("current_task_under_cgroup")],
      jumpIf("r0", "!=", 1, outside),
    ],
    ignored !== undefined && [loadMark(ignored, environment, notIgnored, unknown), jump(outside), notIgnored],
  ];
}

/** Gives the task in r2 the mark in r8, and ends the program. */
function markAndExit(marks: BpfMap, control: ControlMap, done: Label, failed: Label): Listing {
  return [
    [taskValue(marks, true), jumpIf("r0", "==", 0, failed), store(4, "r0", 0, LABEL), jump(done)],
    [failed, control.count("untracked")],
    [done, mov("r0", 0), exit()],
  ];
}

/** For sched_process_fork. Threads are marked too, because one that calls exec becomes the leader. */
export function followFork(marks: BpfMap, control: ControlMap, environment: Environment): Listing {
  const [inherit, done, failed] = [new Label(), new Label(), new Label()];
  return [
    begin,
    [loadMark(marks, environment, done, failed), mov(LABEL, "r0")],
    [jumpIf(LABEL, "!=", Mark.LAUNCHER, inherit), mov(LABEL, Mark.BEFORE_EXEC)],
    [inherit, load(8, "r2", CONTEXT, 8)],
    markAndExit(marks, control, done, failed),
  ];
}

/**
 * For sched_process_exec. Without `root` the program brings the launcher's child into scope. With `root` it marks
 * that process again, since a thread that is older than the scope has no mark to take along when it becomes the leader.
 */
export function followExec(
  marks: BpfMap,
  control: ControlMap,
  environment: Environment,
  root?: ProcessIdentity,
): Listing {
  const [done, failed] = [new Label(), new Label()];
  const { offsets } = environment.kernel;
  const isRoot = ({ pid, startTicks }: ProcessIdentity): Listing => {
    const loadPid = loadContext("pid", environment, done);
    return [
      [load(8, "r0", TASK, offsets["task_struct.start_boottime"]), div("r0", NANOSECONDS_PER_TICK)],
      requireEqual(startTicks, done),
      [withScratchOnStack(environment.scratch.size, loadPid), requireEqual(BigInt(pid), done)],
    ];
  };
  const recognise = root
    ? isRoot(root)
    : [loadMark(marks, environment, done, failed), jumpIf("r0", "!=", Mark.BEFORE_EXEC, done)];
  return [begin, recognise, mov(LABEL, Mark.IN_SCOPE), mov("r2", TASK), markAndExit(marks, control, done, failed)];
}
