/** Ending a command's whole tree when its time is up. */
import { setTimeout as sleep } from "node:timers/promises";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { childrenOf, ownChildren, procMatchesPids, readStat } from "../sys/proc.ts";
import { adoptOrphans } from "../sys/process.ts";
import { TIMED_OUT_STATUS, type Overtime, type WorkloadEnd } from "./workload.ts";

/** From SIGTERM to SIGKILL. */
const GRACE_MS = 2000;
/** SIGKILL does not end a process in an uninterruptible sleep, and cannot be sent to another user's. */
const PATIENCE_MS = 3000;
const GRACE_POLL_MS = 10;

const send = (pid: number, signal: NodeJS.Signals): void =>
  void unlessErrno(["ESRCH", "EPERM"], () => process.kill(pid, signal));

/** `visit` has each process before its children are listed. */
function walk(roots: readonly number[], visit?: (pid: number) => void): number[] {
  const tree = new Set(roots);
  for (const pid of tree) {
    visit?.(pid);
    for (const child of childrenOf(pid)) tree.add(child);
  }
  return [...tree];
}

/** A process whose first thread has ended shows as a zombie while its other threads go on. */
function isZombie(pid: number): boolean {
  const stat = readStat(pid);
  return stat?.state === "Z" && stat.threads <= 1;
}

/**
 * The time of one run. hitctl adopts the command's orphans, so its tree is all that descends from hitctl, but for what did
 * so before the command started.
 */
export class Countdown {
  overtime: Overtime | undefined;
  /** With when each started, which tells it from a later process that has its pid. */
  private readonly strangers = new Map(walk(ownChildren() ?? []).map((pid) => [pid, readStat(pid)?.startTicks]));
  private timer: NodeJS.Timeout | undefined;
  private ending: Promise<void> | undefined;

  constructor(
    private readonly milliseconds: number,
    private readonly waitTree: boolean,
  ) {
    adoptOrphans(true);
  }

  /** `onGivingUp` is called if some of the tree cannot be ended. */
  begin(command: number, onGivingUp: () => void): void {
    this.timer = setTimeout(() => {
      const isOver = this.waitTree ? this.hasEnded() : !this.roots().includes(command) || isZombie(command);
      if (!isOver) this.ending = this.endTree(onGivingUp);
    }, this.milliseconds);
  }

  cancel(): void {
    clearTimeout(this.timer);
  }

  /** Stops the clock. If the time was up already, this waits for the end of the tree. */
  async finish(end: WorkloadEnd): Promise<WorkloadEnd> {
    this.cancel();
    if (!this.ending) return end;
    await this.ending;
    return { ...end, status: TIMED_OUT_STATUS, timedOut: true, descendantsRemain: this.overtime === "given-up" };
  }

  private roots(): number[] {
    const { strangers } = this;
    return (ownChildren() ?? []).filter(
      (pid) => !strangers.has(pid) || strangers.get(pid) !== readStat(pid)?.startTicks,
    );
  }

  private hasEnded(): boolean {
    const roots = this.roots();
    // One that has ended since the list was read may have left children of its own.
    return roots.every(isZombie) && this.roots().length === roots.length;
  }

  private async endTree(onGivingUp: () => void): Promise<void> {
    this.overtime = "ending";
    // A stopped process acts on the first signal only once it has had the second.
    const tree = walk(this.roots());
    for (const signal of ["SIGTERM", "SIGCONT"] as const) for (const pid of tree) send(pid, signal);
    if (await this.endsWithin(GRACE_MS, () => sleep(GRACE_POLL_MS))) return;
    // A killed process forks no more, and what one round misses is adopted for the next. The youngest are the likeliest to fork.
    const kill = (): Promise<void> => (walk(this.roots().reverse(), (pid) => send(pid, "SIGKILL")), sleep(1));
    if (await this.endsWithin(PATIENCE_MS, kill)) return;
    this.overtime = "given-up";
    onGivingUp();
  }

  private async endsWithin(milliseconds: number, round: () => Promise<void>): Promise<boolean> {
    for (const deadline = performance.now() + milliseconds; !this.hasEnded(); await round()) {
      if (performance.now() >= deadline) return false;
    }
    return true;
  }
}

/** Makes the countdown of one run, which must come before the command starts. */
export type TimeLimit = (waitTree: boolean) => Countdown;

export function timeLimitOf(milliseconds: number): TimeLimit {
  if (process.platform === "linux" && !procMatchesPids()) {
    throw new HitctlError(
      "UNSUPPORTED",
      "--timeout finds descendants in /proc, which is not mounted for this PID namespace",
      {
        hint: "mount it (unshare --mount-proc)",
      },
    );
  }
  return (waitTree) => new Countdown(milliseconds, waitTree);
}
