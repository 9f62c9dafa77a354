/**
 * Node cannot run code between fork and exec, so a new process runs this machine code instead. It walks a table of
 * steps, makes the system call that each describes and stores its result. It needs no stack and no libc, and never
 * returns: the last step must end the process.
 */
import { array, i64, struct } from "./layout.ts";

/** After a call that fails, the next `skip` bytes of the table are passed over. */
export const trampolineStep = struct({ number: i64, args: array(i64, 6), result: i64, skip: i64 });

const x64 = [
  "4889fb", //         mov rbx, rdi
  "488b03", //   next: mov rax, [rbx]
  "488b7b08", //       mov rdi, [rbx + 8]
  "488b7310", //       mov rsi, [rbx + 16]
  "488b5318", //       mov rdx, [rbx + 24]
  "4c8b5320", //       mov r10, [rbx + 32]
  "4c8b4328", //       mov r8, [rbx + 40]
  "4c8b4b30", //       mov r9, [rbx + 48]
  "0f05", //           syscall
  "48894338", //       mov [rbx + 56], rax
  "48c1f83f", //       sar rax, 63
  "48234340", //       and rax, [rbx + 64]
  "488d5c0348", //     lea rbx, [rbx + rax + 72]
  "ebd0", //           jmp next
];

const arm64 = [
  "f30300aa", //       mov x19, x0
  "680240a9", // next: ldp x8, x0, [x19]
  "610a41a9", //       ldp x1, x2, [x19, 16]
  "631242a9", //       ldp x3, x4, [x19, 32]
  "651a40f9", //       ldr x5, [x19, 48]
  "010000d4", //       svc 0
  "601e00f9", //       str x0, [x19, 56]
  "612240f9", //       ldr x1, [x19, 64]
  "21fc808a", //       and x1, x1, x0, asr 63
  "7302018b", //       add x19, x19, x1
  "73220191", //       add x19, x19, 72
  "f6ffff17", //       b next
];

export const trampolineCode = (arch: "x64" | "arm64"): Buffer => Buffer.from({ x64, arm64 }[arch].join(""), "hex");

/** The calls that steps may make: their numbers on x86-64 and arm64. */
export const trampolineCalls = {
  read: [0, 63],
  close: [3, 57],
  rt_sigaction: [13, 134],
  rt_sigprocmask: [14, 135],
  execve: [59, 221],
  fcntl: [72, 25],
  getppid: [110, 173],
  setgroups: [116, 159],
  setresuid: [117, 147],
  setresgid: [119, 149],
  capset: [126, 91],
  prctl: [157, 167],
  clock_gettime: [228, 113],
  exit_group: [231, 94],
  openat: [257, 56],
  faccessat: [269, 48],
  unshare: [272, 97],
  dup3: [292, 24],
  prlimit64: [302, 261],
  setns: [308, 268],
  seccomp: [317, 277],
} as const;
