import { release } from "node:os";
import { Cleanup, closingAfter } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { procMatchesPids, readProc } from "../../sys/proc.ts";
import { killChild, nextStop, openPipe } from "../../sys/process.ts";
import { ptrace, PtraceRequest } from "../../sys/child/ptrace.ts";
import { seize } from "../../sys/child/seize.ts";
import { SyscallStop } from "../../sys/child/syscall-stop.ts";
import { hasTrampoline, Trampoline } from "../../sys/child/trampoline.ts";
import { feature, failedDiagnosis, type Diagnosis } from "../../counting/diagnosis.ts";

export function ensureSupported(): void {
  if (hasTrampoline()) return;
  throw new HitctlError("BACKEND_UNAVAILABLE", "the ptrace back end needs Linux on x86-64 or arm64", {
    hint: "hitctl doctor shows which back ends work here",
  });
}

/** The child waits on a pipe that only hitctl could write to, so it does not outlive hitctl. */
function traceIdleChild(cleanup: Cleanup): void {
  const pipe = openPipe();
  const [writer, reader] = [cleanup.own(pipe.writer), cleanup.own(pipe.reader)];
  const child = new Trampoline(
    [
      ["close", writer.fd],
      ["read", reader.fd, Buffer.alloc(1), 1],
    ],
    { awaitExec: false },
  );
  cleanup.defer(() => killChild(child.pid));
  seize(child.pid, 0);
  ptrace(PtraceRequest.INTERRUPT, child.pid);
  nextStop(child.pid);
  new SyscallStop().ensureSupported(child.pid);
}

function features(): Diagnosis["features"] {
  const hasSeccomp = /\btrace\b/.test(readProc("sys/kernel/seccomp/actions_avail") ?? "");
  const withoutSeccomp = "every call is stopped, even with --wait-tree";
  return [
    feature(
      "seccomp",
      hasSeccomp,
      "--wait-tree stops only on the counted calls, until they are patched",
      withoutSeccomp,
    ),
    feature("contexts", procMatchesPids(), "read from /proc", "/proc is not mounted for this PID namespace"),
  ];
}

export function diagnose(): Diagnosis {
  const versions = { kernel: release() };
  try {
    ensureSupported();
    closingAfter(new Cleanup(), traceIdleChild);
    const summary = "counts the system calls, functions and markers of hitctl run's command; other probes need bpf";
    return { works: true, summary, features: features(), versions };
  } catch (error) {
    return failedDiagnosis(error, versions);
  }
}
