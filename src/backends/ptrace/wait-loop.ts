import { WNOHANG } from "../../sys/process.ts";
import { Ticker } from "../../sys/child/ticker.ts";
import { ThreadWaiter } from "../../sys/child/thread-waiter.ts";

const TICK_MS = 20;
const POLL_MS = 0.1;
const MAX_SKIPPED_POLLS = 256;
const CHANGES_BETWEEN_TURNS = 1000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface ChangeHandler {
  /** Takes one wait status. */
  handle(tid: number, status: number): void;
  /** Whether more than one thread may be stopped. */
  hasSeveral(): boolean;
  isDone(): boolean;
}

/**
 * Feeds a handler with the stops and ends of traced threads. While they keep coming it blocks in waitpid, which is the
 * fastest way, and gives the event loop a turn on every tick so that signals are passed on. When they cease, it sleeps
 * in the event loop.
 */
export class WaitLoop {
  private readonly waiter = new ThreadWaiter();
  private failedPolls = 0;
  private pollsToSkip = 0;
  private wake: (() => void) | undefined;

  /** Makes `feed` ask `isDone` again. */
  nudge(): void {
    this.wake?.();
  }

  async feed(handler: ChangeHandler): Promise<void> {
    const ticker = new Ticker(TICK_MS);
    try {
      ticker.setRunning(true);
      while (!handler.isDone()) {
        if (this.burst(handler) > 0) {
          await new Promise(setImmediate);
        } else {
          ticker.setRunning(false);
          await this.sleep(handler);
          ticker.setRunning(true);
        }
      }
    } finally {
      ticker.close();
    }
  }

  /** Handles the changes that are waiting, or with `block` the next ones. Returns how many there were. */
  round(handler: ChangeHandler, block: boolean): number {
    const first = block ? this.poll() || this.waiter.next(0) : this.waiter.next(WNOHANG);
    if (first === 0) return 0;
    // waitpid favours some threads. All are collected before any runs again, or two busy ones could starve a third.
    const batch: [number, number][] = [[first, this.waiter.status]];
    if (handler.hasSeveral()) {
      for (let tid; (tid = this.waiter.next(WNOHANG)) !== 0;) batch.push([tid, this.waiter.status]);
    }
    for (const [tid, status] of batch) handler.handle(tid, status);
    return batch.length;
  }

  /**
   * Waking an idle CPU can take longer than a whole stop, so the next change is first looked for without sleeping. That
   * would only take time from the command where the two share a CPU, so it is tried more and more seldom while it fails.
   */
  private poll(): number {
    if (this.pollsToSkip-- > 0) return 0;
    for (const end = performance.now() + POLL_MS; performance.now() < end;) {
      const tid = this.waiter.next(WNOHANG);
      if (tid === 0) continue;
      this.failedPolls = 0;
      return tid;
    }
    this.pollsToSkip = Math.min(2 ** this.failedPolls++ - 1, MAX_SKIPPED_POLLS);
    return 0;
  }

  private burst(handler: ChangeHandler): number {
    let handled = 0;
    while (handled < CHANGES_BETWEEN_TURNS && !handler.isDone()) {
      const count = this.round(handler, true);
      if (count === 0) break;
      handled += count;
    }
    return handled;
  }

  private async sleep(handler: ChangeHandler): Promise<void> {
    const listener = (): void => this.nudge();
    // A signal listener alone does not keep Node running.
    const keepAlive = setInterval(() => {}, LONGEST_TIMER_MS);
    process.on("SIGCHLD", listener);
    try {
      if (this.round(handler, false) === 0) await new Promise<void>((resolve) => (this.wake = resolve));
    } finally {
      process.off("SIGCHLD", listener);
      clearInterval(keepAlive);
    }
  }
}
