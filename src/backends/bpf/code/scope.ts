/** Code that tells whether the current task is in scope. */
import {
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMap,
  loadMapValue,
  lsh,
  mov,
  rsh,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import { struct, u64 } from "../../../abi/layout.ts";
import { commGlob, type Scope } from "../../../query/scope.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { OptionalMember } from "../kernel.ts";
import { COMM_WIDTH } from "../maps/rows.ts";
import { loadContext } from "./contexts.ts";
import { copy, FRAME, Slot, TASK, type Environment } from "./frame.ts";
import { matchGlob } from "./glob.ts";
import { loadMark } from "./task-storage.ts";

/** A process's place in a followed tree. `run` marks itself as the launcher; its child is in scope from its exec on. */
export const Mark = { IN_SCOPE: 1, LAUNCHER: 2, BEFORE_EXEC: 3 } as const;

/** In the word of a later cgroup, its level in the hierarchy lies above its id. */
export const LEVEL_SHIFT = 56;

/** The value of a `later` map. Each id is 0 unless that cgroup, the first or the later one, exists now. */
export const followedCgroups = struct({ word: u64, firstId: u64, laterId: u64 });

/**
 * A rule's pins have these names. `marks` is task storage with a `Mark`; user space can mark only a thread group's
 * leader, so that is whose mark counts. `cgroup`, `unit` and `container` hold the cgroup that each had when the rule was
 * attached, if any. A `later` map begins with a word for the one that has been made since, or 0.
 */
export const scopeMapNames = ["marks", "cgroup", "unit", "unit-later", "container", "container-later"] as const;

export interface ScopeMaps
  extends Pick<Scope, "uid" | "comm">, Partial<Record<(typeof scopeMapNames)[number], BpfMap>> {
  /** Task storage: processes that have a value here are left out. */
  ignored?: BpfMap;
}

/** Whether the scope is less than the whole system. */
export const isNarrow = (scope: ScopeMaps): boolean =>
  (scope.uid ?? scope.comm) !== undefined || scopeMapNames.some((name) => scope[name]);

const requireCgroup = (cgroup: BpfMap | undefined, outside: Label): Listing =>
  cgroup !== undefined && [
    [loadMap("r1", cgroup), mov("r2", 0), call("current_task_under_cgroup")],
    jumpIf("r0", "!=", 1, outside),
  ];

const loadLater = (later: BpfMap): Listing => [loadMapValue("r1", later), load(8, "r1", "r1", 0)];

/** Leaves in r1 the id of the later cgroup, or 0. */
export const loadLaterId = (later: BpfMap): Listing => [
  loadLater(later),
  [lsh("r1", 64 - LEVEL_SHIFT), rsh("r1", 64 - LEVEL_SHIFT)],
];

/**
 * Leaves in r0 the id of the cgroup that holds the task at the level in r1, or of the task's own if that lies no deeper.
 * Reading its own costs a bystander less than the helper does.
 */
function loadCgroupId({ kernel: { offsets } }: Environment): Listing {
  const [viaHelper, done] = [new Label(), new Label()];
  const read = (to: Register, from: Register, member: OptionalMember, size: 4 | 8 = 8): Listing => {
    const offset = offsets[member];
    return offset === undefined ? jump(viaHelper) : load(size, to, from, offset);
  };
  const follow = (from: Register, member: OptionalMember): Listing => [
    read("r2", from, member),
    jumpIf("r2", "==", 0, viaHelper),
  ];
  return [
    [follow(TASK, "task_struct.cgroups"), follow("r2", "css_set.dfl_cgrp")],
    [read("r3", "r2", "cgroup.level", 4), jumpIf("r3", ">", "r1", viaHelper)],
    [follow("r2", "cgroup.kn"), read("r0", "r2", "kernfs_node.id"), jump(done)],
    [viaHelper, call("get_current_ancestor_cgroup_id"), done],
  ];
}

/** The first cgroup still counts beside a later one, since a namesake may be made elsewhere while it lives. */
function requireFirstOrLater(
  first: BpfMap | undefined,
  later: BpfMap | undefined,
  environment: Environment,
  outside: Label,
): Listing {
  if (!later) return false;
  const [isFirst, inside] = [new Label(), new Label()];
  return [
    [loadLater(later), jumpIf("r1", "==", 0, isFirst), rsh("r1", LEVEL_SHIFT), loadCgroupId(environment)],
    [loadLaterId(later), jumpIf("r0", "==", "r1", inside)],
    [loadMapValue("r1", later), load(8, "r1", "r1", followedCgroups.offsets.firstId), jumpIf("r1", "==", 0, outside)],
    [isFirst, requireCgroup(first, outside), inside],
  ];
}

/** A process's name is its first thread's. */
function requireName(glob: string, environment: Environment, outside: Label): Listing {
  const { offsets } = environment.kernel;
  const name = { base: FRAME, offset: Slot.scope, width: COMM_WIDTH, tag: undefined } as const;
  const inside = new Label();
  return [
    load(8, "r2", TASK, offsets["task_struct.group_leader"]),
    copy([name.base, name.offset], ["r2", offsets["task_struct.comm"]], COMM_WIDTH),
    matchGlob(commGlob(glob), name, { yes: inside, no: outside, unknown: outside }, environment),
    inside,
  ];
}

export function requireScope(scope: ScopeMaps, environment: Environment, outside: Label, unknown: Label): Listing {
  const { marks, uid, comm, ignored } = scope;
  const notIgnored = new Label();
  return [
    marks !== undefined && [loadMark(marks, environment, outside, unknown), jumpIf("r0", "!=", Mark.IN_SCOPE, outside)],
    uid !== undefined && [
      loadContext("uid", environment, outside),
      loadConstant("r1", BigInt(uid)),
      jumpIf("r0", "!=", "r1", outside),
    ],
    requireCgroup(scope.cgroup, outside),
    requireFirstOrLater(scope.unit, scope["unit-later"], environment, outside),
    requireFirstOrLater(scope.container, scope["container-later"], environment, outside),
    comm !== undefined && requireName(comm, environment, outside),
    ignored !== undefined && [loadMark(ignored, environment, notIgnored, unknown), jump(outside), notIgnored],
  ];
}
