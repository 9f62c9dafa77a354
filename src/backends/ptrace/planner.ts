import type { EventInfo } from "../../query/event.ts";
import { closedFields, hasClosed } from "../../query/expression/call-facts.ts";
import * as pairing from "../../query/pairing.ts";
import { planEvent, termsOf, type EventPlan } from "../../query/plan.ts";
import { isSyscallProbe, matchedSyscalls, type Probe } from "../../query/probe.ts";
import { expressionsOf, type Query } from "../../query/query.ts";
import { isTrampolineCall } from "../../query/syscall-events.ts";
import type { Field, StoppedHit } from "./hit.ts";

export type TracedEvent = EventInfo<Field>;

export interface HitPlan extends EventPlan<Field> {
  /** With the fields that a start adds. */
  event: TracedEvent;
  isStart: boolean;
  /** Whether it uses the time or the arguments of its own call's entry. */
  needsEntry: boolean;
}

export interface HitSink {
  count(plan: HitPlan, hit: StoppedHit): void;
}

/** For a sink that needs only the number of some events' hits, which the command can then count by itself. */
export interface Totals {
  takesTotalOf(plan: HitPlan): boolean;
  /** A negative number takes back hits that were counted. */
  add(plan: HitPlan, hits: bigint): void;
}

/** Plans what to compute for each event's hits. Making it checks the probes and expressions. */
export class Planner {
  readonly ends = new Map<TracedEvent, HitPlan>();
  /** Those of `--since`. */
  readonly starts = new Map<TracedEvent, HitPlan>();
  readonly isTimed: boolean;
  /** A start's plan has this many values of `--match`, and then one for each of `startNames`. */
  readonly matched: number;
  readonly startNames: string[];
  private readonly atStart: Query | undefined;
  private readonly fromStart: Field[];
  private readonly usesFields: boolean;

  constructor(
    readonly query: Query,
    otherEvents: (probe: Probe) => TracedEvent[],
  ) {
    const eventsOf = (probe: Probe): TracedEvent[] =>
      isSyscallProbe(probe) ? matchedSyscalls(probe).filter((call) => !isTrampolineCall(call)) : otherEvents(probe);
    const { since } = query;
    this.atStart = since && pairing.startQuery(query, since);
    for (const event of since ? eventsOf(since.probe) : []) this.start(event);
    const kept = since ? pairing.startFields(query, since, [...this.starts.values()]) : [];
    this.fromStart = [...pairing.durationFields, ...kept].map((field) => ({ ...field, source: "unavailable" }));
    this.usesFields = expressionsOf(query).some(({ source }) => source !== "event");
    for (const event of query.probes.flatMap(eventsOf)) this.end(event);
    if (since) pairing.checkMatch(since, [...this.ends.values()], [...this.starts.values()]);
    this.isTimed = pairing.isTimed(query);
    this.matched = since?.match.length ?? 0;
    this.startNames = kept.map(({ name }) => name);
  }

  start(event: TracedEvent): HitPlan {
    const plan = this.starts.get(event) ?? this.plan(this.atStart as Query, event, true);
    this.starts.set(event, plan);
    return plan;
  }

  end(event: TracedEvent): HitPlan {
    const plan = this.ends.get(event) ?? this.plan(this.query, this.extend(event), false);
    this.ends.set(event, plan);
    return plan;
  }

  all(): HitPlan[] {
    return [...this.ends.values(), ...this.starts.values()];
  }

  private extend(event: TracedEvent): TracedEvent {
    const { since } = this.query;
    if (!this.usesFields || !(since ?? event.ret)) return event;
    const closed = !since && hasClosed(event) ? closedFields : [];
    const more = closed.map((field): Field => ({ ...field, source: "unavailable" }));
    return pairing.withFields(event, [...this.fromStart, ...more]);
  }

  private plan(query: Query, event: TracedEvent, isStart: boolean): HitPlan {
    const plan = planEvent(query, event);
    const terms = this.usesFields || query.since ? termsOf(plan) : [];
    const fromStart = terms.flatMap((term) => (term.op === "field" && term.field.needsStart ? term.field : []));
    if (query.since && fromStart.some((field) => event.args.includes(field))) throw pairing.entryLostToSince();
    return Object.assign(plan, { event, isStart, needsEntry: !query.since && fromStart.length > 0 });
  }
}
