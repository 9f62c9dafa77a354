import { statSync } from "node:fs";
import {
  add,
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  mul,
  rsh,
  store,
  sub,
  type Listing,
  type Width,
} from "../../../abi/bpf-instructions.ts";
import { i32, struct, u64 } from "../../../abi/layout.ts";
import type { IntegerContext } from "../../../query/expression/typed.ts";
import { NANOSECONDS_PER_SECOND, readClock } from "../../../sys/clock.ts";
import type { Member } from "../kernel.ts";
import { WORD } from "../maps/rows.ts";
import { readMemory } from "./fields.ts";
import { FRAME, narrow, SCRATCH, Slot, TASK, type Environment } from "./frame.ts";
import { deferredCall } from "./syscall-frame.ts";

const INITIAL_PID_NAMESPACE = 0xeffffffc;
const MAX_PID_NS_LEVEL = 32;
/** The static priority of a task whose nice value is 0. */
const DEFAULT_PRIO = 120;

/** A task has a `struct upid` for each PID namespace that sees it, outermost first. */
const upid = struct({ nr: i32, ns: u64 });

/** From the current task to the one whose id is wanted. */
const taskPaths: Record<"pid" | "tid" | "ppid", Member[]> = {
  tid: [],
  pid: ["task_struct.group_leader"],
  ppid: ["task_struct.real_parent", "task_struct.group_leader"],
};

/** The id of the task at `path` in the PID namespace with that inode, or else in the current task's own. */
function idInNamespace(path: Member[], environment: Environment, unreadable: Label, inode?: number): Listing {
  const { scratch, kernel } = environment;
  const { offsets } = kernel;
  const [pid, depth] = scratch.scoped(() => [scratch.allocate(WORD), scratch.allocate(WORD)] as const);
  const [next, found, unseen, done] = [new Label(), new Label(), new Label(), new Label()];
  const readAt = (offset: number, size: Width): Listing => [
    [mov("r3", "r0"), add("r3", offset)],
    readMemory("kernel", size, unreadable),
  ];
  const structPid = (steps: Member[]): Listing => [
    [call("get_current_task"), steps.map((step) => readAt(offsets[step], 8))],
    readAt(offsets["task_struct.thread_pid"], 8),
  ];
  const level = readAt(offsets["pid.level"], 4);
  // From a level in r0 to that level's `struct upid`. A task that is not that deep has the id 0.
  const upidAt = [
    [load(8, "r1", SCRATCH, depth), jumpIf("r0", ">", "r1", unseen)],
    [mul("r0", upid.size), load(8, "r1", SCRATCH, pid), add("r0", "r1"), add("r0", offsets["pid.numbers"])],
  ];
  // A process cannot learn how deep its own namespace lies, so the program looks for it at each level.
  const levelOf = (namespace: number): Listing => [
    [mov("r0", 0), next, store(8, FRAME, Slot.loopIndex, "r0")],
    [upidAt, readAt(upid.offsets.ns, 8), readAt(offsets["pid_namespace.ns"] + offsets["ns_common.inum"], 4)],
    [loadConstant("r1", BigInt(namespace)), jumpIf("r0", "==", "r1", found)],
    [load(8, "r0", FRAME, Slot.loopIndex), add("r0", 1), jumpIf("r0", "<=", MAX_PID_NS_LEVEL, next), jump(unreadable)],
    [found, load(8, "r0", FRAME, Slot.loopIndex)],
  ];
  return [
    [structPid(path), store(8, SCRATCH, pid, "r0"), level, store(8, SCRATCH, depth, "r0")],
    inode === undefined ? [structPid([]), level] : levelOf(inode),
    [upidAt, readAt(upid.offsets.nr, 4), jump(done)],
    [unseen, mov("r0", 0)],
    done,
  ];
}

function idInInitialNamespace(name: keyof typeof taskPaths, { kernel: { offsets } }: Environment): Listing {
  if (name === "ppid") {
    return [load(8, "r0", TASK, offsets["task_struct.real_parent"]), load(4, "r0", "r0", offsets["task_struct.tgid"])];
  }
  return [call("get_current_pid_tgid"), name === "pid" ? rsh("r0", 32) : narrow("r0", { bits: 32, signed: false })];
}

/** An id as hitctl's own PID namespace has it. */
export function loadId(name: keyof typeof taskPaths, environment: Environment, unreadable: Label): Listing {
  const namespace = statSync("/proc/self/ns/pid", { throwIfNoEntry: false })?.ino ?? INITIAL_PID_NAMESPACE;
  if (namespace === INITIAL_PID_NAMESPACE) return idInInitialNamespace(name, environment);
  return idInNamespace(taskPaths[name], environment, unreadable, namespace);
}

/** Programs cannot read the real time. TAI follows it when it is set, at a distance of whole seconds; boot time does not. */
function loadTime({ kernel }: Environment): Listing {
  const clock = kernel.hasTaiClock ? "tai" : "boot";
  const lead = readClock(clock) - readClock("realtime");
  const seconds = (lead + NANOSECONDS_PER_SECOND / 2n) / NANOSECONDS_PER_SECOND;
  const exactLead = clock === "tai" ? seconds * NANOSECONDS_PER_SECOND : lead;
  return [call(`ktime_get_${clock}_ns`), loadConstant("r1", exactLead), sub("r0", "r1")];
}

export function loadContext(name: IntegerContext, environment: Environment, unreadable: Label): Listing {
  if (environment.phase === "retry") {
    return [load(8, "r0", FRAME, Slot.savedCall), load(8, "r0", "r0", deferredCall.offsets[name])];
  }
  const { offsets } = environment.kernel;
  switch (name) {
    case "pid":
    case "tid":
    case "ppid":
      return loadId(name, environment, unreadable);
    case "vpid":
      return idInNamespace(taskPaths.pid, environment, unreadable);
    case "vtid":
      return idInNamespace(taskPaths.tid, environment, unreadable);
    case "vppid":
      return idInNamespace(taskPaths.ppid, environment, unreadable);
    case "prio":
      return [load(4, "r0", TASK, offsets["task_struct.prio"]), narrow("r0", { bits: 32, signed: true })];
    case "nice":
      return [load(4, "r0", TASK, offsets["task_struct.static_prio"]), sub("r0", DEFAULT_PRIO)];
    case "uid":
      return [
        [load(8, "r0", TASK, offsets["task_struct.cred"]), jumpIf("r0", "==", 0, unreadable)],
        load(4, "r0", "r0", offsets["cred.uid"]),
      ];
    case "cpu":
      return call("get_smp_processor_id");
    case "cgroup":
      return call("get_current_cgroup_id");
    case "time":
      return loadTime(environment);
  }
}
