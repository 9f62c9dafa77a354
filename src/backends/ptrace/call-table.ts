import { auditArchitectures, execCalls, forkCalls, protectingCalls } from "../../abi/ptrace.ts";
import { syscallEvents, type SyscallEvent } from "../../query/syscall-events.ts";
import { termsOf } from "../../query/plan.ts";
import { closedFields, hasClosed } from "../../query/expression/call-facts.ts";
import type { HitPlan, Planner, Totals } from "./planner.ts";

/** One system call of one ABI, and the plans for its two ends. */
export interface Syscall {
  name: string;
  abi: SyscallEvent["abi"];
  /** Undefined for `unknown`. */
  number: number | undefined;
  /** A hit that is both an end and a start is the end first. */
  entry: HitPlan[];
  exit: HitPlan[];
  /** What the entry of a close looks up for its exit. */
  keptByClose?: typeof closedFields;
  /** What a seccomp filter must show of it. `code` is both ends, but only where it makes memory executable. */
  seen: "never" | "code" | "entry" | "both";
  /** Whether the number of its entries is all that is wanted. */
  isTallied: boolean;
}

/** Seen even when not counted, to notice a debugger or a child that evades tracing. */
const alwaysWatched = ["ptrace", ...forkCalls];

/** These do not return to the instruction after theirs, or are made by the kernel. */
const untallied = ["rt_sigreturn", "restart_syscall", "exit", "exit_group"];

export interface Watched {
  calls: readonly string[];
  /** Needed only where they map code. */
  mappings: readonly string[];
}

/** Every system call, with a plan where the query counts it. */
export class CallTable {
  private readonly tables = {
    native: new Map<number | undefined, Syscall>(),
    compat: new Map<number | undefined, Syscall>(),
  };
  private readonly architectures = auditArchitectures[process.arch];

  constructor(planner: Planner, watched: Watched, totals: Totals | undefined) {
    for (const { shortName: name, abi, number } of syscallEvents({ kind: "syscall", name: "*" })) {
      this.tables[abi].set(number, { name, abi, number, entry: [], exit: [], seen: "never", isTallied: false });
    }
    for (const [event, plan] of [...planner.ends, ...planner.starts])
      if ("abi" in event) this.add(event as SyscallEvent, plan);
    // A restart is only understood together with the call that it restarts.
    const seesAll = this.all().some(({ name, entry }) => name === "restart_syscall" && entry.length > 0);
    for (const syscall of this.all()) {
      const { name, abi, number, entry, exit } = syscall;
      const [isWanted, mapsCode] = [seesAll || entry.length > 0, watched.mappings.includes(name)];
      // Only on x86-64 do the registers tell afterwards that a signal has interrupted a call.
      const needsExit = process.arch !== "x64" || abi !== "native" || execCalls.includes(name) || mapsCode;
      if (exit.length > 0 || alwaysWatched.includes(name) || watched.calls.includes(name)) syscall.seen = "both";
      else if (isWanted) syscall.seen = needsExit ? "both" : "entry";
      else if (mapsCode) syscall.seen = protectingCalls.includes(name) ? "code" : "both";
      syscall.isTallied =
        syscall.seen === "entry" &&
        number !== undefined &&
        !untallied.includes(name) &&
        totals !== undefined &&
        entry.every((plan) => totals.takesTotalOf(plan));
    }
  }

  private add(event: SyscallEvent, plan: HitPlan): void {
    const syscall = this.tables[event.abi].get(event.number);
    if (!syscall) return;
    const plans = syscall[event.ret ? "exit" : "entry"];
    if (plans.every(({ isStart }) => isStart !== plan.isStart)) plans.push(plan);
    if (hasClosed(event)) {
      const used = termsOf(plan).map((term) => term.op === "field" && term.field.name);
      syscall.keptByClose = closedFields.filter(({ name }) => used.includes(name));
    }
  }

  /** Undefined for an ABI that this back end does not follow. */
  find(architecture: number, number: number): Syscall | undefined {
    const { native, compat } = this.architectures ?? {};
    if (architecture !== native && architecture !== compat) return undefined;
    const table = architecture === native ? this.tables.native : this.tables.compat;
    return table.get(number) ?? table.get(undefined);
  }

  all(): Syscall[] {
    return [...this.tables.native.values(), ...this.tables.compat.values()];
  }
}
