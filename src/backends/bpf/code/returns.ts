/** Code that tells which hits of a return probe's sites are returns of the probed function. */
import {
  add,
  and,
  arsh,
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
  mul,
  rsh,
  store,
  sub,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { struct, u32, u64 } from "../../../abi/layout.ts";
import type { ExitRole } from "../../../symbols/user-site.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import { hidesKernel } from "../../../sys/kernel/lockdown.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { WORD } from "../maps/rows.ts";
import type { HookOf } from "../probes/hook.ts";
import { loadContext } from "./contexts.ts";
import { readMemory } from "./fields.ts";
import {
  CONTEXT,
  copy,
  FRAME,
  LABEL,
  narrow,
  pointTo,
  Slot,
  TASK,
  withScratchOnStack,
  zero,
  type Environment,
} from "./frame.ts";

/** The kernel follows this many nested calls in a thread, and misses the returns of deeper ones. */
const MAX_SWAP_DEPTH = 64;
const MAX_OPEN_CALLS = 1 << 16;
const DIRECT_CALL = { opcode: 0xe8, size: 5 };
/** In Go's `g`, which r14 points to. */
const GO_STACK_TOP = 8;
const PAGE_MASK = 0xfff;
const PF_FORKNOEXEC = 0x40;

/** A call that has begun. One that was thrown out stays, until another takes its place. */
const openCall = struct({ function: u64, stack: u64, goroutine: u64, process: u32, enableFlag: u32 });
/** `isJumping` is set between a tail call and its arrival. */
const callState = struct({ began: u64, returnAddress: u32, isJumping: u32 });

export const createOpenCalls = (): BpfMap =>
  BpfMap.create({
    type: "HASH",
    name: "calls",
    keySize: openCall.size,
    valueSize: callState.size,
    entries: MAX_OPEN_CALLS,
  });

/** A uprobe has no system call's arguments, number or result, so their slots are free. */
const [KEY, RETURN_ADDRESS, ROLE] = [Slot.arguments, Slot.arguments + openCall.size, Slot.arguments + 5 * WORD];
const STATE = Slot.returnValue;

const Bit = { counts: 1, opens: 2, closes: 4, jumps: 8, arrives: 16, inGoroutine: 32 } as const;

/** A site's `Bit`s, below the distance to its function. */
function roleWord({ role, toEntry, frames }: ExitRole): bigint {
  const closes = frames ? Bit.closes : 0;
  const bits = {
    entry: Bit.opens,
    return: Bit.counts | closes,
    shared: closes,
    jump: Bit.jumps,
    arrival: Bit.arrives,
    swap: Bit.counts,
    none: 0,
  }[role];
  return BigInt.asUintN(64, BigInt(toEntry) << 32n) | BigInt(bits | (frames === "goroutine" ? Bit.inGoroutine : 0));
}

const ifRole = (bit: number, target: Label): Listing => [load(8, "r0", FRAME, ROLE), jumpIf("r0", "&", bit, target)];

/** Leaves in r0 the word that the hit's site has. */
export function loadSiteWord(words: bigint[], environment: Environment, unknown: Label): Listing {
  if (words.length === 1) return loadConstant("r0", words[0] ?? 0n);
  const table = environment.constants(Buffer.from(BigUint64Array.from(words).buffer));
  return [
    [load(8, "r1", FRAME, Slot.selector), jumpIf("r1", ">=", words.length, unknown)],
    [mul("r1", WORD), loadMapValue("r0", table), add("r0", "r1"), load(8, "r0", "r0", 0)],
  ];
}

/** A goroutine's stack may move during a call, but the frame's distance from its top stays. Fills these two stack slots. */
export function placeInGoroutine(slots: Record<"stack" | "goroutine", number>, { kernel }: Environment): Listing {
  const { rsp = 0, r14 = 0 } = kernel.registers.offsets;
  const done = new Label();
  return [
    [load(8, "r3", CONTEXT, r14), store(8, FRAME, slots.goroutine, "r3")],
    [add("r3", GO_STACK_TOP), readMemory("user", 8, done), load(8, "r1", CONTEXT, rsp), sub("r0", "r1")],
    [store(8, FRAME, slots.stack, "r0"), done],
  ];
}

/** Fills in the key and the return address of the call whose frame is on top of the stack. */
function describeCall(enableFlag: number, environment: Environment, unreadable: Label): Listing {
  const { kernel } = environment;
  const { rip = 0, rsp = 0 } = kernel.registers.offsets;
  const { offsets } = openCall;
  const [inGoroutine, done] = [new Label(), new Label()];
  return [
    zero(FRAME, KEY, openCall.size),
    [load(8, "r0", FRAME, ROLE), arsh("r0", 32), load(8, "r1", CONTEXT, rip), add("r0", "r1")],
    store(8, FRAME, KEY + offsets.function, "r0"),
    [load(4, "r0", TASK, kernel.offsets["task_struct.tgid"]), store(4, FRAME, KEY + offsets.process, "r0")],
    [mov("r0", enableFlag), store(4, FRAME, KEY + offsets.enableFlag, "r0")],
    [load(8, "r3", CONTEXT, rsp), store(8, FRAME, KEY + offsets.stack, "r3")],
    [readMemory("user", 8, unreadable), store(8, FRAME, RETURN_ADDRESS, "r0")],
    [ifRole(Bit.inGoroutine, inGoroutine), jump(done)],
    [
      inGoroutine,
      placeInGoroutine({ stack: KEY + offsets.stack, goroutine: KEY + offsets.goroutine }, environment),
      done,
    ],
  ];
}

/** A child that was forked during the call has no entry of its own, but the instruction that made the call may tell. */
function ifCalledDirectly(yes: Label, no: Label): Listing {
  return [
    [load(8, "r3", FRAME, RETURN_ADDRESS), sub("r3", WORD), readMemory("user", 8, no), mov("r1", "r0")],
    [rsh("r1", 8 * (WORD - DIRECT_CALL.size)), and("r1", 0xff), jumpIf("r1", "!=", DIRECT_CALL.opcode, no)],
    [arsh("r0", 32), load(8, "r1", FRAME, RETURN_ADDRESS), add("r0", "r1")],
    [load(8, "r1", FRAME, KEY + openCall.offsets.function), jumpIf("r0", "==", "r1", yes), jump(no)],
  ];
}

/** Jumps if the task's youngest child was forked during the call whose state is on the stack, and may return from it too. */
function jumpIfForked({ kernel: { offsets } }: Environment, forked: Label): Listing {
  const { "task_struct.children": children, "task_struct.sibling": sibling, "task_struct.flags": flags } = offsets;
  if (children === undefined || sibling === undefined || flags === undefined || hidesKernel()) return false;
  const no = new Label();
  const ofChild = (offset: number, size: 4 | 8): Listing => [
    load(8, "r3", FRAME, Slot.loopIndex),
    add("r3", offset - sibling),
    readMemory("kernel", size, no),
  ];
  return [
    [call("get_current_task"), add("r0", children), store(8, FRAME, Slot.loopIndex, "r0"), pointTo("r3", "r0", WORD)],
    [
      readMemory("kernel", 8, no),
      load(8, "r1", FRAME, Slot.loopIndex),
      jumpIf("r0", "==", "r1", no),
      store(8, FRAME, Slot.loopIndex, "r0"),
    ],
    [
      ofChild(offsets["task_struct.start_boottime"], 8),
      load(8, "r1", FRAME, STATE + callState.offsets.began),
      jumpIf("r0", "<", "r1", no),
    ],
    [ofChild(flags, 4), jumpIf("r0", "&", PF_FORKNOEXEC, forked), no],
  ];
}

export interface ReturnTest {
  hook: HookOf<"uprobe">;
  openCalls(): BpfMap;
  control: ControlMap;
  enableFlag: number;
  notAReturn: Label;
  skipped: Label;
}

/** Goes on only if the hit is a return of its site's function. */
export function requireReturn(test: ReturnTest, environment: Environment): Listing {
  const { hook, enableFlag, notAReturn, skipped } = test;
  const roles = hook.sites.flatMap(({ exit }) => exit ?? []);
  if (roles.every(({ role, frames }) => role !== "none" && !frames)) return false;
  const [tracked, opens, unopened, counts] = [new Label(), new Label(), new Label(), new Label()];
  const [jumps, arrives, closes] = [new Label(), new Label(), new Label()];
  const [isSame, isIndirect, forked] = [new Label(), new Label(), new Label()];
  const decided = [ifRole(Bit.counts, counts), jump(notAReturn)];
  const role = [loadSiteWord(roles.map(roleWord), environment, notAReturn), store(8, FRAME, ROLE, "r0")];
  if (roles.every(({ frames }) => !frames)) return [role, decided, counts];
  const withKey = [loadMap("r1", test.openCalls()), pointTo("r2", FRAME, KEY)];
  const { began, returnAddress, isJumping } = callState.offsets;
  return [
    [role, ifRole(Bit.opens | Bit.closes | Bit.jumps | Bit.arrives, tracked), decided],
    [tracked, describeCall(enableFlag, environment, skipped), ifRole(Bit.opens, opens)],
    [withKey, call("map_lookup_elem"), jumpIf("r0", "==", 0, unopened), mov("r2", "r0")],
    [
      ifRole(Bit.jumps, jumps),
      ifRole(Bit.arrives, arrives),
      copy([FRAME, STATE], ["r2", 0], callState.size),
      jump(closes),
    ],

    [jumps, store(4, "r2", isJumping, 1), jump(notAReturn)],
    [arrives, load(4, "r0", "r2", isJumping), store(4, "r2", isJumping, 0), jumpIf("r0", "!=", 0, notAReturn)],
    [withKey, call("map_delete_elem"), jump(notAReturn)],

    [closes, withKey, call("map_delete_elem"), ifRole(Bit.counts, counts)],
    [load(8, "r0", FRAME, RETURN_ADDRESS), lsh("r0", 32), rsh("r0", 32), load(4, "r1", FRAME, STATE + returnAddress)],
    // Another tool's return probe may have swapped in the start of its page.
    [jumpIf("r0", "==", "r1", isSame), jumpIf("r0", "&", PAGE_MASK, unopened)],
    [isSame, ifCalledDirectly(counts, isIndirect), isIndirect, jumpIfForked(environment, forked), jump(counts)],
    [forked, test.control.count("skipped"), jump(counts)],
    [
      unopened,
      ifRole(Bit.counts, counts),
      ifRole(Bit.jumps | Bit.arrives, notAReturn),
      ifCalledDirectly(counts, notAReturn),
    ],

    [opens, call("ktime_get_boot_ns"), store(8, FRAME, STATE + began, "r0"), load(8, "r0", FRAME, RETURN_ADDRESS)],
    [store(4, FRAME, STATE + returnAddress, "r0"), mov("r0", 1), store(4, FRAME, STATE + isJumping, "r0")],
    [withKey, pointTo("r3", FRAME, STATE), mov("r4", 0), call("map_update_elem")],
    [jumpIf("r0", "==", 0, notAReturn), jump(skipped)],
    counts,
  ];
}

/** A session's program runs at both ends of a call. At the entry, the task is still at the probed address. */
export const jumpIfReturning = ({ kernel: { registers } }: Environment, returning: Label): Listing => [
  [mov("r1", CONTEXT), call("get_func_ip")],
  [load(8, "r1", CONTEXT, registers.offsets.rip ?? registers.offsets.pc ?? 0), jumpIf("r0", "!=", "r1", returning)],
];

/** At an entry: jumps if the kernel is about to miss this call's return. */
export function jumpIfTooDeep({ kernel: { offsets } }: Environment, tooDeep: Label): Listing {
  const shallow = new Label();
  return [
    [load(8, "r0", TASK, offsets["task_struct.utask"] ?? 0), jumpIf("r0", "==", 0, shallow)],
    [load(4, "r0", "r0", offsets["uprobe_task.depth"] ?? 0), jumpIf("r0", ">=", MAX_SWAP_DEPTH, tooDeep), shallow],
  ];
}

/**
 * Finds the selector of a link that may be for one process. A return runs the links of all processes, so this jumps if
 * the link is another's.
 */
export function requireOwnLink(environment: Environment, foreign: Label): Listing {
  const own = new Label();
  const loadPid = loadContext("pid", environment, foreign);
  return [
    [mov("r1", CONTEXT), call("get_attach_cookie"), mov(LABEL, "r0"), rsh(LABEL, 32)],
    [narrow("r0", { bits: 32, signed: false }), store(8, FRAME, Slot.selector, "r0"), jumpIf(LABEL, "==", 0, own)],
    [withScratchOnStack(2 * WORD, loadPid), jumpIf("r0", "!=", LABEL, foreign), own],
  ];
}
