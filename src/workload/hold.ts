/** A process of the command that has been sent SIGSTOP, so that it can be made ready for counting. */
import { setTimeout as sleep } from "node:timers/promises";
import { unlessErrno } from "../common/errors.ts";
import { readProc, readStat } from "../sys/proc.ts";

const STOP_WAIT_MS = 1000;
/** The programs that stop themselves when their child stops. */
const STOPS_WITH_CHILD = /^(su|sudo|runuser|script|nsenter|unshare)\n$/;
/** How long such an ancestor is given to follow its child into the stop. */
const ANCESTOR_WAITS_MS = [20, 200, 1000];

const isStopped = (pid: number): boolean => readStat(pid)?.state === "T";
const hasEnded = (pid: number): boolean => ["Z", "X", undefined].includes(readStat(pid)?.state);

export const resume = (pid: number): void => void unlessErrno(["ESRCH"], () => process.kill(pid, "SIGCONT"));

function ancestorsOf(pid: number): number[] {
  const parent = readStat(pid)?.ppid ?? 0;
  return parent <= 1 || parent === process.pid ? [] : [parent, ...ancestorsOf(parent)];
}

/** Runs `prepare` once the process has stopped, and lets it go on. False if someone else did so first. */
export async function whileStopped(pid: number, prepare: () => Promise<void>): Promise<boolean> {
  const ancestors = ancestorsOf(pid).filter((one) => STOPS_WITH_CHILD.test(readProc(`${one}/comm`) ?? ""));
  try {
    for (const deadline = Date.now() + STOP_WAIT_MS; !isStopped(pid) && !hasEnded(pid) && Date.now() < deadline;)
      await sleep(1);
    await prepare();
    return isStopped(pid) || hasEnded(pid);
  } finally {
    resume(pid);
    const wake = (): void => ancestors.filter(isStopped).forEach(resume);
    if (ancestors.length > 0) for (const ms of ANCESTOR_WAITS_MS) setTimeout(wake, ms).unref();
  }
}
