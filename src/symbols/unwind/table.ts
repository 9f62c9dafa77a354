import { unwindRegistersOf } from "../../abi/unwind-registers.ts";
import { lastAtOrBelow } from "../addresses/function-table.ts";
import { LoadedSegments } from "../addresses/segments.ts";
import type { ElfFile } from "../elf.ts";
import { ifReadable } from "../input-file.ts";
import { bareCode } from "./bare-code.ts";
import { ehFrameCode } from "./eh-frame-rules.ts";
import { goCode } from "./go-rules.ts";
import { entryRule, framePointerRule, isSameRule, SIGNAL, UNKNOWN, type CoveredCode, type Rule } from "./rule.ts";

/** glibc's entry for clone ends before the system call, and that for sigreturn at it. What follows is no longer than this. */
const MAX_TAIL_BYTES = 32;

/** Ascending offsets in the file, and the rule from each on. */
interface Rows {
  offsets: number[];
  rules: Rule[];
}

/** The rules for one file's code, by offset in the file. Where its tables are damaged, the rule is UNKNOWN. */
export class UnwindTable {
  /** In order, with the offsets at which they start. */
  private readonly code: CoveredCode[] = [];
  private readonly starts: number[];
  private readonly uncovered: Rule = UNKNOWN;
  private readonly atEntry: Rule = UNKNOWN;
  private readonly known = new Map<number, Rows>();

  constructor(elf: ElfFile) {
    const registers = elf.bits === 64 ? unwindRegistersOf(elf.header.machine) : undefined;
    const segments = new LoadedSegments(elf);
    const described = registers && ifReadable(() => [...ehFrameCode(elf, registers), ...goCode(elf, registers)]);
    if (described) {
      [this.uncovered, this.atEntry] = [framePointerRule(registers), entryRule(registers)];
      const bare = (ifReadable(() => bareCode(elf, registers)) ?? []).filter(
        ({ start }) => !described.some((code) => code.start <= start + 1 && start + 1 < code.end),
      );
      this.code = [...described, ...bare]
        .filter(({ start, end }) => start < end && segments.offsetOf(start) >= 0)
        .sort((a, b) => segments.offsetOf(a.start) - segments.offsetOf(b.start));
    }
    this.starts = this.code.map(({ start }) => segments.offsetOf(start));
  }

  ruleAt(offset: number): Rule {
    const index = lastAtOrBelow(this.starts, offset);
    if (index < 0) return this.uncovered;
    let rows = this.known.get(index);
    if (!rows) this.known.set(index, (rows = this.rowsFrom(index)));
    return rows.rules[lastAtOrBelow(rows.offsets, offset)] ?? UNKNOWN;
  }

  /** Visits every offset at which the rule changes, from 0 on. */
  forEachRow(visit: (offset: number, rule: Rule) => void): void {
    let last: Rule | undefined;
    const change = (offset: number, rule: Rule): void => {
      if (!last || !isSameRule(last, rule)) visit(offset, (last = rule));
    };
    if (this.starts[0] !== 0) change(0, this.uncovered);
    for (let index = 0; index < this.code.length; index++) {
      const { offsets, rules } = this.rowsFrom(index);
      rules.forEach((rule, row) => change(offsets[row] ?? 0, rule));
    }
  }

  /** Where each function lies in the file, whether it has a symbol or not. */
  functions(): { start: number; size: number }[] {
    return this.code.map(({ start, end }, index) => ({ start: this.starts[index] ?? 0, size: end - start }));
  }

  /** The rows from one function's start up to the next one's. */
  private rowsFrom(index: number): Rows {
    const code = this.code[index] as CoveredCode;
    const [first, next] = [this.starts[index] ?? 0, this.starts[index + 1] ?? Infinity];
    const end = Math.min(first + code.end - code.start, next);
    const [offsets, rules]: [number[], Rule[]] = [[], []];
    const add = (offset: number, rule: Rule): void => {
      if (offset === offsets.at(-1)) rules[rules.length - 1] = rule;
      else if (offset < next && offset > (offsets.at(-1) ?? -1)) rules[offsets.push(offset) - 1] = rule;
    };
    add(first, UNKNOWN);
    const isWhole = ifReadable(() => {
      code.forEachRule((address, rule) => address < code.end && add(first + address - code.start, rule));
      return true;
    });
    if (!isWhole) return first < next ? { offsets: [first], rules: [UNKNOWN] } : { offsets: [], rules: [] };
    if (next - end > MAX_TAIL_BYTES || !this.goesOn(rules.at(-1) ?? UNKNOWN)) add(end, this.uncovered);
    return { offsets, rules };
  }

  /** Whether a function's last rule also holds for a short tail that no table covers. */
  private goesOn(last: Rule): boolean {
    return last === SIGNAL || isSameRule(last, this.atEntry);
  }
}
