import type { Call } from "./call.ts";
import type { Thread } from "./thread.ts";

export interface Fork {
  parent: Thread;
  call: Call | undefined;
}

/** A new thread at its first stop, with what made it if that is known. */
export interface Newborn {
  tid: number;
  status: number;
  fork: Fork | undefined;
}

/**
 * A new thread's first stop and its parent's fork event come in either order, so one that stops first is held here.
 * A parent that is killed makes no event: its child is an orphan once no living thread could still name it.
 */
export class NewTracees {
  private readonly held = new Map<number, number>();
  /** In a call that forks, and has named no child yet. */
  private readonly forking = new Map<Thread, Call>();
  private lostForks: (Fork & { call: Call })[] = [];

  get heldThreads(): number[] {
    return [...this.held.keys()];
  }

  hold(tid: number, status: number): void {
    this.held.set(tid, status);
  }

  /** The stop at which the thread was held, if it was. */
  take(tid: number): number | undefined {
    const status = this.held.get(tid);
    this.held.delete(tid);
    return status;
  }

  began(parent: Thread, call: Call): void {
    this.forking.set(parent, call);
  }

  /** The parent has named its child, or its call has returned. */
  finished(parent: Thread): void {
    this.forking.delete(parent);
  }

  died(parent: Thread): void {
    const call = this.forking.get(parent);
    if (!call) return;
    this.forking.delete(parent);
    // Any child that it made is traced, though it was never named.
    call.forked = true;
    this.lostForks.push({ parent, call });
  }

  takeOrphans(): Newborn[] {
    if (this.held.size === 0 || this.forking.size > 0) return [];
    this.lostForks = this.lostForks.filter(({ call: { ret } }) => ret === null || ret >= 0n);
    const orphans = [...this.held].map(([tid, status]) => ({ tid, status, fork: this.lostForks.pop() }));
    this.held.clear();
    return orphans;
  }
}
