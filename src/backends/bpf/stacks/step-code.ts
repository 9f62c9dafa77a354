/** Code that finds a frame's rule, and follows it to the caller. It means the same as symbols/unwind/unwinder.ts. */
import {
  add,
  and,
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadMap,
  lsh,
  mov,
  mul,
  rsh,
  store,
  sub,
  xor,
  type Listing,
  type Register,
  type Width,
} from "../../../abi/bpf-instructions.ts";
import { u32 } from "../../../abi/layout.ts";
import { ADDRESS_BITS, type UnwindRegisters } from "../../../abi/unwind-registers.ts";
import { KEPT, LOST, RuleFlag, type Rule } from "../../../symbols/unwind/rule.ts";
import { readMemory } from "../code/fields.ts";
import { copy, FRAME, narrow, pointTo, Slot } from "../code/frame.ts";
import { WORD } from "../maps/rows.ts";
import { answer, AREA, Area, get, inArea, MAX_REGISTERS, put } from "./area.ts";
import { MAX_LEVELS, node, NODE_OFFSETS, NODE_ROWS, nodeKey, packedRule, type StackMaps } from "./maps.ts";

export const registerAt = (place: number): number => Area.registers + place * WORD;

export function ofRule(register: Register, member: keyof Rule): Listing {
  const { size } = packedRule.members[member];
  return [
    load(size as Width, register, AREA, Area.rule + packedRule.offsets[member]),
    size > 1 && narrow(register, { bits: (size * 8) as 16 | 32, signed: true }),
  ];
}

const ifFlag = (flags: number, target: Label): Listing => [ofRule("r1", "flags"), jumpIf("r1", "&", flags, target)];

/** A binary search that takes no branches: leaves in r1 the last row of the node in r0 that is not past the offset in r7. */
const searchNode = (): Listing => [
  mov("r1", 0),
  Array.from({ length: Math.log2(NODE_OFFSETS) }, (_, round) => {
    const shift = Math.log2((NODE_OFFSETS * u32.size) / 2) - round;
    return [
      [mov("r2", "r0"), add("r2", "r1"), load(4, "r2", "r2", 2 ** shift), mov("r3", "r7"), sub("r3", "r2")],
      [rsh("r3", 63), xor("r3", 1), lsh("r3", shift), add("r1", "r3")],
    ];
  }),
  rsh("r1", Math.log2(u32.size)),
];

/** Fills in the area's `rule`, for the offset in r2 of its `file`, whose table has r3 levels. Answers 0 if there is none. */
export const findRule = ({ nodes }: StackMaps): Listing =>
  inArea("find rule", 2, () => {
    const none = new Label();
    const inKey = (member: keyof typeof nodeKey.offsets): number => Slot.transfer + nodeKey.offsets[member];
    const levels = Array.from({ length: MAX_LEVELS }, (_, i) => {
      const [level, below] = [MAX_LEVELS - 1 - i, new Label()];
      return [
        [jumpIf("r6", "<=", level, level > 0 ? below : none), store(4, FRAME, inKey("index"), "r8")],
        [store(2, FRAME, inKey("level"), level), loadMap("r1", nodes), pointTo("r2", FRAME, Slot.transfer)],
        [call("map_lookup_elem"), jumpIf("r0", "==", 0, none), searchNode(), mul("r8", NODE_ROWS), add("r8", "r1")],
        below,
      ];
    });
    return [
      [mov("r7", "r2"), mov("r6", "r3"), mov("r8", 0), get("r0", "file"), store(2, FRAME, inKey("file"), "r0"), levels],
      [jumpIf("r1", ">=", NODE_ROWS, none), mul("r1", packedRule.size), add("r0", "r1")],
      [copy([AREA, Area.rule], ["r0", node.offsets.rules], packedRule.size), answer(1), none, answer(0)],
    ];
  });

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
        [ofRule("r3", "returnAt"), ifFlag(RuleFlag.RETURN_IN_REGISTER, inRegister)],
        [add("r3", "r6"), readMemory("user", 8, lost), jump(returned)],
        [inRegister, get("r0", "hasAll"), jumpIf("r0", "==", 0, lost), this.registerIn("r3", lost), returned],
        [lsh("r0", 64 - ADDRESS_BITS), rsh("r0", 64 - ADDRESS_BITS), store(8, AREA, registerAt(pc), "r0")],
        [this.restore("base", RuleFlag.BASE_FROM_FP), this.restore("fp", RuleFlag.FP_FROM_FP)],
        [store(8, AREA, registerAt(sp), "r6"), put("hasAll", 0)],
        [keepFlag("isExact", RuleFlag.INTERRUPTS), keepFlag("wasGuessed", RuleFlag.GUESSED), answer(1), lost, answer(0)],
      ];
    });
  }

  /** Leaves in r0 the register whose place is in `place`. */
  private registerIn(place: Register, lost: Label): Listing {
    return [jumpIf(place, ">=", MAX_REGISTERS, lost), mul(place, WORD), add(place, AREA), load(8, "r0", place, Area.registers)];
  }

  /** Most frames save these two registers and few need them, so they are read from the stack only now. */
  private fetch(name: "fp" | "base"): Listing {
    return inArea(`fetch ${name}`, 0, () => {
      const [done, at] = [new Label(), registerAt(this.layout[name])];
      return [
        [get("r3", `${name}At`), jumpIf("r3", "==", 0, done), put(`${name}At`, 0)],
        [pointTo("r1", AREA, at), mov("r2", WORD), call("probe_read_user"), done, answer(0)],
      ];
    });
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
      [indirect, mov("r3", "r0"), readMemory("user", 8, lost), ofRule("r1", "addend"), add("r0", "r1"), jump(found)],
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
