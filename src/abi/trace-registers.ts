/** Where a probe finds things in `struct pt_regs`, whose members are all 8 bytes wide. */

export interface RegisterLayout {
  /** By the name of the whole register. */
  offsets: Readonly<Record<string, number>>;
  functionArguments: readonly number[];
  returnValue: number;
  syscallNumber: number;
  syscallArguments: { native: readonly number[]; compat: readonly number[] };
  /** The bit in a member of `struct thread_info` that is set during a 32-bit call. */
  compatFlag: { member: string; mask: number };
}

const offsetsOf = (names: string[]): Record<string, number> =>
  Object.fromEntries(names.map((name, i) => [name, i * 8]));

function x64(): RegisterLayout {
  const names = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp".split(" ");
  const at = (name: string): number => names.indexOf(name) * 8;
  return {
    offsets: offsetsOf(names),
    functionArguments: ["rdi", "rsi", "rdx", "rcx", "r8", "r9"].map(at),
    returnValue: at("rax"),
    syscallNumber: at("orig_rax"),
    syscallArguments: {
      native: ["rdi", "rsi", "rdx", "r10", "r8", "r9"].map(at),
      compat: ["rbx", "rcx", "rdx", "rsi", "rdi", "rbp"].map(at),
    },
    compatFlag: { member: "status", mask: 2 },
  };
}

function arm64(): RegisterLayout {
  const names = [...Array.from({ length: 31 }, (_, i) => `x${i}`), "sp", "pc", "pstate", "orig_x0", "syscallno"];
  const at = (name: string): number => names.indexOf(name) * 8;
  const laterArguments = ["x1", "x2", "x3", "x4", "x5"].map(at);
  // The result overwrites x0 before a system call's exit.
  const syscallArguments = [at("orig_x0"), ...laterArguments];
  return {
    offsets: offsetsOf(names),
    functionArguments: [at("x0"), ...laterArguments],
    returnValue: at("x0"),
    syscallNumber: at("syscallno"),
    syscallArguments: { native: syscallArguments, compat: syscallArguments },
    compatFlag: { member: "flags", mask: 1 << 22 },
  };
}

/** By Node's name for the architecture. */
export const registerLayouts: Partial<Record<string, () => RegisterLayout>> = { x64, arm64 };
