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
import { WORD } from "../maps/rows.ts";
import type { HookOf } from "../probes/hook.ts";
import { loadContext } from "./contexts.ts";
import { readMemory } from "./fields.ts";
import {
  CONTEXT,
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

/** A call that has begun. Its value is the low half of its return address, which a call that was thrown out leaves stale. */
const openCall = struct({ function: u64, stack: u64, goroutine: u64, process: u32, enableFlag: u32 });

export const createOpenCalls = (): BpfMap =>
  BpfMap.create({ type: "HASH", name: "calls", keySize: openCall.size, valueSize: 4, entries: MAX_OPEN_CALLS });

/** A uprobe has no system call's arguments, so their slots are free. */
const [KEY, RETURN_ADDRESS, ROLE] = [Slot.arguments, Slot.arguments + openCall.size, Slot.arguments + 5 * WORD];

const Bit = { counts: 1, opens: 2, closes: 4, isShared: 8, inGoroutine: 16 } as const;

/** A site's `Bit`s, below the distance to its function. */
function roleWord({ role, toEntry, frames }: ExitRole): bigint {
  const closes = frames ? Bit.closes : 0;
  const bits = {
    entry: Bit.opens,
    return: Bit.counts | closes,
    shared: Bit.isShared | closes,
    swap: Bit.counts,
    none: 0,
  }[role];
  return BigInt.asUintN(64, BigInt(toEntry) << 32n) | BigInt(bits | (frames === "goroutine" ? Bit.inGoroutine : 0));
}

const ifRole = (bit: number, target: Label): Listing => [load(8, "r0", FRAME, ROLE), jumpIf("r0", "&", bit, target)];

function loadRole(words: bigint[], environment: Environment, unknown: Label): Listing {
  if (words.length === 1) return loadConstant("r0", words[0] ?? 0n);
  const table = environment.constants(Buffer.from(BigUint64Array.from(words).buffer));
  return [
    [load(8, "r1", FRAME, Slot.selector), jumpIf("r1", ">=", words.length, unknown)],
    [mul("r1", WORD), loadMapValue("r0", table), add("r0", "r1"), load(8, "r0", "r0", 0)],
  ];
}

/** Fills in the key and the return address of the call whose frame is on top of the stack. */
function describeCall(enableFlag: number, { kernel }: Environment, unreadable: Label): Listing {
  const { rip = 0, rsp = 0, r14 = 0 } = kernel.registers.offsets;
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
    // A goroutine's stack may move during the call, but the frame's distance from its top stays.
    [inGoroutine, load(8, "r3", CONTEXT, r14), store(8, FRAME, KEY + offsets.goroutine, "r3")],
    [add("r3", GO_STACK_TOP), readMemory("user", 8, done), load(8, "r1", CONTEXT, rsp), sub("r0", "r1")],
    [store(8, FRAME, KEY + offsets.stack, "r0"), done],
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

export interface ReturnTest {
  hook: HookOf<"uprobe">;
  openCalls(): BpfMap;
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
  const decided = [ifRole(Bit.counts, counts), jump(notAReturn)];
  const role = [loadRole(roles.map(roleWord), environment, notAReturn), store(8, FRAME, ROLE, "r0")];
  if (roles.every(({ frames }) => !frames)) return [role, decided, counts];
  const withKey = [loadMap("r1", test.openCalls()), pointTo("r2", FRAME, KEY)];
  return [
    [role, ifRole(Bit.opens | Bit.closes, tracked), decided],
    [tracked, describeCall(enableFlag, environment, skipped), ifRole(Bit.opens, opens)],
    [withKey, call("map_lookup_elem"), jumpIf("r0", "==", 0, unopened)],
    [load(4, "r0", "r0", 0), store(8, FRAME, Slot.loopIndex, "r0"), withKey, call("map_delete_elem")],
    [load(8, "r0", FRAME, RETURN_ADDRESS), lsh("r0", 32), rsh("r0", 32), load(8, "r1", FRAME, Slot.loopIndex)],
    // Another tool's return probe may have swapped in the start of its page.
    [jumpIf("r0", "==", "r1", counts), jumpIf("r0", "&", PAGE_MASK, unopened), jump(counts)],
    [unopened, ifRole(Bit.counts, counts), ifCalledDirectly(counts, notAReturn)],
    [opens, withKey, pointTo("r3", FRAME, RETURN_ADDRESS), mov("r4", 0), call("map_update_elem")],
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
