import { array, i64, struct, u32, u64, u8, union } from "./layout.ts";

export const SyscallInfoOp = { NONE: 0, ENTRY: 1, EXIT: 2, SECCOMP: 3 } as const;

export const syscallInfoEntry = struct({ nr: u64, args: array(u64, 6) });

/** struct ptrace_syscall_info. A seccomp stop fills `entry` too. */
export const ptraceSyscallInfo = struct({
  op: u8,
  arch: u32,
  instruction_pointer: u64,
  stack_pointer: u64,
  call: union({ entry: syscallInfoEntry, exit: struct({ rval: i64, is_error: u8 }) }),
});

/** The AUDIT_ARCH_* values, by which ptrace and seccomp tell one table of system calls from another. */
export const auditArchitectures: Record<string, { native: number; compat?: number }> = {
  x64: { native: 0xc000003e, compat: 0x40000003 },
  arm64: { native: 0xc00000b7 },
};

/** The calls that return in a new thread as well. */
export const forkCalls: ReadonlySet<string> = new Set(["fork", "vfork", "clone", "clone3"]);

/** Whether the kernel reports that return as the exit of a system call. arm64's starts the thread without a word. */
export const reportsChildReturn = process.arch !== "arm64";

export const execCalls: readonly string[] = ["execve", "execveat"];

/** The calls whose third argument says whether some memory is to be executable. */
export const protectingCalls: readonly string[] = ["mmap", "mmap2", "mprotect", "pkey_mprotect"];

/** The calls that can put code into a process. */
export const mappingCalls: readonly string[] = [...protectingCalls, "mremap", "shmat", ...execCalls];

/** The registers that hold a system call's arguments. */
export const x64Arguments = ["rdi", "rsi", "rdx", "r10", "r8", "r9"];
