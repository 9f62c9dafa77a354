import { auditArchitectures } from "../../abi/ptrace.ts";
import { isTrampolineCall, syscallEvents, type SyscallEvent, type SyscallField } from "../../query/syscall-events.ts";
import { type EventPlan, planEvent } from "../../query/plan.ts";
import type { Query } from "../../query/query.ts";
import { isSyscallProbe, matchedSyscalls } from "../../query/probe.ts";

export type CallPlan = EventPlan<SyscallField> & { event: SyscallEvent };

/** One system call of one ABI, and the plans for its two ends. */
export interface Syscall {
  name: string;
  abi: SyscallEvent["abi"];
  /** Undefined for `unknown`. */
  number: number | undefined;
  entry?: CallPlan;
  exit?: CallPlan;
}

/** Every system call, with a plan where the query counts it. Making it checks the probes and expressions. */
export class CallTable {
  private readonly tables = {
    native: new Map<number | undefined, Syscall>(),
    compat: new Map<number | undefined, Syscall>(),
  };
  private readonly nativeArchitecture = auditArchitectures[process.arch]?.native;

  constructor(query: Query) {
    const events = query.probes.filter(isSyscallProbe).flatMap(matchedSyscalls);
    for (const { shortName, abi, number } of syscallEvents({ kind: "syscall", name: "*" })) {
      this.tables[abi].set(number, { name: shortName, abi, number });
    }
    for (const event of events) {
      if (isTrampolineCall(event)) continue;
      const syscall = this.tables[event.abi].get(event.number);
      if (syscall) syscall[event.ret ? "exit" : "entry"] ??= { ...planEvent(query, event), event };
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
    return this.all().flatMap(({ entry, exit }) => [entry, exit].filter((plan) => plan !== undefined));
  }
}
