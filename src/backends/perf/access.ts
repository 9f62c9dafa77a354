/** What this user may do with perf_event_open, and the errors that say why not. */
import type { Caveat } from "../../counting/caveats.ts";
import { errnoOf, HitctlError } from "../../common/errors.ts";
import { readProc } from "../../sys/proc.ts";
import { isDenial, tryEvent } from "./events.ts";
import { PerfType, type PerfEvent } from "../../abi/perf-event-names.ts";

const anyEvent: PerfEvent = { name: "cpu-clock", type: PerfType.SOFTWARE, config: 0 };

export const paranoidLevel = (): string => readProc("sys/kernel/perf_event_paranoid")?.trim() ?? "unknown";

export const howToAllow = (level: number): string =>
  `run as root or with CAP_PERFMON, or have root run: sysctl kernel.perf_event_paranoid=${level}`;

const denied = (what: string, hint: string, cause?: unknown): HitctlError =>
  new HitctlError("PERMISSION_DENIED", `you may not ${what} (perf_event_paranoid is ${paranoidLevel()})`, {
    hint,
    cause,
  });

/** Throws a declining error unless this user can open events on their own processes. */
export function ensureUsable(): void {
  const errno = tryEvent(anyEvent);
  if (errno === undefined) return;
  if (isDenial(errno)) {
    throw denied("use perf_event_open", `${howToAllow(2)}; in a container, its seccomp profile must allow the call`);
  }
  throw new HitctlError("BACKEND_UNAVAILABLE", `perf_event_open fails with ${errno}`, {
    hint: "this needs a kernel built with CONFIG_PERF_EVENTS",
  });
}

export const mayWatchKernel = (): boolean => tryEvent(anyEvent, { kernel: true }) === undefined;

export const kernelDenied = (name: string): HitctlError => denied(`measure ${name} in kernel mode`, howToAllow(1));

export const userOnlyCaveat = (names: string[]): Caveat => ({
  code: "user_only",
  message: `kernel mode is left out of ${names.join(", ")}; to include it, ${howToAllow(1)}`,
});

export function missingEvent(event: PerfEvent): HitctlError {
  const hints: Record<number, string> = {
    [PerfType.HARDWARE]: "it is a hardware event, which virtual machines often lack; cpu-clock works everywhere",
    [PerfType.SOFTWARE]: "it needs a newer kernel",
  };
  return new HitctlError("NO_SUCH_PROBE", `this machine does not have the event ${event.name}`, {
    hint: hints[event.type] ?? "the kernel's driver refuses it; check its terms in the manual of the processor",
  });
}

/** The error for a failed perf_event_open on these processes, or on every process. */
export function openFailure(cause: unknown, pids: readonly number[] | undefined): unknown {
  const errno = errnoOf(cause);
  if (errno === undefined) return cause;
  if (isDenial(errno)) {
    return pids === undefined
      ? denied(
          "measure other users' processes",
          `give --pid or --tree for a process of your own, or ${howToAllow(0)}`,
          cause,
        )
      : denied(`measure process ${pids.join(", ")}`, "it must be your own, and not setuid; or else run as root", cause);
  }
  if (errno === "EMFILE" || errno === "ENFILE") {
    return new HitctlError("LIMIT_EXCEEDED", "there are too few file descriptors for these perf events", {
      hint: "each event takes one for every thread and CPU: use fewer events, or raise ulimit -Hn",
      cause,
    });
  }
  return new HitctlError("KERNEL_REFUSED", `perf_event_open failed with ${errno}`, {
    hint: "hitctl doctor shows what this kernel offers",
    cause,
  });
}

export function cgroupFailure(cause: unknown, path: string): unknown {
  if ((cause as NodeJS.ErrnoException).syscall === "open") return cause;
  if (errnoOf(cause) !== "ENOENT") return openFailure(cause, undefined);
  return new HitctlError("KERNEL_REFUSED", `the cgroup ${path} lacks the perf_event controller`, {
    hint: "unmount it from cgroup v1, or enable any controller in the root's cgroup.subtree_control",
    cause,
  });
}
