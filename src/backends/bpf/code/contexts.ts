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

class ProcessIds {
  constructor(
    private readonly environment: Environment,
    private readonly unreadable: Label,
  ) {}

  /** Reads at an offset from the address in r0. */
  private readAt(offset: number, size: Width = 8): Listing {
    return [mov("r3", "r0"), add("r3", offset), readMemory("kernel", size, this.unreadable)];
  }

  private member(member: Member, size: Width = 8): Listing {
    return this.readAt(this.environment.kernel.offsets[member], size);
  }

  private structPid(path: Member[]): Listing {
    return [call("get_current_task"), [...path, "task_struct.thread_pid" as const].map((step) => this.member(step))];
  }

  /**
   * Code for an id of the task at `path`. `search` may use `upidAt`, which goes from a level in r0 to that level's
   * `struct upid`, or ends with the id 0 if the task is not that deep.
   */
  private fromUpids(path: Member[], search: (upidAt: Listing) => Listing): Listing {
    const { scratch, kernel } = this.environment;
    const [unseen, done] = [new Label(), new Label()];
    return scratch.scoped(() => {
      const [pid, depth] = [scratch.allocate(WORD), scratch.allocate(WORD)];
      const upidAt = [
        load(8, "r1", SCRATCH, depth),
        jumpIf("r0", ">", "r1", unseen),
        mul("r0", upid.size),
        load(8, "r1", SCRATCH, pid),
        add("r0", "r1"),
        add("r0", kernel.offsets["pid.numbers"]),
      ];
      return [
        this.structPid(path),
        store(8, SCRATCH, pid, "r0"),
        this.member("pid.level", 4),
        store(8, SCRATCH, depth, "r0"),
        search(upidAt),
        this.readAt(upid.offsets.nr, 4),
        jump(done),
        unseen,
        mov("r0", 0),
        done,
      ];
    });
  }

  asTaskSees(path: Member[]): Listing {
    return this.fromUpids(path, (upidAt) => [this.structPid([]), this.member("pid.level", 4), upidAt]);
  }

  /** A process cannot learn how deep its own namespace lies, so the program looks for it at each level. */
  asNamespaceSees(path: Member[], namespace: number): Listing {
    const { offsets } = this.environment.kernel;
    const [next, found] = [new Label(), new Label()];
    return this.fromUpids(path, (upidAt) => [
      mov("r0", 0),
      next,
      store(8, FRAME, Slot.loopIndex, "r0"),
      upidAt,
      this.readAt(upid.offsets.ns),
      this.readAt(offsets["pid_namespace.ns"] + offsets["ns_common.inum"], 4),
      loadConstant("r1", BigInt(namespace)),
      jumpIf("r0", "==", "r1", found),
      load(8, "r0", FRAME, Slot.loopIndex),
      add("r0", 1),
      jumpIf("r0", "<=", MAX_PID_NS_LEVEL, next),
      jump(this.unreadable),
      found,
      load(8, "r0", FRAME, Slot.loopIndex),
      upidAt,
    ]);
  }
}

function idInInitialNamespace(name: keyof typeof taskPaths, { kernel: { offsets } }: Environment): Listing {
  if (name === "ppid") {
    return [load(8, "r0", TASK, offsets["task_struct.real_parent"]), load(4, "r0", "r0", offsets["task_struct.tgid"])];
  }
  return [call("get_current_pid_tgid"), name === "pid" ? rsh("r0", 32) : narrow("r0", { bits: 32, signed: false })];
}

export function loadContext(name: IntegerContext, environment: Environment, unreadable: Label): Listing {
  if (environment.phase === "retry") {
    return [load(8, "r0", FRAME, Slot.savedCall), load(8, "r0", "r0", deferredCall.offsets[name])];
  }
  const { offsets } = environment.kernel;
  const ids = new ProcessIds(environment, unreadable);
  switch (name) {
    case "pid":
    case "tid":
    case "ppid": {
      const namespace = statSync("/proc/self/ns/pid", { throwIfNoEntry: false })?.ino ?? INITIAL_PID_NAMESPACE;
      if (namespace === INITIAL_PID_NAMESPACE) return idInInitialNamespace(name, environment);
      return ids.asNamespaceSees(taskPaths[name], namespace);
    }
    case "vpid":
      return ids.asTaskSees(taskPaths.pid);
    case "vtid":
      return ids.asTaskSees(taskPaths.tid);
    case "vppid":
      return ids.asTaskSees(taskPaths.ppid);
    case "prio":
      return [load(4, "r0", TASK, offsets["task_struct.prio"]), narrow("r0", { bits: 32, signed: true })];
    case "nice":
      return [load(4, "r0", TASK, offsets["task_struct.static_prio"]), sub("r0", DEFAULT_PRIO)];
    case "uid":
      return [call("get_current_uid_gid"), narrow("r0", { bits: 32, signed: false })];
    case "cpu":
      return call("get_smp_processor_id");
    case "cgroup":
      return call("get_current_cgroup_id");
  }
}
