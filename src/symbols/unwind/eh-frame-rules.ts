/** Turns the rows of `.eh_frame` into rules. Of DWARF's expressions, it knows those that compilers and linkers write. */
import type { UnwindRegisters } from "../../abi/unwind-registers.ts";
import { Cursor } from "../dwarf/cursor.ts";
import { EhFrame, type FrameEntry, type FrameRow, type Saved } from "../dwarf/eh-frame.ts";
import type { ElfFile } from "../elf.ts";
import { entryRule, isNear, KEPT, LOST, ROOT, RuleFlag, RuleKind, ruleOf, SIGNAL, UNKNOWN } from "./rule.ts";
import type { CodeList, Rule, RuleVisitor } from "./rule.ts";

const Operation = { DEREF: 0x06, PLUS_UCONST: 0x23, BREG0: 0x70 } as const;

/** The GNU linkers' expression for a PLT: each stub has pushed a word from the byte that the missing literal gives. */
const PLT_EXPRESSION = /^770880003f1a3(.)2a332422$/;
const PLT_STUB_BYTES = 16;

/** A register plus an offset; with an `addend`, what is read from there plus that. */
interface Location {
  register: number;
  offset: number;
  addend?: number;
}

class RuleMaker {
  readonly table: EhFrame;
  private readonly preserved: number[];

  constructor(
    private readonly elf: ElfFile,
    private readonly registers: UnwindRegisters,
  ) {
    this.table = new EhFrame(elf);
    this.preserved = [registers.fp, registers.base].map((place) => registers.byDwarf.indexOf(place));
  }

  forEachRule(entry: FrameEntry, visit: RuleVisitor): void {
    if (entry.common.isSignalFrame) return visit(entry.start, SIGNAL);
    let last = entry.start;
    const isUnderstood = this.table.run(entry, [entry.common.returnRegister, ...this.preserved], (address, row) => {
      const pushedFrom = row.expression && PLT_EXPRESSION.exec(row.expression.toString("hex"))?.[1];
      if (pushedFrom) this.forEachStub(address, entry.end, parseInt(pushedFrom, 16), visit);
      else visit(address, this.ruleOf(row));
      last = address;
    });
    if (!isUnderstood) visit(last, UNKNOWN);
  }

  private forEachStub(start: number, end: number, pushedFrom: number, visit: RuleVisitor): void {
    const [before, after] = [entryRule(this.registers), entryRule(this.registers, 8)];
    this.elf.spend(Math.max(0, end - start) * PLT_STUB_BYTES);
    for (let stub = start; stub < end; stub += PLT_STUB_BYTES) {
      visit(stub, before);
      visit(stub + pushedFrom, after);
    }
  }

  private locationIn(expression: Buffer): Location | undefined {
    const cursor = new Cursor(this.elf, "call frame table", expression);
    const takes = (operation: number): boolean => expression[cursor.at] === operation && ++cursor.at > 0;
    const register = cursor.byte() - Operation.BREG0;
    if (this.registers.byDwarf[register] === undefined) return undefined;
    const offset = cursor.leb128(true);
    const addend = takes(Operation.DEREF) ? (takes(Operation.PLUS_UCONST) ? cursor.leb128() : 0) : undefined;
    return cursor.at === expression.length ? { register, offset, addend } : undefined;
  }

  /** Where a preserved register is. It sets `fromFp` in the rule if the offset counts from the frame pointer. */
  private placeOf(saved: Saved | undefined, rule: Rule, fromFp: number): number {
    if (saved?.in === "place") return KEPT;
    if (saved?.in === "frame") return isNear(saved.offset) ? saved.offset : LOST;
    const at = saved?.in === "expression" ? this.locationIn(saved.expression) : undefined;
    if (!at || at.register !== this.preserved[0] || at.addend !== undefined || !isNear(at.offset)) return LOST;
    rule.flags |= fromFp;
    return at.offset;
  }

  private ruleOf(row: FrameRow): Rule {
    const { byDwarf, link, fp } = this.registers;
    const [returned, savedFp, savedBase] = row.saved;
    if (returned?.in === "nowhere") return ROOT;
    const frame: Location | undefined = row.expression ? this.locationIn(row.expression) : row;
    const cfaRegister = frame && byDwarf[frame.register];
    if (!frame || cfaRegister === undefined || (frame.offset | 0) !== frame.offset) return UNKNOWN;
    const rule = ruleOf(RuleKind.STEP);
    rule.cfaRegister = cfaRegister;
    rule.cfaOffset = frame.offset;
    rule.addend = frame.addend ?? 0;
    if (frame.addend !== undefined) rule.flags |= RuleFlag.INDIRECT;
    rule.fpAt = this.placeOf(savedFp, rule, RuleFlag.FP_FROM_FP);
    rule.baseAt = this.placeOf(savedBase, rule, RuleFlag.BASE_FROM_FP);
    const holder =
      returned?.in === "register" ? byDwarf[returned.register] : returned?.in === "place" ? link : undefined;
    if (holder !== undefined) rule.flags |= RuleFlag.RETURN_IN_REGISTER;
    rule.returnAt = holder ?? (returned?.in === "frame" ? returned.offset : LOST);
    if (!isNear(rule.returnAt) || !isNear(rule.addend)) return UNKNOWN;
    // On arm64 the table finds a frame by the stack pointer even where the function keeps a frame pointer.
    const pointsAtPair = link !== undefined || (cfaRegister === fp && rule.cfaOffset === -rule.fpAt);
    if (rule.flags === 0 && pointsAtPair && rule.returnAt === rule.fpAt + 8) rule.flags = RuleFlag.FRAMED;
    return rule;
  }
}

export function ehFrameCode(elf: ElfFile, registers: UnwindRegisters): CodeList {
  const maker = new RuleMaker(elf, registers);
  return {
    starts: maker.table.starts,
    at(index) {
      const entry = maker.table.entry(index);
      return { start: entry.start, end: entry.end, forEachRule: (visit) => maker.forEachRule(entry, visit) };
    },
  };
}
