/**
 * The registers that unwinding needs. Each goes by its place among the words of the kernel's `struct pt_regs`, which is
 * also the order in which ptrace gives them.
 */
import { Machine } from "./elf.ts";
import { registerLayouts, type RegisterLayout } from "./trace-registers.ts";

export interface UnwindRegisters {
  /** How many words reach to the last of them. */
  count: number;
  pc: number;
  sp: number;
  fp: number;
  /** One more that callees preserve, and by which a frame may be found: glibc's lazy binding does so. */
  base: number;
  /** Where a call leaves the return address, if not on the stack. */
  link: number | undefined;
  /** The bits of the status word that are not as they are in a 64-bit program. */
  narrowMode: { place: number; mask: number; value: number };
  /** The places, in the order of DWARF's numbers. */
  byDwarf: readonly number[];
  /** By the number of its bit in `sample_regs_user`, each register's place; -1 for one that is not sampled. */
  byPerfBit: readonly number[];
  /** The places, in the order in which a signal's frame has them, `signalOffset` bytes above the stack pointer. */
  inSignalFrame: readonly number[];
  signalOffset: number;
  /** The code to which a signal's handler returns. */
  sigreturn: Buffer;
}

function placesIn({ offsets }: RegisterLayout): (names: string) => number[] {
  return (names) => names.split(" ").map((name) => (offsets[name] ?? -8) / 8);
}

function x64(layout: RegisterLayout): UnwindRegisters {
  const places = placesIn(layout);
  const [pc = 0, sp = 0, fp = 0, base = 0, cs = 0] = places("rip rsp rbp rbx cs");
  const numbered = "r8 r9 r10 r11 r12 r13 r14 r15";
  return {
    ...{ count: sp + 1, pc, sp, fp, base, link: undefined },
    narrowMode: { place: cs, mask: 0xffff, value: 0x23 },
    byDwarf: places(`rax rdx rcx rbx rsi rdi rbp rsp ${numbered} rip`),
    byPerfBit: places(`rax rbx rcx rdx rsi rdi rbp rsp rip - - - - - - - ${numbered}`),
    inSignalFrame: places(`${numbered} rdi rsi rbp rbx rdx rax rcx rsp rip`),
    signalOffset: 40,
    sigreturn: Buffer.from("48c7c00f0000000f05", "hex"),
  };
}

function arm64(layout: RegisterLayout): UnwindRegisters {
  const [pc = 0, sp = 0, fp = 0, base = 0, link, pstate = 0] = placesIn(layout)("pc sp x29 x19 x30 pstate");
  const inOrder = Array.from({ length: pc + 1 }, (_, place) => place);
  return {
    ...{ count: pstate + 1, pc, sp, fp, base, link },
    narrowMode: { place: pstate, mask: 0x10, value: 0x10 },
    byDwarf: inOrder.slice(0, pc),
    byPerfBit: inOrder,
    inSignalFrame: inOrder,
    signalOffset: 312,
    sigreturn: Buffer.from("681180d2010000d4", "hex"),
  };
}

/** For the code of an ELF machine; undefined for one whose stacks cannot be unwound. */
export function unwindRegistersOf(machine: number): UnwindRegisters | undefined {
  if (machine === Machine.X86_64) return x64(registerLayouts.x64?.() as RegisterLayout);
  return machine === Machine.AARCH64 ? arm64(registerLayouts.arm64?.() as RegisterLayout) : undefined;
}

/** This machine's. */
export const unwindRegisters = (): UnwindRegisters | undefined =>
  unwindRegistersOf({ x64: Machine.X86_64, arm64: Machine.AARCH64 }[process.arch as string] ?? 0);

/** The bits of a code address. Above them, arm64 may keep a return address's signature. */
export const ADDRESS_BITS = 48;
