/** Giving a stopped command a time namespace of its own. */
import { fstatSync, openSync, writeSync } from "node:fs";
import { array, bytes, encodeValue, i64, struct, u64 } from "../../abi/layout.ts";
import { AT_FDCWD, CLONE_NEWTIME } from "../../abi/linux.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { cString } from "../ffi.ts";
import { namespaceOf, procMatchesPids, vdsoOf } from "../proc.ts";
import { nextStop } from "../process.ts";
import { ptrace, PtraceRequest, readMemory, stopSignal, SYSCALL_TRAP } from "./ptrace.ts";
import type { Step } from "./trampoline.ts";

const NEW_NAMESPACE = "/proc/self/ns/time_for_children";
const GETREGS = 12;
const SETREGS = 13;
const GETSIGMASK = 0x420a;
const SETSIGMASK = 0x420b;

/** x86-64's user_regs_struct, with names for the registers that a system call of two arguments uses. */
const registers = struct({
  before: array(u64, 10),
  rax: i64,
  between: array(u64, 2),
  rsi: u64,
  rdi: u64,
  orig_rax: i64,
  rip: u64,
  cs: u64,
  eflags: u64,
  rsp: u64,
  after: bytes(56),
});
const CS_64_BIT = 0x33n;
const SYSCALL_INSTRUCTION = Buffer.of(0x0f, 0x05);
const callNumbers = { open: 2, close: 3, unshare: 272, setns: 308 };

/** The vDSO has such an instruction, so the program's own code is left as it is. */
function findSyscallInstruction(pid: number): bigint | undefined {
  const vdso = vdsoOf(pid);
  const offset = vdso ? readMemory(pid, vdso.start, Number(vdso.end - vdso.start)).indexOf(SYSCALL_INSTRUCTION) : -1;
  return vdso && offset >= 0 ? vdso.start + BigInt(offset) : undefined;
}

/** SIGSTOP cannot be blocked, so one that comes on the way is sent again when `cleanup` closes. */
function runToSyscallStop(pid: number, cleanup: Cleanup): void {
  for (;;) {
    ptrace(PtraceRequest.SYSCALL, pid);
    const status = nextStop(pid);
    if (status === undefined) throw notMoved("it was killed");
    const signal = stopSignal(status);
    if (signal === SYSCALL_TRAP) return;
    cleanup.defer(() => process.kill(pid, signal));
  }
}

const notMoved = (reason: string): HitctlError =>
  new HitctlError("KERNEL_REFUSED", `the command cannot enter a time namespace: ${reason}`, {
    hint: "use --backend bpf, which needs none",
  });

/** An open namespace. The kernel gives its number to no other while it stays open. */
export class Namespace extends Descriptor {
  readonly inode = fstatSync(this.fd).ino;
}

const openNamespace = (pid: number): Namespace => new Namespace(openSync(`/proc/${pid}/ns/time`, "r"));

/**
 * For a child with memory of its own, which will lack the privilege for this after its execve. `fd` is closed to make
 * room, and every descriptor below it must be open.
 */
export const timeNamespaceSteps = (fd: number): Step[] => [
  ["unshare", CLONE_NEWTIME],
  ["close", fd],
  ["openat", AT_FDCWD, cString(NEW_NAMESPACE), 0],
  ["setns", fd, CLONE_NEWTIME],
  ["close", fd],
];

/**
 * Moves a command that is stopped at the exit of its execve into a new time namespace, whose clocks read as they did.
 * Only a process with one thread and memory of its own can enter one, which the command is not before its execve, so it
 * is made to call unshare and setns now. Undefined, with nothing changed, if the kernel refuses or the program is not
 * x86-64. A command that has made `timeNamespaceSteps` stays where it is.
 */
export function enterNewTimeNamespace(pid: number): Namespace | undefined {
  if (procMatchesPids() && namespaceOf(pid, "time") !== namespaceOf("self", "time")) return openNamespace(pid);
  const saved = registers.encode();
  if (process.arch !== "x64" || !procMatchesPids() || !ptrace(GETREGS, pid, 0, saved)) return undefined;
  const original = registers.decode(saved);
  const rip = findSyscallInstruction(pid);
  if (original.cs !== CS_64_BIT || rip === undefined) return undefined;

  const restore = new Cleanup();
  function call(name: keyof typeof callNumbers, rdi: number | bigint, rsi = 0): number {
    const state = registers.encode({ ...original, rax: callNumbers[name], rdi, rsi, rip });
    ptrace(SETREGS, pid, 0, state);
    for (let stops = 0; stops < 2; stops++) runToSyscallStop(pid, restore);
    ptrace(GETREGS, pid, 0, state);
    return Number(registers.decode(state).rax);
  }

  try {
    const signalMask = encodeValue(u64, 0);
    ptrace(GETSIGMASK, pid, u64.size, signalMask);
    restore.defer(() => ptrace(SETSIGMASK, pid, u64.size, signalMask));
    restore.defer(() => ptrace(SETREGS, pid, 0, saved));
    ptrace(SETSIGMASK, pid, u64.size, encodeValue(i64, -1));
    if (call("unshare", CLONE_NEWTIME) < 0) return undefined;

    const path = cString(NEW_NAMESPACE);
    const memory = restore.own(new Descriptor(openSync(`/proc/${pid}/mem`, "w")));
    const putOnStack = (data: Buffer): number => writeSync(memory.fd, data, 0, data.length, Number(original.rsp));
    const stack = readMemory(pid, original.rsp, path.length);
    putOnStack(path);
    const fd = call("open", original.rsp);
    putOnStack(stack);
    // Between unshare and setns a process cannot make threads, so from here on a failure must end the command.
    const result = fd < 0 ? fd : call("setns", fd, CLONE_NEWTIME);
    if (result < 0) throw notMoved(`errno ${-result}`);
    call("close", fd);
    return openNamespace(pid);
  } finally {
    restore.close();
  }
}
