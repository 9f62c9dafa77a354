import { openSync } from "node:fs";
import { dialectOf, type Dialect, type Version } from "../../../../abi/lttng/dialects.ts";
import { abi20 } from "../../../../abi/lttng/legacy.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { calibrate, tracerAbiVersion, tracerVersion } from "../../../../abi/lttng/structs.ts";
import { errnoOf, HitctlError, unlessErrno } from "../../../../common/errors.ts";
import { CrashGuard } from "./crash-guard.ts";
import { KernelHandle, readList, type Handle } from "../../../../sys/kernel/lttng.ts";
import { INSTALL_HINT, loadModules, modules } from "./modules.ts";
import type { Target } from "./target.ts";

const CONTROL_FILE = "/proc/lttng";

/** The empty kernel function that each CALIBRATE request calls once. */
export const CALIBRATION_FUNCTION = "lttng_calibrate_kretprobe";

export const calibrationProbe = (kind: "kprobe" | "kretprobe"): Target => ({
  kind,
  name: CALIBRATION_FUNCTION,
  offset: 0n,
});

export interface TracerVersion extends Version {
  patchlevel: number;
}

export const versionText = ({ major, minor, patchlevel }: TracerVersion): string => `${major}.${minor}.${patchlevel}`;

function askVersion(control: Handle): TracerVersion {
  const answer = tracerVersion.encode();
  try {
    control.send(requests.TRACER_VERSION, answer);
  } catch (error) {
    if (errnoOf(error) !== "ENOTTY") throw error;
    control.send(abi20.requests.TRACER_VERSION, answer);
  }
  return tracerVersion.decode(answer);
}

function askAbiVersion(control: Handle): Version {
  const answer = tracerAbiVersion.encode();
  unlessErrno(["ENOTTY"], () => control.send(requests.TRACER_ABI_VERSION, answer));
  return tracerAbiVersion.decode(answer);
}

export interface ListedSyscall {
  /** The call's number; for a 32-bit call on a 64-bit kernel, plus the length of the native table. */
  index: number;
  name: string;
  bitness: number;
}

/** The kernel tracer, through its control file. Objects made from it outlive `close`. */
export class Tracer {
  readonly version: TracerVersion;
  readonly abiVersion: Version;
  readonly dialect: Dialect;
  /** Present only where closing an enabled system call notifier is unsafe. */
  readonly crashGuard: CrashGuard | undefined;
  private readonly calibration = calibrate.encode();

  constructor(readonly control: Handle) {
    this.version = askVersion(control);
    this.abiVersion = askAbiVersion(control);
    const dialect = dialectOf(this.version, this.abiVersion);
    if (!dialect) {
      const message = `lttng-modules ${versionText(this.version)} has no notifiers or counters that hitctl knows`;
      throw new HitctlError("BACKEND_UNAVAILABLE", message, { hint: INSTALL_HINT });
    }
    this.dialect = dialect;
    this.crashGuard = this.version.minor === 13 ? new CrashGuard() : undefined;
  }

  get name(): string {
    return `LTTng ${versionText(this.version)}`;
  }

  /** Before 2.13.11 the tracer accepts the `prio` context, and the first hit that uses it is a kernel oops. */
  get prioIsSafe(): boolean {
    return this.version.minor > 13 || this.version.patchlevel >= 11;
  }

  /**
   * At the exit of an unlisted call whose number lies within its table, 2.13 runs a notifier's bytecode on the fields of
   * an entry: `ret` is then false, and `args` a stray pointer.
   */
  get notifiesExitsAsEntries(): boolean {
    return this.version.minor === 13;
  }

  /** The tracer's names for the tracepoints of the probe modules that are loaded now. */
  tracepoints(): string[] {
    return readList(this.control, requests.TRACEPOINT_LIST).match(/(?<=name = )\w+/g) ?? [];
  }

  syscalls(): ListedSyscall[] {
    const list = readList(this.control, requests.SYSCALL_LIST);
    const calls = [...list.matchAll(/index = (\d+); name = (\w+); bitness = (\d+)/g)];
    return calls.map(([, index, name = "", bitness]) => ({ index: Number(index), name, bitness: Number(bitness) }));
  }

  /** Returns once every hit that had begun is counted. */
  quiesce(): void {
    this.control.send(requests.WAIT_QUIESCENT);
  }

  callCalibrationFunction(): void {
    this.control.send(requests.CALIBRATE, this.calibration);
  }

  close(): void {
    this.control.close();
  }
}

/** Opens a tracer that is loaded already. */
export function openLoadedTracer(): Tracer {
  let control: Handle;
  try {
    control = new KernelHandle(openSync(CONTROL_FILE, "r+"));
  } catch (cause) {
    if (errnoOf(cause) === "EACCES" || errnoOf(cause) === "EPERM") {
      throw new HitctlError("PERMISSION_DENIED", `${CONTROL_FILE} needs root`, { hint: "run it with sudo", cause });
    }
    const message = `${CONTROL_FILE} cannot be opened (${errnoOf(cause)})`;
    throw new HitctlError("BACKEND_UNAVAILABLE", message, { hint: INSTALL_HINT, cause });
  }
  try {
    return new Tracer(control);
  } catch (error) {
    control.close();
    throw error;
  }
}

/** Loads the tracer and `moreModules` where need be, and opens it. */
export function openTracer(moreModules: readonly string[] = []): Tracer {
  loadModules([modules.tracer, ...moreModules]);
  return openLoadedTracer();
}
