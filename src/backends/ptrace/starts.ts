/** `--since` under ptrace: keeps each start until a hit with the same values of `--match` takes it. */
import { MAX_STRING_BYTES } from "../../common/text.ts";
import { startsDroppedCaveats, type Caveat } from "../../counting/caveats.ts";
import { bytesOf, evaluateInteger } from "../../query/expression/evaluate.ts";
import { isInteger, type Term } from "../../query/expression/typed.ts";
import type { SyscallField } from "../../query/syscall-events.ts";
import type { CallPlan, CallTable } from "./call-table.ts";
import type { Call, Start } from "./call.ts";
import type { CallSink } from "./thread.ts";

const MAX_STARTS = 1 << 16;

const valueOf = (term: Term<SyscallField>, call: Call): bigint | Buffer | null =>
  isInteger(term) ? evaluateInteger(term, call) : bytesOf(term, call);

/** Stands before the counter or recorder, which gets each end that has its start. */
export class Starts implements CallSink {
  private readonly starts = new Map<string, Start>();
  private unpaired = 0n;
  private unreadable = 0n;
  private dropped = 0n;

  constructor(
    private readonly table: CallTable,
    private readonly sink: CallSink,
  ) {}

  /** Undefined if a value could not be read whole. */
  private keyOf({ match = [] }: CallPlan, call: Call): string | undefined {
    const values = match.slice(0, this.table.matched).map((term) => valueOf(term, call));
    if (values.some((value) => value === null || (typeof value !== "bigint" && value.length > MAX_STRING_BYTES)))
      return undefined;
    return values.map((value) => (typeof value === "bigint" ? value : value?.toString("hex"))).join();
  }

  count(plan: CallPlan, call: Call): void {
    if (!plan.match) return this.sink.count(plan, call);
    const key = this.keyOf(plan, call);
    if (key === undefined) return void (plan.isStart || this.unreadable++);
    const start = this.starts.get(key);
    this.starts.delete(key);
    if (plan.isStart) return this.keep(key, plan, call);
    call.start = start ?? null;
    if (start) this.sink.count(plan, call);
    else if (!plan.filter || evaluateInteger(plan.filter, call) !== 0n) this.unpaired++;
  }

  /** In a full table, the oldest start gives way. */
  private keep(key: string, { match = [] }: CallPlan, call: Call): void {
    const { matched, startNames } = this.table;
    const values = new Map(match.slice(matched).map((term, i) => [startNames[i] ?? "", valueOf(term, call)]));
    this.starts.set(key, { time: call.time, values });
    if (this.starts.size <= MAX_STARTS) return;
    this.starts.delete(this.starts.keys().next().value ?? "");
    this.dropped++;
  }

  /** Adds what never reached the sink to what that has counted. */
  complete<T extends { unreadable: bigint; caveats: Caveat[] }>(counted: T): T & { unpaired: bigint } {
    const { unpaired, dropped } = this;
    const caveats = [...counted.caveats, ...startsDroppedCaveats(dropped, unpaired)];
    if (this.table.isTimed) {
      const message =
        "each duration includes the time for which ptrace stopped the thread; --backend bpf adds far less";
      caveats.push({ code: "stops_included", message });
    }
    return { ...counted, unreadable: counted.unreadable + this.unreadable, unpaired, caveats };
  }
}
