/** Code that walks the current thread's user stack, and notes its frames in the area. */
import {
  add,
  and,
  call,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  lsh,
  mov,
  mul,
  rsh,
  store,
  sub,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import type { UnwindRegisters } from "../../../abi/unwind-registers.ts";
import { MAX_STACK_FRAMES } from "../../../common/limits.ts";
import { framePointerRule, RuleKind } from "../../../symbols/unwind/rule.ts";
import { lookUpIndex, pointTo } from "../code/frame.ts";
import type { KernelMemory } from "../code/values/kernel-memory.ts";
import { WORD } from "../maps/rows.ts";
import { answer, AREA, Area, areaRoutine, get, inArea, MAX_WORDS, put } from "./area.ts";
import { keepStack } from "./keep-code.ts";
import { beginSearches, MappingCode } from "./mapping-code.ts";
import { fileEntry, FileId, FileState, FrameKind, KIND_SHIFT, Mark, packedRule, type StackMaps } from "./maps.ts";
import { findRule } from "./rule-code.ts";
import { ofRule, registerAt, StepCode } from "./step-code.ts";

/** Which frames are kept: all, the first, or the first outside the C library and failing that the first. */
export const Wanted = { ALL: 0, FIRST: 1, OUTSIDE_LIBRARY: 2 } as const;

const Outcome = { GO_ON: 1, WHOLE: 2, CUT: 3, NO_TABLE: 4 } as const;

/** Two loops, one within the other, are quicker to verify than one long one. */
const ROUNDS = Math.ceil(Math.sqrt(MAX_STACK_FRAMES + 1));
/** The kernel follows no more returns than this in one thread. */
const MAX_PROBED_RETURNS = 64;

/** What a frame's routine has found out: its word, whether it is the C library's, and the state of its file. */
const [FRAME_WORD, IN_LIBRARY, STATE] = ["r6", "r7", "r8"] as const;

const kindWord = (register: Register, kind: number, value = 0): Listing =>
  loadConstant(register, (BigInt(kind) << BigInt(KIND_SHIFT)) + BigInt(value));

/** Adds the word in r2 to the area's frames. */
const append = (): Listing =>
  inArea("append", 1, () => {
    const full = new Label();
    return [
      [get("r1", "count"), jumpIf("r1", ">=", MAX_WORDS, full), pointTo("r0", "r1", 1), put("count", "r0")],
      [mul("r1", WORD), add("r1", AREA), store(8, "r1", Area.frames, "r2"), full, answer(0)],
    ];
  });

export const appendMark = (mark: number): Listing => [kindWord("r2", FrameKind.MARK, mark), append()];

/** Runs `round` for as long as it answers that the walk goes on, and leaves its last answer in r0. */
function repeat(round: Listing): Listing {
  const [next, done] = [new Label(), new Label()];
  return [
    [mov("r6", 0), next, round, jumpIf("r0", "!=", Outcome.GO_ON, done)],
    [add("r6", 1), jumpIf("r6", "<", ROUNDS, next), done],
  ];
}

export class WalkCode {
  private readonly mappings: MappingCode;
  private readonly steps: StepCode;

  constructor(
    private readonly memory: KernelMemory,
    private readonly maps: StackMaps,
    private readonly layout: UnwindRegisters,
  ) {
    this.mappings = new MappingCode(memory, maps);
    this.steps = new StepCode(layout);
  }

  /**
   * Takes the area, which frames are `Wanted`, how many to pass over first, the pid, and whether the thread stands at a
   * return address. Answers with the stack's id.
   */
  routine(): Listing {
    return areaRoutine("walk", 4, () => {
      const { count, pc, narrowMode } = this.layout;
      const [inCode, cut, marked, keep] = [new Label(), new Label(), new Label(), new Label()];
      // Linux 6.1 allows calls eight deep, and behind a dispatcher reading a word of the stack takes them all.
      const rounds = repeat(inArea("frames", 0, () => [repeat(this.visitFrame()), exit()]));
      return [
        [put("wanted", "r2"), put("skip", "r3"), put("pid", "r4"), mov("r6", "r5"), put("count", 0)],
        [put("windowEnd", 0), beginSearches()],
        // A thread of the kernel's has no memory of its own, or no place in it.
        [this.memory.fromTask("task_struct.mm"), jumpIf("r0", "==", 0, keep)],
        [call("get_current_task_btf"), mov("r1", "r0"), call("task_pt_regs"), mov("r3", "r0")],
        [pointTo("r1", AREA, Area.registers), mov("r2", count * WORD), call("probe_read_kernel")],
        [load(8, "r0", AREA, registerAt(pc)), jumpIf("r0", "==", 0, keep)],
        [load(8, "r0", AREA, registerAt(narrowMode.place)), and("r0", narrowMode.mask)],
        [jumpIf("r0", "==", narrowMode.value, cut), this.steps.atInnermost()],
        [jumpIf("r6", "==", 0, inCode), put("isExact", 0), inCode, rounds, jumpIf("r0", "==", Outcome.WHOLE, keep)],
        [mov("r6", "r0"), get("r0", "wanted"), jumpIf("r0", "==", Wanted.ALL, marked), put("count", 0), marked],
        [jumpIf("r6", "!=", Outcome.NO_TABLE, cut), appendMark(Mark.NO_TABLE_YET), cut, appendMark(Mark.TRUNCATED)],
        [keep, keepStack(this.maps), exit()],
      ];
    });
  }

  /** Notes one frame, and moves to its caller's. Answers with an `Outcome`. */
  private visitFrame(): Listing {
    return inArea("visit frame", 0, () => {
      const [isExact, unmapped, noted, signal] = [new Label(), new Label(), new Label(), new Label()];
      const [moved, whole, cut, noTable] = [new Label(), new Label(), new Label(), new Label()];
      return [
        [
          get("r0", "count"),
          jumpIf("r0", ">=", MAX_STACK_FRAMES, cut),
          load(8, "r1", AREA, registerAt(this.layout.pc)),
        ],
        [get("r0", "isExact"), jumpIf("r0", "!=", 0, isExact), sub("r1", 1), isExact, put("address", "r1")],
        [this.mappings.find(), jumpIf("r0", "==", 0, unmapped), this.examine(cut)],
        [mov("r2", FRAME_WORD), mov("r3", IN_LIBRARY), inArea("note frame", 2, () => this.noteFrame())],
        [jumpIf("r0", "==", 0, noted), jump(whole), noted, jumpIf(STATE, "==", FileState.WANTED, noTable)],
        [ofRule("r0", "kind"), jumpIf("r0", "==", RuleKind.ROOT, whole), jumpIf("r0", "==", RuleKind.SIGNAL, signal)],
        [jumpIf("r0", "!=", RuleKind.STEP, cut), this.steps.step(), jump(moved)],
        [signal, this.steps.leaveSignalFrame(), jump(moved)],
        [unmapped, inArea("probed return", 0, () => this.findProbedReturn())],
        [moved, jumpIf("r0", "==", 0, cut), answer(Outcome.GO_ON)],
        [whole, answer(Outcome.WHOLE), cut, answer(Outcome.CUT), noTable, answer(Outcome.NO_TABLE)],
      ];
    });
  }

  /** For the mapping that was found: fills in the area's rule and the three registers. */
  private examine(cut: Label): Listing {
    const [isJit, inProgram, placed, done] = [new Label(), new Label(), new Label(), new Label()];
    const { state, levels, libraryStart } = fileEntry.offsets;
    const guess = new BigUint64Array(packedRule.encode(framePointerRule(this.layout)).buffer);
    return [
      [mov(IN_LIBRARY, 0), mov(STATE, FileState.JIT), get("r0", "file"), jumpIf("r0", "==", FileId.JIT, isJit)],
      [lookUpIndex(this.maps.files), jumpIf("r0", "==", 0, cut), load(4, STATE, "r0", state)],
      [jumpIf(STATE, "==", FileState.JIT, isJit), get("r2", "address"), get("r1", "shift"), add("r2", "r1")],
      [mov("r1", "r2"), rsh("r1", 32), jumpIf("r1", "!=", 0, cut)],
      [get(FRAME_WORD, "file"), lsh(FRAME_WORD, 32), add(FRAME_WORD, "r2"), store(8, AREA, Area.rule + WORD, 0)],
      [jumpIf(STATE, "!=", FileState.LOADED, done), load(4, "r1", "r0", libraryStart)],
      [jumpIf("r2", "<", "r1", inProgram), mov(IN_LIBRARY, 1), inProgram, load(4, "r3", "r0", levels)],
      [mov("r2", FRAME_WORD), findRule(this.maps)],
      // No call precedes the code to which a handler returns.
      [ofRule("r0", "kind"), jumpIf("r0", "!=", RuleKind.SIGNAL, placed), get("r0", "isExact")],
      [jumpIf("r0", "!=", 0, placed), add(FRAME_WORD, 1), placed, jump(done)],
      [isJit, kindWord(FRAME_WORD, FrameKind.JIT), get("r0", "address"), add(FRAME_WORD, "r0")],
      [[...guess].map((word, i) => [loadConstant("r1", word), store(8, AREA, Area.rule + i * WORD, "r1")]), done],
    ];
  }

  /** Takes a frame's word and whether it is the C library's. Answers whether no more frames are wanted. */
  private noteFrame(): Listing {
    const [reached, isOnly, keep, inFile, done] = [new Label(), new Label(), new Label(), new Label(), new Label()];
    return [
      [mov("r6", "r2"), mov("r7", 0), get("r0", "skip"), jumpIf("r0", "==", 0, reached)],
      [sub("r0", 1), put("skip", "r0"), jump(done), reached, get("r0", "wanted"), jumpIf("r0", "==", Wanted.ALL, keep)],
      [jumpIf("r0", "==", Wanted.FIRST, isOnly), jumpIf("r3", "==", 0, isOnly)],
      [get("r0", "count"), jumpIf("r0", "==", 0, keep), jump(done), isOnly, put("count", 0), mov("r7", 1)],
      [keep, mov("r0", "r6"), rsh("r0", KIND_SHIFT), jumpIf("r0", "==", FrameKind.FILE, inFile)],
      [kindWord("r2", FrameKind.PROCESS), get("r0", "pid"), add("r2", "r0"), append()],
      [inFile, mov("r2", "r6"), append(), done, answer("r7")],
    ];
  }

  /**
   * The kernel's return probe, anyone's, swaps a return address for that of a page of its own. It keeps the real one
   * with the stack pointer of the call's entry. Answers whether that was found.
   */
  private findProbedReturn(): Listing {
    const { memory, layout } = this;
    if (memory.find("uprobe_task.return_instances") === undefined) return answer(0);
    const [next, found, none] = [new Label(), new Label(), new Label()];
    return [
      [load(8, "r7", AREA, registerAt(layout.sp)), layout.link === undefined && sub("r7", WORD), mov("r8", 0)],
      [memory.fromTask("task_struct.utask", "uprobe_task.return_instances"), next, jumpIf("r0", "==", 0, none)],
      [mov("r6", "r0"), memory.read("r6", "return_instance.stack"), jumpIf("r0", "==", "r7", found)],
      [
        memory.read("r6", "return_instance.next"),
        add("r8", 1),
        jumpIf("r8", "<", MAX_PROBED_RETURNS, next),
        jump(none),
      ],
      [found, memory.read("r6", "return_instance.orig_ret_vaddr"), store(8, AREA, registerAt(layout.pc), "r0")],
      [answer(1), none, answer(0)],
    ];
  }
}
