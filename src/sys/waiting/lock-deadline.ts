import { statSync } from "node:fs";
import { LockTimeout } from "../../common/errors.ts";
import { Deadline, TICK_MS, type Overdue, type WaitLimits } from "./deadline.ts";
import { readProc } from "../proc.ts";

const SLOW_MS = 5000;
const LOCK_LIMITS: WaitLimits = { stopped: 8000, asleep: 60_000, total: 600_000 };

/** The process that has the lock, where /proc tells. */
function ownerOf(path: string): number | undefined {
  const inode = statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;
  const owners = (readProc("locks") ?? "").matchAll(
    new RegExp(`^\\d+: FLOCK +\\w+ +WRITE (\\d+) \\w+:\\w+:${inode} `, "gm"),
  );
  return [...owners].map(([, pid]) => Number(pid))[0];
}

const ownerText = (pid: number | undefined): string => (pid ? `process ${pid}` : "another process");

function stillLocked(path: string, pid: number | undefined, { isStopped, seconds }: Overdue): LockTimeout {
  const doing = isStopped ? "is stopped while it has" : `has kept, for ${seconds} s,`;
  return new LockTimeout("IN_USE", `${ownerText(pid)} ${doing} the lock ${path}`, {
    hint: isStopped ? `continue it with kill -CONT ${pid}, or end it` : "try again when it has finished, or end it",
  });
}

/** Bounds the wait for a lock. Each owner gets the whole time, so a long queue that moves is waited out. */
export class LockDeadline {
  private deadline: Deadline | undefined;
  private waited = 0;
  private nextTick = TICK_MS;

  constructor(
    private readonly path: string,
    private readonly onSlow?: (owner: string) => void,
  ) {}

  /** Throws a LockTimeout if the time has run out. */
  spend(milliseconds: number): void {
    this.waited += milliseconds;
    if (this.waited < this.nextTick) return;
    this.nextTick += TICK_MS;
    const owner = ownerOf(this.path);
    if (!this.deadline || this.deadline.pid !== owner) this.deadline = new Deadline(owner, LOCK_LIMITS);
    const overdue = this.deadline.tick();
    if (overdue) throw stillLocked(this.path, owner, overdue);
    if (this.nextTick === SLOW_MS) this.onSlow?.(ownerText(owner));
  }
}
