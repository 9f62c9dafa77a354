import type { Bytecode } from "../../../../abi/lttng/bytecode.ts";
import type { Protocol } from "../../../../abi/ust/structs.ts";
import type { Query } from "../../../../query/query.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { assumedEvent, eventFor, filterSelectors, type FilterSelectors } from "../tracepoints/expressions.ts";
import type { KnownTracepoint } from "../tracepoints/tracepoint.ts";
import { patternsOf, type Pattern } from "../tracepoints/pattern.ts";
import { scopeTest } from "./scope.ts";
import type { HitHandler } from "./slots.ts";

/** Where the hits of one tracepoint go. */
export interface Destination {
  /** Equal for destinations that add the same amount to the same cells, and so can share a slot. */
  id: string;
  onHits: HitHandler;
}

/** What a notifier's records hold. Each record carries the token, which tells hitctl how to decode its captures. */
export interface RecordFormat {
  token: number;
  captures: readonly Bytecode[];
}

/** What a counter or notifier does with the hits of one rule. */
export interface Delivery {
  /** `name` is undefined for the tracepoints whose names cannot be learnt. */
  destination(name: string | undefined): Destination;
  /** Set if hits coalesce: rules that have the same value send any tracepoint to the same cell. */
  coalescingGroup?: string;
  /** Set for a notifier, whose destination takes the hits that are lost. */
  records?: {
    pipe(uid: number, protocol: Protocol): Descriptor;
    format(known: KnownTracepoint, sharesIds: boolean): RecordFormat;
    /** Throws if a capture does not fit the tracepoint. */
    check(known: KnownTracepoint, sharesIds: boolean): void;
  };
}

let lastRuleId = 0;

/** The event rule of a counter or notifier, from the time that it is enabled until it is disabled or detached. */
export class ActiveRule {
  readonly id = String(++lastRuleId);
  readonly patterns: readonly Pattern[];
  /** Set once the applications that already ran have been reached. One that registers late then has missed hits. */
  settled = false;

  constructor(
    readonly query: Query,
    readonly delivery: Delivery,
    readonly covers = scopeTest(query.scope),
  ) {
    this.patterns = patternsOf(query.probes);
    // Throws for a mistake that no tracepoint's fields could put right.
    if (query.filter) filterSelectors(query.filter, assumedEvent([query.filter]), true);
  }

  /** The name that the rule's slots are retired under. Coalescing rules share their slots. */
  get slotOwner(): string {
    return this.delivery.coalescingGroup === undefined ? this.id : "";
  }

  /** Undefined if the filter needs more than is `known` of the tracepoint. Throws if it does not fit the fields. */
  filterFor(known: KnownTracepoint, sharesIds: boolean): FilterSelectors | undefined {
    const { filter } = this.query;
    if (!filter) return { accept: true, evaluated: () => true };
    const event = eventFor(filter, known);
    return event && filterSelectors(filter, event, sharesIds);
  }

  /** Throws if the filter or a capture does not fit the tracepoint. */
  check(known: KnownTracepoint, sharesIds: boolean): void {
    this.filterFor(known, sharesIds);
    this.delivery.records?.check(known, sharesIds);
  }

  matches(name: string): boolean {
    return this.patterns.some((pattern) => pattern.matches(name));
  }
}
