/** Code that follows a frame's rule to its caller. It means the same as symbols/unwind/unwinder.ts. */
import {
  add,
  and,
  call,
  jump,
  jumpIf,
  Label,
  load,
  lsh,
  mov,
  mul,
  rsh,
  store,
  sub,
  type Listing,
  type Register,
  type Width,
} from "../../../abi/bpf-instructions.ts";
import { ADDRESS_BITS, type UnwindRegisters } from "../../../abi/unwind-registers.ts";
import { KEPT, LOST, RuleFlag, type Rule } from "../../../symbols/unwind/rule.ts";
import { copy, narrow, pointTo } from "../code/frame.ts";
import { WORD } from "../maps/rows.ts";
import { answer, AREA, Area, get, inArea, MAX_REGISTERS, put, WINDOW_BYTES } from "./area.ts";
import { packedRule } from "./maps.ts";

const SMALLEST_PAGE = 4096;

export const registerAt = (place: number): number => Area.registers + place * WORD;

export function ofRule(register: Register, member: keyof Rule): Listing {
  const { size } = packedRule.members[member];
  return [
    load(size as Width, register, AREA, Area.rule + packedRule.offsets[member]),
    size > 1 && narrow(register, { bits: (size * 8) as 16 | 32, signed: true }),
  ];
}

const ifFlag = (flags: number, target: Label): Listing => [ofRule("r1", "flags"), jumpIf("r1", "&", flags, target)];

/** Reads the stack at the address in r2 into the area's `word`, by way of the window. Answers 0 if it cannot be read. */
const readStack = (): Listing =>
  inArea("read stack", 1, () => {
    const [fill, whole, isInside, unreadable] = [new Label(), new Label(), new Label(), new Label()];
    return [
      [
        get("r1", "windowEnd"),
        sub("r1", WORD),
        jumpIf("r2", "s>", "r1", fill),
        mov("r6", "r2"),
        get("r1", "windowStart"),
      ],
      [sub("r6", "r1"), jumpIf("r6", "<=", WINDOW_BYTES - WORD, isInside), fill],
      // The next page may not be there, and then nothing would be read.
      [
        mov("r3", "r2"),
        put("windowStart", "r3"),
        put("windowEnd", 0),
        and("r2", SMALLEST_PAGE - 1),
        mov("r7", SMALLEST_PAGE),
      ],
      [
        sub("r7", "r2"),
        jumpIf("r7", "<", WORD, unreadable),
        jumpIf("r7", "<=", WINDOW_BYTES, whole),
        mov("r7", WINDOW_BYTES),
      ],
      [
        whole,
        pointTo("r1", AREA, Area.window),
        mov("r2", "r7"),
        call("probe_read_user"),
        jumpIf("r0", "!=", 0, unreadable),
      ],
      [get("r1", "windowStart"), add("r1", "r7"), put("windowEnd", "r1"), mov("r6", 0), isInside, add("r6", AREA)],
      [load(8, "r0", "r6", Area.window), put("word", "r0"), answer(1), unreadable, answer(0)],
    ];
  });

/** Leaves in r0 the word at the address in r2. */
const stackWord = (unreadable: Label): Listing => [readStack(), jumpIf("r0", "==", 0, unreadable), get("r0", "word")];

export class StepCode {
  constructor(private readonly layout: UnwindRegisters) {}

  /** Answers 0 if the registers that the kernel saved cannot be read. */
  leaveSignalFrame(): Listing {
    const { sp, signalOffset, inSignalFrame } = this.layout;
    return inArea("leave signal", 0, () => {
      const unreadable = new Label();
      return [
        [pointTo("r1", AREA, Area.buffer), mov("r2", inSignalFrame.length * WORD), load(8, "r3", AREA, registerAt(sp))],
        [add("r3", signalOffset), call("probe_read_user"), jumpIf("r0", "!=", 0, unreadable)],
        inSignalFrame.map((place, i) => copy([AREA, registerAt(place)], [AREA, Area.buffer + i * WORD], WORD)),
        [this.atInnermost(), answer(1), unreadable, answer(0)],
      ];
    });
  }

  /** For when all the registers have just been read. */
  atInnermost(): Listing {
    return [put("hasAll", 1), put("isExact", 1), put("wasGuessed", 0), put("fpAt", 0), put("baseAt", 0)];
  }

  /** Follows the area's `rule`. Answers 0 if that cannot be done. */
  step(): Listing {
    const { pc, sp } = this.layout;
    return inArea("step", 0, () => {
      const [lost, inRegister, returned] = [new Label(), new Label(), new Label()];
      const keepFlag = (word: "isExact" | "wasGuessed", flag: number): Listing => [
        [ofRule("r1", "flags"), and("r1", flag)],
        put(word, "r1"),
      ];
      return [
        [inArea("find frame", 0, () => this.findFrame()), jumpIf("r0", "==", 0, lost), get("r6", "link")],
        [ofRule("r2", "returnAt"), ifFlag(RuleFlag.RETURN_IN_REGISTER, inRegister)],
        [add("r2", "r6"), stackWord(lost), jump(returned)],
        [inRegister, get("r0", "hasAll"), jumpIf("r0", "==", 0, lost), this.registerIn("r2", lost), returned],
        [lsh("r0", 64 - ADDRESS_BITS), rsh("r0", 64 - ADDRESS_BITS), store(8, AREA, registerAt(pc), "r0")],
        [this.restore("base", RuleFlag.BASE_FROM_FP), this.restore("fp", RuleFlag.FP_FROM_FP)],
        [store(8, AREA, registerAt(sp), "r6"), put("hasAll", 0)],
        [
          keepFlag("isExact", RuleFlag.INTERRUPTS),
          keepFlag("wasGuessed", RuleFlag.GUESSED),
          answer(1),
          lost,
          answer(0),
        ],
      ];
    });
  }

  /** Leaves in r0 the register whose place is in `place`. */
  private registerIn(place: Register, lost: Label): Listing {
    return [
      jumpIf(place, ">=", MAX_REGISTERS, lost),
      mul(place, WORD),
      add(place, AREA),
      load(8, "r0", place, Area.registers),
    ];
  }

  /** Most frames save these two registers and few need them, so they are read from the stack only now. */
  private fetch(name: "fp" | "base"): Listing {
    const [done, at] = [new Label(), registerAt(this.layout[name])];
    return [
      [get("r2", `${name}At`), jumpIf("r2", "==", 0, done), put(`${name}At`, 0), store(8, AREA, at, 0)],
      [stackWord(done), store(8, AREA, at, "r0"), done],
    ];
  }

  /** Leaves the frame's address in `link`. Answers 0 if it cannot be found. */
  private findFrame(): Listing {
    const { sp, fp, base } = this.layout;
    const [byRule, needsFp, hasFp, isKnown] = [new Label(), new Label(), new Label(), new Label()];
    const [byFp, indirect, found, lost] = [new Label(), new Label(), new Label(), new Label()];
    const notBase = new Label();
    return [
      [get("r0", "wasGuessed"), jumpIf("r0", "==", 0, byRule), ifFlag(RuleFlag.FRAMED, byFp), byRule],
      [ofRule("r7", "cfaRegister"), jumpIf("r7", "==", fp, needsFp)],
      [ifFlag(RuleFlag.FP_FROM_FP | RuleFlag.BASE_FROM_FP, needsFp), jump(hasFp), needsFp, this.fetch("fp"), hasFp],
      [jumpIf("r7", "==", sp, isKnown), jumpIf("r7", "==", fp, isKnown), jumpIf("r7", "!=", base, notBase)],
      [this.fetch("base"), jump(isKnown), notBase, get("r0", "hasAll"), jumpIf("r0", "==", 0, lost), isKnown],
      [this.registerIn("r7", lost), ofRule("r1", "cfaOffset"), add("r0", "r1")],
      [ifFlag(RuleFlag.INDIRECT, indirect), jump(found)],
      [indirect, mov("r2", "r0"), stackWord(lost), ofRule("r1", "addend"), add("r0", "r1"), jump(found)],
      [byFp, this.fetch("fp"), load(8, "r0", AREA, registerAt(fp)), ofRule("r1", "fpAt"), sub("r0", "r1")],
      [found, put("link", "r0"), answer(1), lost, answer(0)],
    ];
  }

  /** Notes where the caller's register is, given the frame's address in r6. */
  private restore(name: "fp" | "base", fromFp: number): Listing {
    const [isLost, isFromFp, found, done] = [new Label(), new Label(), new Label(), new Label()];
    return [
      [ofRule("r0", `${name}At`), jumpIf("r0", "==", KEPT, done), jumpIf("r0", "==", LOST, isLost)],
      [ifFlag(fromFp, isFromFp), add("r0", "r6"), jump(found)],
      [isFromFp, load(8, "r1", AREA, registerAt(this.layout.fp)), add("r0", "r1"), jump(found)],
      [isLost, mov("r0", 0), store(8, AREA, registerAt(this.layout[name]), "r0"), found, put(`${name}At`, "r0"), done],
    ];
  }
}
