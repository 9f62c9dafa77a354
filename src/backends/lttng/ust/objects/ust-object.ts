/** What the daemon needs to know of a counter or a notifier. */
import type { Protocol } from "../../../../abi/ust/structs.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Rule, EventRule } from "../../../../counting/counter.ts";
import type { HitctlError } from "../../../../common/errors.ts";
import type { EventInfo } from "../../../../query/event.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { Filter, type KnownTracepoint } from "../tracepoints/expressions.ts";
import { CoverageGaps } from "./coverage-gaps.ts";
import type { Enabler } from "../daemon/enabler-group.ts";
import { patternsOf, type Pattern } from "../tracepoints/pattern.ts";
import type { Peer } from "../protocol/peer.ts";
import { scopeTest } from "./scope.ts";
import { SlotMemory, type HitHandler } from "./slots.ts";

const MAX_TYPE_MISMATCHES = 8;

/** Where the hits of one tracepoint go. */
export interface Destination {
  /** The same for the same cell. */
  id: string;
  onHits: HitHandler;
}

export interface Route {
  /** `name` is undefined for the tracepoints whose names cannot be learnt. */
  destination(name: string | undefined): Destination;
  /** Set if hits coalesce: rules that have the same value send any tracepoint to the same cell. */
  coalescingGroup?: string;
  mode?: Rule["ustMode"];
  /** Set for a notifier, whose target takes the hits that are lost. */
  records?: {
    pipe(uid: number, protocol: Protocol): Descriptor;
    format(known: KnownTracepoint, sharesIds: boolean): NonNullable<Enabler["records"]>;
  };
}

let lastRuleId = 0;

/** One rule of a counter, or a notifier's trigger, from the time that it is switched on until it is switched off. */
export class ActiveRule {
  readonly id = String(++lastRuleId);
  readonly patterns: readonly Pattern[];
  readonly filter: Filter | undefined;
  readonly isScopedByProcess: boolean;
  /** False until the programs that already ran have been reached. From then on a late one has missed hits. */
  settled = false;

  constructor(
    eventRule: EventRule,
    readonly route: Route,
    readonly covers: (peer: Peer) => boolean = scopeTest(eventRule.scope),
  ) {
    this.patterns = patternsOf(eventRule.probes);
    this.isScopedByProcess = eventRule.scope.pid !== undefined || eventRule.scope.cgroup !== undefined;
    this.filter = eventRule.filter === undefined ? undefined : new Filter(eventRule.filter);
  }

  /** The owner of its slots. Coalescing rules share theirs. */
  get slotOwner(): string {
    return this.route.coalescingGroup === undefined ? this.id : "";
  }

  matches(name: string): boolean {
    return this.patterns.some((pattern) => pattern.matches(name));
  }
}

export abstract class UstObject {
  /** Empty while it is disabled. */
  rules: readonly ActiveRule[] = [];
  readonly memory = new SlotMemory((hits) => (this.dropped += hits));
  readonly gaps = new CoverageGaps();
  /** The matching tracepoints whose providers were found in some program. */
  readonly seen = new Set<string>();
  /** Those of them whose fields are known. */
  readonly described = new Map<string, EventInfo>();
  /** Names that loaded too late to be told apart in one program, and are asked for by name in the next. */
  readonly learnt = new Set<string>();
  /** How expressions did not fit the tracepoints of programs that came later. */
  readonly typeMismatches = new Map<string, HitctlError>();
  dropped = 0n;
  /** Hits on tracepoints that a filter may not fit, less those that it then judged. */
  unevaluated = 0n;
  /** Whether any such hit came, judged or not. */
  hadUncheckedHits = false;
  /** Whether some program has counted through a pipe, which it can close. */
  usedNotifiers = false;

  constructor(
    readonly label: string,
    private readonly notice: (message: string) => void,
  ) {}

  get unreadable(): bigint {
    return this.unevaluated > 0n ? this.unevaluated : 0n;
  }

  typeMismatch(error: HitctlError): void {
    if (this.typeMismatches.has(error.message) || this.typeMismatches.size >= MAX_TYPE_MISMATCHES) return;
    this.typeMismatches.set(error.message, error);
    this.notice(`${this.label}: ${error.message}`);
  }

  /** Says that hits of a process were missed, and that more will be for as long as `stillHolds`. */
  missed(
    peer: Peer,
    reason: string,
    { stillHolds = (): boolean => peer.isRunning, hint }: { stillHolds?: () => boolean; hint?: string } = {},
  ): void {
    this.gaps.add(`${peer.label} was not fully counted: ${reason}`, stillHolds, hint);
  }

  /** Throws if one of its own expressions does not fit a tracepoint. */
  check(_subject: KnownTracepoint, _sharesIds: boolean): void {}

  /** Called before a subscription is added. */
  resume(): void {}

  /** Takes the last hits of the subscriptions that it no longer has, and ignores any that forked children add. */
  retireUnused(): void {
    const inUse = new Set(this.rules.flatMap(({ id, slotOwner }) => [id, slotOwner]));
    this.memory.retire((owner) => !inUse.has(owner));
  }

  /** Called when it is removed. Programs that have yet to be told may use its descriptors until `close`. */
  stop(): void {}

  close(): void {
    this.memory.close();
  }

  protected caveats(): Caveat[] {
    if (this.unreadable === 0n) return this.gaps.caveats();
    const causes =
      [...this.typeMismatches.keys()].join("; ") || "it may not fit a tracepoint of a library that loaded late";
    const message = `${this.unreadable} hits could not be matched against the probe and filter: ${causes}`;
    return [...this.gaps.caveats(), { code: "unreadable", message }];
  }
}
