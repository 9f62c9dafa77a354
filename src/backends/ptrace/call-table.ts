import { auditArchitectures } from "../../abi/ptrace.ts";
import { isTrampolineCall, syscallEvents, type SyscallEvent, type SyscallField } from "../../query/syscall-events.ts";
import { type EventPlan, planEvent, termsOf } from "../../query/plan.ts";
import type { EventInfo } from "../../query/event.ts";
import { closedFields, hasClosed } from "../../query/expression/call-facts.ts";
import { checkMatch, durationFields, isTimed, startFields, startQuery, withFields } from "../../query/pairing.ts";
import { expressionsOf, type Query } from "../../query/query.ts";
import { isSyscallProbe, matchedSyscalls } from "../../query/probe.ts";

export type CallPlan = EventPlan<SyscallField> & { event: EventInfo<SyscallField>; isStart?: boolean };

/** One system call of one ABI, and the plans for its two ends. */
export interface Syscall {
  name: string;
  abi: SyscallEvent["abi"];
  /** Undefined for `unknown`. */
  number: number | undefined;
  /** A hit that is both an end and a start is the end first. */
  entry: CallPlan[];
  exit: CallPlan[];
  /** What the entry of a close looks up for its exit. */
  keptByClose?: typeof closedFields;
}

function planCalls(
  query: Query,
  extend: (event: SyscallEvent) => EventInfo<SyscallField>,
): Map<SyscallEvent, CallPlan> {
  const events = query.probes.filter(isSyscallProbe).flatMap(matchedSyscalls);
  return new Map(
    events
      .filter((call) => !isTrampolineCall(call))
      .map((call) => {
        const event = extend(call);
        return [call, { ...planEvent(query, event), event }];
      }),
  );
}

/** Every system call, with a plan where the query counts it. Making it checks the probes and expressions. */
export class CallTable {
  private readonly tables = {
    native: new Map<number | undefined, Syscall>(),
    compat: new Map<number | undefined, Syscall>(),
  };
  private readonly nativeArchitecture = auditArchitectures[process.arch]?.native;

  readonly isTimed: boolean;
  /** A start's plan has this many values of `--match`, and then one for each of `startNames`. */
  readonly matched: number;
  readonly startNames: string[];

  constructor(query: Query) {
    for (const { shortName, abi, number } of syscallEvents({ kind: "syscall", name: "*" })) {
      this.tables[abi].set(number, { name: shortName, abi, number, entry: [], exit: [] });
    }
    const { since } = query;
    const atStart = since && startQuery(query, since);
    const starts = atStart ? planCalls(atStart, (event) => event) : new Map<SyscallEvent, CallPlan>();
    const kept = since ? startFields(query, since, [...starts.values()]) : [];
    const extend = (event: SyscallEvent): EventInfo<SyscallField> => {
      const fields = [...durationFields, ...kept, ...(!since && hasClosed(event) ? closedFields : [])];
      return withFields(
        event,
        fields.map((field): SyscallField => ({ ...field, source: "unavailable" })),
      );
    };
    const usesFields = expressionsOf(query).some(({ source }) => source !== "event");
    const ends = planCalls(query, (event) => (usesFields && (since ?? event.ret) ? extend(event) : event));
    if (since) checkMatch(since, [...ends.values()], [...starts.values()]);
    for (const [event, plan] of ends) this.add(event, plan);
    for (const [event, plan] of starts) this.add(event, { ...plan, isStart: true });
    [this.isTimed, this.matched, this.startNames] = [
      isTimed(query),
      since?.match.length ?? 0,
      kept.map(({ name }) => name),
    ];
  }

  private add(event: SyscallEvent, plan: CallPlan): void {
    const syscall = this.tables[event.abi].get(event.number);
    if (!syscall) return;
    const plans = syscall[event.ret ? "exit" : "entry"];
    if (plans.every(({ isStart }) => isStart !== plan.isStart)) plans.push(plan);
    if (hasClosed(event)) {
      const used = termsOf(plan).map((term) => term.op === "field" && term.field.name);
      syscall.keptByClose = closedFields.filter(({ name }) => used.includes(name));
    }
  }

  /** Undefined for an ABI that has no table, as 32-bit Arm has none. */
  find(architecture: number, number: number): Syscall | undefined {
    const table = architecture === this.nativeArchitecture ? this.tables.native : this.tables.compat;
    return table.get(number) ?? table.get(undefined);
  }

  all(): Syscall[] {
    return [...this.tables.native.values(), ...this.tables.compat.values()];
  }

  plans(): CallPlan[] {
    return this.all().flatMap(({ entry, exit }) => [...entry, ...exit]);
  }

  /** Those whose hits count. */
  ends(): CallPlan[] {
    return this.plans().filter(({ isStart }) => !isStart);
  }
}
