import { HitctlError } from "../../../../common/errors.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { EventInfo } from "../../../../query/event.ts";
import type { Peer } from "../protocol/peer.ts";
import type { ActiveRule } from "./active-rule.ts";
import { CoverageGaps, type GapDetails } from "./coverage-gaps.ts";
import { UserSlots, type HitHandler } from "./slots.ts";

const MAX_TYPE_MISMATCHES = 8;

/** A counter or a notifier, as the session daemon sees it: its rules, its slots, and what was learnt of its events. */
export class UstObject {
  /** Empty while the object is disabled. */
  rules: readonly ActiveRule[] = [];
  readonly gaps = new CoverageGaps();
  /** The matching tracepoints whose providers were found in some application, with their fields where known. */
  readonly seen = new Map<string, EventInfo>();
  /** Names that loaded too late to be told apart in one application, and are asked for by name in the next. */
  readonly learnt = new Set<string>();
  /** The errors of expressions that did not fit a tracepoint of an application that came later, by message. */
  readonly typeMismatches = new Map<string, HitctlError>();
  /** The hits on which an expression could not be evaluated. Shadow notifiers can make it negative for a moment. */
  unevaluated = 0n;
  /** Whether a shadow notifier has had a hit. */
  hadUncheckedHits = false;
  /** Whether some application has counted through a notifier's pipe, which it could close. */
  usedNotifiers = false;
  /** An application can write anywhere in the memory that it is given, so each user has slots of their own. */
  private readonly slotsByUser = new Map<number, UserSlots>();

  constructor(
    private readonly notice: (message: string) => void,
    /** Takes the hits that come when no slot is left. */
    private readonly onOverflow: HitHandler,
  ) {}

  slotsOf(uid: number): UserSlots {
    const slots = this.slotsByUser.get(uid) ?? new UserSlots(this.onOverflow);
    this.slotsByUser.set(uid, slots);
    return slots;
  }

  /** Passes on what the slots have gained since the last call. */
  collect(): void {
    for (const slots of this.slotsByUser.values()) slots.collect();
  }

  /** Takes the last hits of the rules that are no longer in `rules`, and ignores any that forked children add. */
  retireUnused(): void {
    const inUse = new Set(this.rules.flatMap(({ id, slotOwner }) => [id, slotOwner]));
    for (const slots of this.slotsByUser.values()) slots.retire((owner) => !inUse.has(owner));
  }

  /** Compiles an expression for an application that came later. An error is noted, and gives undefined. */
  unlessMismatch<T>(compile: () => T, onError?: (message: string) => void): T | undefined {
    try {
      return compile();
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      onError?.(error.message);
      if (this.typeMismatches.has(error.message) || this.typeMismatches.size >= MAX_TYPE_MISMATCHES) return undefined;
      this.typeMismatches.set(error.message, error);
      this.notice(error.message);
      return undefined;
    }
  }

  /** Notes that hits of a process were missed. By default more will be for as long as the process runs. */
  missed(peer: Peer, reason: string, details?: GapDetails): void {
    this.gaps.add(`${peer.label} was not fully counted: ${reason}`, { stillHolds: () => peer.isRunning, ...details });
  }

  close(): void {
    for (const slots of this.slotsByUser.values()) slots.close();
    this.slotsByUser.clear();
  }

  protected coverageCaveats(unreadable: bigint): Caveat[] {
    if (unreadable === 0n) return this.gaps.caveats();
    const causes = [...this.typeMismatches.keys()].join("; ") || "their library loaded too late to be examined";
    const message = `${unreadable} hits could not be matched against the probe and its expressions: ${causes}`;
    return [...this.gaps.caveats(), { code: "unreadable", message }];
  }
}
