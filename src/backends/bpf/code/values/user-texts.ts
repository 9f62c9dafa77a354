/** The routines that read a process's arguments, and a string of a given length. */
import {
  add,
  call,
  jumpIf,
  Label,
  load,
  mov,
  store,
  sub,
  type Instruction,
  type Listing,
  type Operand,
  type Register,
} from "../../../../abi/bpf-instructions.ts";
import { MAX_STRING_BYTES } from "../../../../common/text.ts";
import type { Memory } from "../../../../query/expression/typed.ts";
import { STRING_WIDTH, Tag } from "../../maps/rows.ts";
import { readMemory } from "../fields.ts";
import { pointTo, zero } from "../frame.ts";
import { AREA, Area, endWithDraft, endWithJoined, globalRoutine, loop, readAtMost, stringRoutine } from "./builder.ts";
import type { KernelMemory } from "./kernel-memory.ts";

const SPACE = 0x20;
/** More bytes than this are cut. */
const CUT_LENGTH = STRING_WIDTH + 1;

/** For the at most r3 bytes at r2. */
export const boundedString = (memory: Memory): Instruction =>
  stringRoutine(`${memory} string`, (unreadable) => {
    const [bounded, done] = [new Label(), new Label()];
    return [
      [mov("r6", "r2"), mov("r7", "r3"), jumpIf("r7", "<=", STRING_WIDTH, bounded), mov("r7", STRING_WIDTH), bounded],
      [zero(AREA, Area.text, STRING_WIDTH), store(1, AREA, Area.tag, Tag.STRING), jumpIf("r7", "<", 1, done)],
      readAtMost(memory, { to: Area.text, address: "r6", size: "r7" }, unreadable),
      [load(1, "r0", AREA, Area.text + MAX_STRING_BYTES), jumpIf("r0", "==", 0, done)],
      [store(1, AREA, Area.text + MAX_STRING_BYTES, 0), store(1, AREA, Area.tag, Tag.CUT_STRING), done],
    ];
  });

/** After a string was copied: makes r0 count its NUL, which Linux 6.1 leaves out for an empty one. */
function countNul(): Listing {
  const counted = new Label();
  return [jumpIf("r0", "!=", 0, counted), mov("r0", 1), counted];
}

const endWithArguments = (length: Operand): Listing => [mov("r2", length), mov("r3", SPACE), endWithJoined()];

/** A program that sets its title writes over its arguments. It pads a short title with NULs; a long one runs past their end. */
export const commandLine = (memory: KernelMemory): Instruction =>
  stringRoutine("command line", (unreadable) => {
    const [START, LENGTH] = ["r6", "r7"] as const;
    const [title, long, cut] = [new Label(), new Label(), new Label()];
    const readDraft = (size: Operand, helper: "probe_read_user" | "probe_read_user_str"): Listing => [
      [pointTo("r1", AREA, Area.draft), mov("r2", size), mov("r3", START)],
      [call(helper), jumpIf("r0", "s<", 0, unreadable)],
    ];
    const readLast = (size: 1 | 2): Listing => [
      [pointTo("r3", START, -size), add("r3", LENGTH)],
      readMemory("user", size, unreadable),
    ];
    return [
      // Lockdown allows these loads, as they go through the task's typed pointer.
      [
        call("get_current_task_btf"),
        load(8, "r0", "r0", memory.offsetOf("task_struct.mm")),
        jumpIf("r0", "==", 0, unreadable),
      ],
      [
        load(8, START, "r0", memory.offsetOf("mm_struct.arg_start")),
        load(8, LENGTH, "r0", memory.offsetOf("mm_struct.arg_end")),
      ],
      [jumpIf(LENGTH, "<=", START, unreadable), sub(LENGTH, START), readLast(1), jumpIf("r0", "!=", 0, title)],
      [jumpIf(LENGTH, ">", STRING_WIDTH, long), readDraft(LENGTH, "probe_read_user"), endWithArguments(LENGTH)],
      [long, readDraft(STRING_WIDTH, "probe_read_user"), load(2, "r0", AREA, Area.draft + STRING_WIDTH - 2)],
      [jumpIf("r0", "!=", 0, cut), readLast(2), jumpIf("r0", "!=", 0, cut), endWithArguments(STRING_WIDTH)],
      [cut, endWithArguments(CUT_LENGTH)],
      [title, readDraft(CUT_LENGTH, "probe_read_user_str"), countNul()],
      [pointTo("r3", "r0", -1), mov("r2", 0), endWithDraft()],
    ];
  });

/** Leaves in r0 the next pointer of the vector at `vector`, and moves on. */
const nextPointer = (vector: Register, size: 4 | 8, unreadable: Label): Listing => [
  [mov("r3", vector), add(vector, size)],
  readMemory("user", size, unreadable),
];

/** For an exec's vector of arguments at r2, whose pointers have `size` bytes. */
export const askedCommandLine = (size: 4 | 8): Instruction =>
  globalRoutine(`arguments of ${size}`, 1, (unreadable) => {
    const [each, ended] = [loop(CUT_LENGTH + 1), new Label()];
    const position = load(8, "r1", AREA, Area.position);
    return [
      [mov("r6", "r2"), store(8, AREA, Area.position, 0), jumpIf("r6", "==", 0, ended), each.begin(unreadable)],
      [position, jumpIf("r1", ">=", CUT_LENGTH, ended), mov("r7", "r1")],
      [nextPointer("r6", size, unreadable), jumpIf("r0", "==", 0, ended), mov("r3", "r0")],
      [pointTo("r1", AREA, Area.draft), add("r1", "r7"), mov("r2", CUT_LENGTH), call("probe_read_user_str")],
      [jumpIf("r0", "s<", 0, unreadable), countNul()],
      [add("r0", "r7"), store(8, AREA, Area.position, "r0"), each.again],
      [ended, position, endWithArguments("r1")],
    ];
  });

/** Puts the length of the vector at r2 in place of an unreadable string, or 0 if that is not known either. */
export const countArguments = (size: 4 | 8): Instruction =>
  globalRoutine(`count of ${size}`, 1, () => {
    const [each, unknown, done] = [loop(1 << 16, 256), new Label(), new Label()];
    return [
      [mov("r6", "r2"), store(8, AREA, Area.text, 0), each.begin(unknown)],
      [nextPointer("r6", size, unknown), jumpIf("r0", "==", 0, done), store(8, AREA, Area.text, "r8"), each.again],
      [unknown, store(8, AREA, Area.text, 0), done],
    ];
  });
