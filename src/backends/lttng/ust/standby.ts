import { globMatcher } from "../../../query/glob.ts";
import type { Application } from "./application.ts";
import { Lane } from "./lane.ts";
import type { Entry } from "./plan.ts";
import type { Sink, Slot, UserSlots } from "./slots.ts";

/**
 * Wildcard notifiers beside a wildcard counter event. No command reaches a program between a library's loading and
 * its first hit, so these wait in case its provider ignores counter events: their slot is then adopted. If the
 * provider does count, they would only repeat its hits and slow them, and are replaced by ones that leave it out.
 */
export class Standby {
  /** Those of earlier generations too, which forked children may still add to. */
  readonly borrowed: Slot[] = [];
  private state: "arming" | "ready" | "adopted" = "arming";
  private lane: Lane | undefined;
  private readonly excluded: Set<string>;

  constructor(
    private readonly application: Application,
    private readonly slots: UserSlots,
    private readonly entries: readonly Entry[],
    counted: Iterable<string>,
  ) {
    this.excluded = new Set(counted);
  }

  get isAdopted(): boolean {
    return this.state === "adopted";
  }

  covers(name: string): boolean {
    return !this.excluded.has(name) && this.entries.some(({ pattern }) => globMatcher(pattern)(name));
  }

  async arm(): Promise<void> {
    for (let armedFor = -1; armedFor < this.excluded.size;) {
      await this.release();
      const slot = this.slots.borrow();
      if (!slot) return;
      this.borrowed.push(slot);
      this.lane = await Lane.forNotifiers(this.application, this.slots);
      armedFor = this.excluded.size;
      await this.lane.add(
        this.entries.map(({ pattern, filter, exclusions = [] }) => ({
          pattern,
          filter,
          slot: slot.index,
          exclusions: [...new Set([...exclusions, ...[...this.excluded].filter(globMatcher(pattern))])],
        })),
      );
    }
    this.state = "ready";
  }

  /** Leaves `name` to its counter event. True if `arm` must now be called. */
  leaveOut(name: string): boolean {
    const wasReady = this.state === "ready";
    this.excluded.add(name);
    this.state = "arming";
    return wasReady;
  }

  /** Makes its hits count from now on. False if it would miss or repeat some in the process `senderPid`. */
  adopt(senderPid: number, owner: string, sink: Sink): boolean {
    const slot = this.borrowed.at(-1);
    // A forked child has the notifiers of the time of its fork.
    const mayHaveOlder = senderPid !== this.application.peer.pid && this.borrowed.length > 1;
    if (!slot || this.state === "arming" || mayHaveOlder) return false;
    if (this.state === "ready") this.slots.adopt(slot, owner, sink);
    this.state = "adopted";
    return true;
  }

  async release(): Promise<void> {
    const { lane } = this;
    this.lane = undefined;
    await lane?.release();
  }
}
