/** What /proc says about other processes. Every answer is undefined where the process is gone or hidden. */
import { uptime } from "node:os";
import { textFromBytes } from "../../../../common/text.ts";
import { type ProcStat, readStat, namespaceOf, readProc, threadsOf } from "../../../../sys/proc.ts";

const TICKS_PER_SECOND = 100;
const DEFAULT_REGISTER_TIMEOUT_MS = 3000;

/** The present time, on the clock of `ProcStat.startTicks`. */
export const nowTicks = (): number => Math.round(uptime() * TICKS_PER_SECOND);
export const msSince = (ticks: number): number => ((nowTicks() - ticks) * 1000) / TICKS_PER_SECOND;

/** The child of `ancestor` that `pid` is, or descends from. */
export function branchUnder(ancestor: number, pid: number): ProcStat | undefined {
  let status = readStat(pid);
  for (let depth = 0; status && status.ppid !== ancestor && depth < 1024; depth++) status = readStat(status.ppid);
  return status?.ppid === ancestor ? status : undefined;
}

/** A process, identified by what the kernel says of it and not by what it claims. */
export class Peer {
  readonly startTicks: number | undefined;
  readonly label: string;

  constructor(
    readonly pid: number,
    readonly uid: number,
    name?: Buffer,
  ) {
    this.startTicks = readStat(pid)?.startTicks;
    const comm = name ? textFromBytes(name) : readProc(`${pid}/comm`, "utf8")?.trimEnd();
    this.label = comm ? `${comm} (pid ${pid})` : `pid ${pid}`;
  }

  /** Differs from the id of a later process with the same pid. */
  get id(): string {
    return `${this.pid}@${this.startTicks}`;
  }

  /** Undefined once the process has been reaped. */
  get stat(): ProcStat | undefined {
    const stat = readStat(this.pid);
    return stat?.startTicks === this.startTicks ? stat : undefined;
  }

  get isRunning(): boolean {
    const { stat } = this;
    // A process whose first thread has ended shows as a zombie while its other threads go on.
    return stat !== undefined && !(stat.state === "Z" && stat.threads === 1);
  }

  /** The environment that the process started with. */
  environment(): Map<string, string> | undefined {
    const entries = readProc(`${this.pid}/environ`, "utf8")?.split("\0");
    return entries && new Map(entries.map((entry) => entry.split(/=(.*)/s, 2) as [string, string]).reverse());
  }

  /** How long the process's tracer delays `main` while it waits for a daemon. */
  registerTimeoutMs(): number | undefined {
    const environment = this.environment();
    if (!environment) return undefined;
    const ms = parseInt(environment.get("LTTNG_UST_REGISTER_TIMEOUT") ?? String(DEFAULT_REGISTER_TIMEOUT_MS)) || 0;
    return ms < 0 ? Infinity : ms;
  }

  /** Whether the process is in hitctl's PID and user namespaces, so that ids mean the same to both. */
  sharesIds(): boolean {
    return (["pid", "user"] as const).every((kind) => namespaceOf(this.pid, kind) === namespaceOf("self", kind));
  }

  /** Whether a tracer thread (named `*-ust`) listens for commands. A forked child has none until it registers. */
  hasTracerThread(): boolean {
    return threadsOf(this.pid).some((tid) => readProc(`${this.pid}/task/${tid}/comm`)?.endsWith("-ust\n"));
  }
}
