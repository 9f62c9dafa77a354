import { unwindRegistersOf } from "../../abi/unwind-registers.ts";
import { lastAtOrBelow } from "../addresses/function-table.ts";
import { LoadedSegments } from "../addresses/segments.ts";
import type { ElfFile } from "../elf.ts";
import { ifReadable } from "../input-file.ts";
import { bareCode } from "./bare-code.ts";
import { ehFrameCode } from "./eh-frame-rules.ts";
import { goCode } from "./go-rules.ts";
import { forEachInferredRule } from "./link-register.ts";
import { entryRule, framePointerRule, isSameRule, SIGNAL, UNKNOWN } from "./rule.ts";
import type { CodeList, Rule, RuleVisitor } from "./rule.ts";

/** glibc's entry for clone ends before the system call, and that for sigreturn at it. What follows is no longer than this. */
const MAX_TAIL_BYTES = 32;

/** The last function that starts at or before an address, in whichever list, and where the one after it starts. */
interface Stretch {
  list: CodeList | undefined;
  index: number;
  start: number;
  next: number;
}

/** Ascending addresses, and the rule from each on. */
interface Rows {
  addresses: number[];
  rules: Rule[];
}

/**
 * The rules for one file's code, by offset in the file. A function's are worked out when they are first needed. Where
 * the file's tables are damaged, the rule is UNKNOWN.
 */
export class UnwindTable {
  private readonly segments: LoadedSegments;
  private readonly lists: CodeList[] = [];
  private readonly uncovered: Rule = UNKNOWN;
  private readonly atEntry: Rule = UNKNOWN;
  /** Improves on `uncovered`, on a machine with a link register. */
  private readonly infer: ((start: number, end: number, visit: RuleVisitor) => void) | undefined;
  private readonly rowsByStart = new Map<number, Rows>();
  private readonly rulesByOffset = new Map<number, Rule>();

  constructor(elf: ElfFile) {
    const registers = elf.bits === 64 ? unwindRegistersOf(elf.header.machine) : undefined;
    const described = registers && ifReadable(() => [ehFrameCode(elf, registers), goCode(elf, registers)]);
    this.segments = new LoadedSegments(elf);
    if (!described) return;
    [this.lists, this.uncovered, this.atEntry] = [described, framePointerRule(registers), entryRule(registers)];
    const isBare = (address: number): boolean => address >= this.endOf(this.stretchAt(address));
    const bare = (ifReadable(() => bareCode(elf, registers)) ?? []).filter(({ start }) => isBare(start + 1));
    bare.sort((a, b) => a.start - b.start);
    this.lists.push({ starts: bare.map(({ start }) => start), at: (index) => bare[index] });
    if (registers.link === undefined) return;
    this.infer = (start, end, visit) =>
      ifReadable(() => forEachInferredRule(elf, registers, { start, end }, (address) => !isBare(address), visit));
  }

  ruleAt(offset: number): Rule {
    let rule = this.rulesByOffset.get(offset);
    if (rule) return rule;
    const address = this.segments.addressOf(offset);
    const stretch = this.stretchAt(address);
    const rows = this.rowsByStart.get(stretch.start) ?? this.rowsOf(stretch);
    this.rowsByStart.set(stretch.start, rows);
    this.rulesByOffset.set(offset, (rule = rows.rules[lastAtOrBelow(rows.addresses, address)] ?? UNKNOWN));
    return rule;
  }

  /** Visits every offset at which the rule changes, in ascending order from 0 on. */
  forEachRow(visit: (offset: number, rule: Rule) => void): void {
    let [lastOffset, lastRule] = [0, this.uncovered];
    visit(lastOffset, lastRule);
    for (const stretch of this.stretches()) {
      const { addresses, rules } = this.rowsOf(stretch);
      const shift = this.segments.offsetOf(stretch.start) - stretch.start;
      rules.forEach((rule, row) => {
        const offset = (addresses[row] ?? 0) + shift;
        if (offset > lastOffset && !isSameRule(lastRule, rule)) visit((lastOffset = offset), (lastRule = rule));
      });
    }
  }

  /** The function around an offset, whether it has a symbol or not. */
  functionAt(offset: number): { start: number; size: number } | undefined {
    const address = this.segments.addressOf(offset);
    const stretch = this.stretchAt(address);
    const end = this.endOf(stretch);
    return address < end ? { start: offset - (address - stretch.start), size: end - stretch.start } : undefined;
  }

  /** The offsets at which functions start. */
  functionStarts(): number[] {
    return Array.from(this.stretches(), ({ start }) => this.segments.offsetOf(start));
  }

  /** Those that the file loads. */
  private *stretches(): Generator<Stretch> {
    for (let stretch = this.stretchAt(-Infinity); stretch.next < Infinity;) {
      stretch = this.stretchAt(stretch.next);
      if (this.segments.offsetOf(stretch.start) >= 0) yield stretch;
    }
  }

  private stretchAt(address: number): Stretch {
    const stretch: Stretch = { list: undefined, index: -1, start: -Infinity, next: Infinity };
    for (const list of this.lists) {
      const index = lastAtOrBelow(list.starts, address);
      const start = index < 0 ? -Infinity : (list.starts[index] ?? 0);
      if (start > stretch.start) [stretch.list, stretch.index, stretch.start] = [list, index, start];
      if (index + 1 < list.starts.length) stretch.next = Math.min(stretch.next, list.starts[index + 1] ?? 0);
    }
    return stretch;
  }

  private endOf({ list, index, next }: Stretch): number {
    return Math.min(ifReadable(() => list?.at(index)?.end) ?? -Infinity, next);
  }

  /** From a function's start up to the next one's. */
  private rowsOf({ list, index, start, next }: Stretch): Rows {
    const [addresses, rules]: [number[], Rule[]] = [[start], [UNKNOWN]];
    const add = (address: number, rule: Rule): void => {
      const last = addresses.length - 1;
      if (address === addresses[last]) rules[last] = rule;
      else if (address < next && address > (addresses[last] ?? 0)) rules[addresses.push(address) - 1] = rule;
    };
    const end = ifReadable(() => {
      const code = list?.at(index);
      code?.forEachRule((address, rule) => address < code.end && add(address, rule));
      return code?.end ?? start;
    });
    if (end === undefined) return { addresses: [start], rules: [UNKNOWN] };
    const last = rules.at(-1) ?? UNKNOWN;
    const hasTail = next - end <= MAX_TAIL_BYTES && (last === SIGNAL || isSameRule(last, this.atEntry));
    if (hasTail) return { addresses, rules };
    add(end, this.uncovered);
    this.infer?.(end, next, add);
    return { addresses, rules };
  }
}
