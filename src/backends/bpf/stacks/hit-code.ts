/** The code in a rule's own program that takes a hit's stack, and finds room for its key. */
import {
  add,
  atomicAdd,
  call,
  exit,
  fetchAndAdd,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMapValue,
  mov,
  rsh,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { unwindRegisters, type UnwindRegisters } from "../../../abi/unwind-registers.ts";
import { MAX_STACK_FRAMES } from "../../../common/limits.ts";
import type { StackKind } from "../../../query/stack.ts";
import { readProc } from "../../../sys/proc.ts";
import { loadId } from "../code/contexts.ts";
import { CONTEXT, FRAME, pointTo, SCRATCH, Slot, type Environment } from "../code/frame.ts";
import { KernelMemory } from "../code/values/kernel-memory.ts";
import { WORD } from "../maps/rows.ts";
import type { StackPlace } from "../probes/bindings.ts";
import { Area, areaRoutine, put, stackArea } from "./area.ts";
import { keepStack } from "./keep-code.ts";
import { Mark, StackId, stackStatus, type StackMaps } from "./maps.ts";
import { appendMark, WalkCode, Wanted } from "./walk-code.ts";

/** The frames of the probe itself, the function and its caller are among so many. */
const FRAMES_TO_CALLER = 12;

/** Leaves the area in r0. Only at a uprobe can another task run the same program on this CPU meanwhile. */
export const findArea = (environment: Environment, place: StackPlace["in"], failed: Label): Listing =>
  environment.findPrivate("stack", stackArea.size, place === "user" ? "per-task" : "per-cpu", failed);

/** The kernel's own unwinder gives the frames, and says nothing when it reaches its limit. */
function kernelStack(what: StackKind, maps: StackMaps, environment: Environment, failed: Label): Listing {
  const most = Math.min(Number(readProc("sys/kernel/perf_event_max_stack") ?? 0), MAX_STACK_FRAMES);
  const size = (what === "caller" ? Math.min(FRAMES_TO_CALLER, most) : most) * WORD;
  const keep = areaRoutine("kernel stack", 2, () => {
    const whole = new Label();
    return [
      [mov("r0", "r2"), rsh("r0", Math.log2(WORD)), put("count", "r0"), jumpIf("r2", "<", "r3", whole)],
      [appendMark(Mark.TRUNCATED), whole, keepStack(maps), exit()],
    ];
  });
  const area = findArea(environment, "kernel", failed);
  return [
    [area, mov("r1", CONTEXT), pointTo("r2", "r0", Area.frames), mov("r3", size), mov("r4", 0), call("get_stack")],
    [jumpIf("r0", "s<", 0, failed), store(8, FRAME, Slot.loopIndex, "r0"), area, mov("r1", "r0")],
    [load(8, "r2", FRAME, Slot.loopIndex), mov("r3", size), keep],
  ];
}

function userStack(
  what: StackKind,
  place: StackPlace,
  maps: StackMaps,
  environment: Environment,
  failed: Label,
): Listing {
  const inUser = place.in === "user";
  const wanted = what === "ustack" ? Wanted.ALL : inUser ? Wanted.FIRST : Wanted.OUTSIDE_LIBRARY;
  // At a return the stack begins in the caller, whether or not the function has left its own code yet.
  const skip = inUser && (place.at === "leaving" || (place.at === "inside" && what === "caller"));
  const walk = new WalkCode(new KernelMemory(environment.kernel), maps, unwindRegisters() as UnwindRegisters);
  const [unseen, known] = [new Label(), new Label()];
  return [
    [
      loadId("pid", environment, unseen),
      jump(known),
      unseen,
      mov("r0", 0),
      known,
      store(8, FRAME, Slot.loopIndex, "r0"),
    ],
    [findArea(environment, place.in, failed), mov("r1", "r0"), mov("r2", wanted), mov("r3", Number(skip))],
    [load(8, "r4", FRAME, Slot.loopIndex), mov("r5", Number(inUser && place.at === "returned")), walk.routine()],
  ];
}

export const needsUserStack = (what: StackKind, place: StackPlace): boolean =>
  what === "ustack" || (what === "caller" && place.in !== "kernel");

/** Leaves in r0 the stack's id, and above that how many of its frames come before a caller in the kernel. */
export function takeStack(what: StackKind, place: StackPlace, maps: StackMaps, environment: Environment): Listing {
  if (what === "kstack" && place.in === "user") return mov("r0", StackId.EMPTY);
  environment.keepScratchOffStack();
  const [failed, done] = [new Label(), new Label()];
  const before = what === "caller" && place.in === "kernel" && place.at === "inside" ? 1n : 0n;
  // An exec that was deferred and has succeeded no longer has the stack of its entry.
  const isGone = environment.phase === "retry" && place.replacesStack === true;
  return [
    isGone && [load(8, "r0", FRAME, Slot.returnValue), jumpIf("r0", "==", 0, failed)],
    needsUserStack(what, place)
      ? userStack(what, place, maps, environment, failed)
      : kernelStack(what, maps, environment, failed),
    [loadConstant("r1", before << 32n), add("r0", "r1"), jump(done), failed, mov("r0", StackId.UNREADABLE), done],
  ];
}

/** For a key that is new: once `room` keys have stacks, puts NO_ROOM in these slots of the scratch area. */
export function admitKey({ status }: StackMaps, room: number, slots: readonly number[]): Listing {
  const { keys } = stackStatus.offsets;
  const admitted = new Label();
  return [
    [loadMapValue("r1", status), mov("r0", 1), fetchAndAdd("r1", keys, "r0"), jumpIf("r0", "s<", room, admitted)],
    [
      mov("r0", -1),
      atomicAdd("r1", keys, "r0"),
      slots.map((slot) => store(8, SCRATCH, slot, StackId.NO_ROOM)),
      admitted,
    ],
  ];
}
