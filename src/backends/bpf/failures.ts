import type { BackendContext } from "../../counting/backend.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../common/errors.ts";
import { BpfMap, VerifierError } from "../../sys/kernel/bpf.ts";
import { lockedDown } from "../../sys/kernel/lockdown.ts";
import { SystemError } from "../../sys/system-error.ts";
import { describeKernel, registerLayout } from "./kernel.ts";
import { hasCapability } from "../../sys/kernel/capabilities.ts";

const GET_PRIVILEGE = "run it with sudo, or with CAP_BPF and CAP_PERFMON";

export const tooComplex = (cause?: unknown): HitctlError =>
  new HitctlError("LIMIT_EXCEEDED", "these expressions make a program that is too large for the kernel", {
    hint: "use fewer events, terms or globs",
    cause,
  });

/** Declines at once, before any probe is resolved, where this process may not trace with eBPF or the kernel cannot. */
export function ensureUsable(context: BackendContext): void {
  registerLayout();
  if (!hasCapability("SYS_ADMIN") && !(hasCapability("BPF") && hasCapability("PERFMON"))) {
    throw new HitctlError("PERMISSION_DENIED", "the bpf back end needs root, or CAP_BPF with CAP_PERFMON", {
      hint: GET_PRIVILEGE,
    });
  }
  // Capabilities prove nothing inside a user namespace or under seccomp.
  const trial = { type: "PROG_ARRAY", name: "trial", valueSize: 4, entries: 1 } as const;
  const map = unlessErrno(["EPERM", "EACCES", "ENOSYS"], () => BpfMap.create(trial));
  if (!map) throw forbidden();
  map.close();
  describeKernel(context);
}

const forbidden = (cause?: unknown): HitctlError =>
  new HitctlError("PERMISSION_DENIED", "the kernel does not let this process trace with eBPF", {
    hint: `${GET_PRIVILEGE}, outside any user namespace; seccomp (a container's default), SELinux and lockdown forbid it too`,
    cause,
  });

/** The process may load other programs, so more privilege is not the remedy. */
export const fentryForbidden = (probe: string, cause: unknown): HitctlError =>
  new HitctlError("KERNEL_REFUSED", `this kernel allows eBPF, but not the fentry program that ${probe} needs`, {
    hint: "use a tracepoint, or kprobe: if hitctl doctor shows kprobes",
    cause,
  });

export const kernelMemoryForbidden = (cause?: unknown): HitctlError =>
  lockedDown(
    "reading kernel memory from eBPF",
    "leave out kernel strings, ->, path(), peer(), exe, name(cgroup), vpid, vtid and vppid",
    cause,
  );

export const kprobesForbidden = (cause?: unknown): HitctlError =>
  lockedDown("kprobes", "use function: with a whole name, a tracepoint or a system call", cause);

function verifierFailure(error: VerifierError): HitctlError {
  if (process.env.HITCTL_BPF_LOG) process.stderr.write(error.log);
  // A security module answers before the verifier has written a word.
  if (error.code === "EACCES" && error.log === "") return forbidden(error);
  if (error.code === "E2BIG" || /too complex|too large/.test(error.log)) return tooComplex(error);
  const reason = error.log.split("\n").findLast((line) => line !== "" && !/^(processed|verification|stack)/.test(line));
  // Nothing but lockdown withholds these helpers from a process that may trace.
  if (/(?:unknown func|cannot use helper) bpf_probe_read_kernel/.test(reason ?? ""))
    return kernelMemoryForbidden(error);
  return new HitctlError("KERNEL_REFUSED", `the kernel rejected hitctl's program: ${reason ?? error.code}`, {
    hint: "report this, with the log that HITCTL_BPF_LOG=1 prints",
    cause: error,
  });
}

function explain(error: unknown): unknown {
  if (error instanceof VerifierError) return verifierFailure(error);
  if (!(error instanceof SystemError)) return error;
  switch (errnoOf(error)) {
    case "EPERM":
    case "EACCES":
      return forbidden(error);
    case "ENOMEM":
    case "E2BIG":
      return new HitctlError("LIMIT_EXCEEDED", "the kernel has no room for this counter, buffer or probe", {
        hint: "lower --max-keys, the size or --buffer-size, or remove objects that you no longer need",
        cause: error,
      });
    case "EMFILE":
      return error;
    default:
      return new HitctlError("KERNEL_REFUSED", error.message, { hint: "hitctl doctor shows what works", cause: error });
  }
}

/** Runs `action`, and puts what the kernel answers into words. */
export async function explained<T>(action: () => T | Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (error) {
    throw explain(error);
  }
}
