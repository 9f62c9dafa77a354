import { errnoOf, HitctlError } from "../../common/errors.ts";
import { readProc, statusField } from "../proc.ts";
import { ptrace, PtraceRequest } from "./ptrace.ts";

function whyForbidden(): { reason: string; hint: string } {
  const status = readProc("self/status");
  const yama = Number(readProc("sys/kernel/yama/ptrace_scope") ?? 0);
  if (Number(statusField(status, "TracerPid")[0] ?? 0) !== 0) {
    return {
      reason: "hitctl is itself being traced, and a process can have only one tracer",
      hint: "run hitctl outside the debugger, strace -f or other hitctl run",
    };
  }
  if (yama >= 2) {
    return {
      reason: `kernel.yama.ptrace_scope is ${yama}`,
      hint: yama === 2 ? "set it to 1 with sysctl, or run hitctl as root" : "run hitctl as root, which needs no ptrace",
    };
  }
  if (statusField(status, "Seccomp")[0] === "2") {
    return {
      reason: "a seccomp filter denies it",
      hint: "allow ptrace in the container's or service's seccomp profile (docker run --cap-add SYS_PTRACE)",
    };
  }
  return { reason: "a security policy denies it", hint: "look for an AppArmor or SELinux denial in the audit log" };
}

/** Becomes the tracer of a child, which goes on running. Declines, naming the cause, where that is forbidden. */
export function seize(pid: number, options: number): void {
  try {
    ptrace(PtraceRequest.SEIZE, pid, 0, options);
  } catch (cause) {
    if (!["EPERM", "EACCES", "ENOSYS"].includes(errnoOf(cause) ?? "")) throw cause;
    const { reason, hint } = whyForbidden();
    throw new HitctlError("PERMISSION_DENIED", `ptrace is forbidden here: ${reason}`, { hint, cause });
  }
}
