/** How to get from a frame to its caller's. The unwinder here and the one in the kernel follow the same rules. */

export const RuleKind = { UNKNOWN: 0, STEP: 1, ROOT: 2, SIGNAL: 3 } as const;

export const RuleFlag = {
  /** The frame's address is read from where the register and the offset point, and `addend` is added. */
  INDIRECT: 1,
  /** The return address is still in the register whose place is `returnAt`. */
  RETURN_IN_REGISTER: 2,
  /** `fpAt`, or `baseAt`, counts from the frame pointer, as in a function that realigns its stack. */
  FP_FROM_FP: 4,
  BASE_FROM_FP: 8,
  /** The frame pointer points at the caller's, and the return address follows that. */
  FRAMED: 16,
  /** No table says so. The stack pointer that this gives may be wrong. */
  GUESSED: 32,
  /** The caller made no call, so its address is that of its next instruction and not one past a call. */
  INTERRUPTS: 64,
} as const;

/** In place of an offset: the register still has the caller's value, or that cannot be found. */
export const [KEPT, LOST] = [0x7fff, 0x7ffe];

export interface Rule {
  kind: number;
  flags: number;
  /** The frame's address (DWARF's CFA) is a register plus an offset. It is the caller's stack pointer. */
  cfaRegister: number;
  cfaOffset: number;
  addend: number;
  /** Where the return address and the caller's two preserved registers are, from the frame's address. */
  returnAt: number;
  fpAt: number;
  baseAt: number;
}

export const ruleOf = (kind: number): Rule => ({
  kind,
  flags: 0,
  cfaRegister: 0,
  cfaOffset: 0,
  addend: 0,
  returnAt: 0,
  fpAt: KEPT,
  baseAt: KEPT,
});

export const [UNKNOWN, ROOT, SIGNAL] = [ruleOf(RuleKind.UNKNOWN), ruleOf(RuleKind.ROOT), ruleOf(RuleKind.SIGNAL)];

/** Whether a saved register's offset fits a rule. */
export const isNear = (offset: number): boolean => Math.abs(offset) < LOST;

export const isSameRule = (a: Rule, b: Rule): boolean =>
  a.cfaOffset === b.cfaOffset &&
  a.kind === b.kind &&
  a.flags === b.flags &&
  a.cfaRegister === b.cfaRegister &&
  a.addend === b.addend &&
  a.returnAt === b.returnAt &&
  a.fpAt === b.fpAt &&
  a.baseAt === b.baseAt;

interface Places {
  sp: number;
  fp: number;
  link: number | undefined;
}

/** For code that has no table. */
export const framePointerRule = ({ fp }: Places): Rule => ({
  ...ruleOf(RuleKind.STEP),
  flags: RuleFlag.FRAMED | RuleFlag.GUESSED,
  cfaRegister: fp,
  cfaOffset: 16,
  returnAt: -8,
  fpAt: -16,
  baseAt: LOST,
});

/** At a function's first instruction, or once it has pushed so many bytes on x86-64. */
export function entryRule({ sp, link }: Places, pushed = 0): Rule {
  const rule = { ...ruleOf(RuleKind.STEP), cfaRegister: sp };
  if (link === undefined) return { ...rule, cfaOffset: 8 + pushed, returnAt: -8 };
  return { ...rule, flags: RuleFlag.RETURN_IN_REGISTER, returnAt: link };
}

/** Hears of each address from which a rule holds, in ascending order. */
export type RuleVisitor = (address: number, rule: Rule) => void;

/** A function, or another stretch of code, with its rules. They are worked out only when they are wanted. */
export interface CoveredCode {
  start: number;
  end: number;
  forEachRule(visit: RuleVisitor): void;
}

/** The code that one table covers. */
export interface CodeList {
  /** Ascending addresses. */
  starts: ArrayLike<number>;
  at(index: number): CoveredCode | undefined;
}
