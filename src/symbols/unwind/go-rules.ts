/** Rules for Go code, from the depth of the stack that its runtime's table gives for each instruction. */
import type { UnwindRegisters } from "../../abi/unwind-registers.ts";
import type { ElfFile } from "../elf.ts";
import { goFunctionsOf } from "../go/pclntab.ts";
import { entryRule, framePointerRule, isNear, LOST, ROOT, RuleFlag, UNKNOWN } from "./rule.ts";
import type { CodeList, CoveredCode, Rule } from "./rule.ts";

/** A goroutine or a thread begins in these, or leaves its goroutine for good. */
const BEGINS_STACK = /^runtime\.(goexit|mstart|rt0_go|mcall|morestack|clone|sigtramp)$/;
/** These move to the thread's own stack for a while, so that only the frame pointer leads back. */
const SWITCHES_STACK = /^runtime\.(systemstack|asmcgocall|nanotime1|walltime)$/;
/** A signal's handler makes it seem that the interrupted code called these. */
const INTERRUPTS = /^runtime\.(asyncPreempt|sigpanic0?)$/;

function ruleAtDepth(depth: number, registers: UnwindRegisters): Rule {
  const rule = entryRule(registers, depth);
  if (depth === 0) return rule;
  if (registers.link === undefined) return { ...rule, flags: RuleFlag.FRAMED, fpAt: -16, baseAt: LOST };
  // On arm64 the return address is at the bottom of the frame, and the frame pointer just below that.
  const saved = { cfaOffset: depth, returnAt: -depth, fpAt: -depth - 8, baseAt: LOST };
  return isNear(saved.fpAt) ? { ...rule, flags: RuleFlag.FRAMED, ...saved } : framePointerRule(registers);
}

export function goCode(elf: ElfFile, registers: UnwindRegisters): CodeList {
  const functions = goFunctionsOf(elf);
  if (!functions) return { starts: [], at: () => undefined };
  const at = (index: number): CoveredCode => {
    const [start = 0, end = start] = functions.starts.subarray(index, index + 2);
    return {
      start,
      end,
      forEachRule(visit) {
        const name = functions.nameAt(index);
        if (BEGINS_STACK.test(name)) return visit(start, ROOT);
        const [switches, interrupts] = [SWITCHES_STACK.test(name), INTERRUPTS.test(name)];
        functions.forEachDepth(index, (offset, depth) => {
          const isLeaving = switches && (depth > 0 || name === "runtime.systemstack");
          const rule = isLeaving ? framePointerRule(registers) : ruleAtDepth(depth, registers);
          if (interrupts) rule.flags |= RuleFlag.INTERRUPTS;
          visit(start + offset, (depth | 0) === depth && depth >= 0 ? rule : UNKNOWN);
        });
      },
    };
  };
  return { starts: functions.starts.subarray(0, functions.count), at };
}
