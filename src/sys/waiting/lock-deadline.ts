import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { LockTimeout } from "../../common/errors.ts";
import { Deadline, TICK_MS, type Overdue, type WaitLimits } from "./deadline.ts";
import { readProc } from "../proc.ts";

const SLOW_MS = 5000;
const LOCK_LIMITS: WaitLimits = { stopped: 8000, asleep: 60_000, total: 600_000 };

/** The process that has the lock, where /proc tells. */
function ownerOf(path: string): number | undefined {
  const inode = statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;
  const line = new RegExp(`^\\d+: FLOCK +\\w+ +WRITE (\\d+) \\w+:\\w+:${inode} `, "m").exec(readProc("locks") ?? "");
  return line ? Number(line[1]) : undefined;
}

const ownerText = (pid: number | undefined): string => (pid ? `process ${pid}` : "another process");

function stillLocked(path: string, pid: number | undefined, { isStopped, seconds }: Overdue): LockTimeout {
  const doing = isStopped ? "is stopped while it has" : `has kept, for ${seconds} s,`;
  return new LockTimeout("IN_USE", `${ownerText(pid)} ${doing} the lock ${path}`, {
    hint: isStopped ? `continue it with kill -CONT ${pid}, or end it` : "try again when it has finished, or end it",
  });
}

/** Polls `attempt`, or throws a LockTimeout. Each owner gets the whole time, so a long queue that moves is waited out. */
export async function pollLock<T>(
  path: string,
  attempt: () => T | undefined,
  onSlow?: (owner: string) => void,
): Promise<T> {
  let deadline: Deadline | undefined;
  let waited = 0;
  let nextTick = TICK_MS;
  for (let delay = 1; ; delay = Math.min(delay * 2, 32)) {
    const lock = attempt();
    if (lock) return lock;
    waited += delay;
    if (waited >= nextTick) {
      nextTick += TICK_MS;
      const owner = ownerOf(path);
      if (!deadline || deadline.pid !== owner) deadline = new Deadline(owner, LOCK_LIMITS);
      const overdue = deadline.tick();
      if (overdue) throw stillLocked(path, owner, overdue);
      if (nextTick === SLOW_MS) onSlow?.(ownerText(owner));
    }
    await sleep(delay);
  }
}
