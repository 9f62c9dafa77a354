/** Bounds a wait for another process, by what that process is doing meanwhile. */
import { procMatchesPids, readProc, statusField } from "../proc.ts";

export const TICK_MS = 100;

/** In milliseconds. */
export interface WaitLimits {
  /** While the other process is stopped, by a signal or a debugger. */
  stopped: number;
  /** While the other process sleeps, or cannot be seen. Time in which it runs or waits for the kernel is not counted. */
  asleep: number;
  total: number;
}

export interface Overdue {
  isStopped: boolean;
  seconds: number;
}

/** A deadline counts ticks and reads no clock, so time for which this process is itself suspended does not count. */
export class Deadline {
  private readonly waited: WaitLimits = { stopped: 0, asleep: 0, total: 0 };

  constructor(
    /** The process waited for; undefined or 0 if it is not known, or is in another PID namespace. */
    readonly pid: number | undefined,
    private readonly limits: WaitLimits,
  ) {}

  /** To be called every `TICK_MS`. Returns undefined while there is time left. */
  tick(): Overdue | undefined {
    const { waited, limits, pid } = this;
    const [state = "S"] = pid && procMatchesPids() ? statusField(readProc(`${pid}/status`), "State") : [];
    const isStopped = state === "T" || state === "t";
    waited.total += TICK_MS;
    waited.stopped = isStopped ? waited.stopped + TICK_MS : 0;
    waited.asleep = state === "R" || state === "D" ? waited.asleep : waited.asleep + TICK_MS;
    const isOver = waited.stopped >= limits.stopped || waited.asleep >= limits.asleep || waited.total >= limits.total;
    return isOver ? { isStopped, seconds: Math.round(waited.total / 1000) } : undefined;
  }

  /** What `answer` settles with, unless the time runs out first. */
  race<T>(answer: Promise<T>, errorFor: (overdue: Overdue) => Error): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer = setInterval(() => {
        const overdue = this.tick();
        if (!overdue) return;
        clearInterval(timer);
        reject(errorFor(overdue));
      }, TICK_MS);
      void answer.finally(() => clearInterval(timer)).then(resolve, reject);
    });
  }
}
