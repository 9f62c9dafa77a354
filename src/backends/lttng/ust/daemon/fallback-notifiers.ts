import { globMatcher } from "../../../../query/glob.ts";
import type { HitHandler, Slot, UserSlots } from "../objects/slots.ts";
import type { AppConnection } from "../protocol/app-connection.ts";
import { EnablerGroup, type Enabler } from "./enabler-group.ts";

/**
 * Wildcard notifiers beside a wildcard counter event. No command reaches a program between a library's loading and
 * its first hit, so these wait in case its provider ignores counter events: their slot is then adopted. If the
 * provider does count, they would only repeat its hits and slow them, and are replaced by ones that leave it out.
 */
export class FallbackNotifiers {
  /** The slots of the present notifiers and of those that they replaced, which forked children may still add to. */
  readonly borrowed: Slot[] = [];
  private state: "arming" | "ready" | "adopted" = "arming";
  private group: EnablerGroup | undefined;
  private readonly excluded: Set<string>;

  constructor(
    private readonly connection: AppConnection,
    private readonly slots: UserSlots,
    private readonly enablers: readonly Enabler[],
    counted: Iterable<string>,
  ) {
    this.excluded = new Set(counted);
  }

  get isAdopted(): boolean {
    return this.state === "adopted";
  }

  covers(name: string): boolean {
    return !this.excluded.has(name) && this.enablers.some(({ pattern }) => globMatcher(pattern)(name));
  }

  async arm(): Promise<void> {
    for (let armedFor = -1; armedFor < this.excluded.size;) {
      await this.release();
      const slot = this.slots.borrow();
      if (!slot) return;
      this.borrowed.push(slot);
      this.group = await EnablerGroup.open(this.connection, this.slots, "notifiers");
      armedFor = this.excluded.size;
      await this.group.add(
        this.enablers.map(({ pattern, filter, exclusions = [] }) => ({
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

  /** Makes the notifiers' hits count from now on. False if that would miss or repeat hits in process `senderPid`. */
  adopt(senderPid: number, owner: string, onHits: HitHandler): boolean {
    const slot = this.borrowed.at(-1);
    // A forked child has the notifiers of the time of its fork.
    const mayHaveOlder = senderPid !== this.connection.peer.pid && this.borrowed.length > 1;
    if (!slot || this.state === "arming" || mayHaveOlder) return false;
    if (this.state === "ready") this.slots.adopt(slot, owner, onHits);
    this.state = "adopted";
    return true;
  }

  async release(): Promise<void> {
    await this.group?.release();
    this.group = undefined;
  }
}
