/** `--since` under ptrace: keeps each start until a hit with the same values of `--match` takes it. */
import { MAX_STRING_BYTES } from "../../common/text.ts";
import { startsDroppedCaveats, type Caveat } from "../../counting/caveats.ts";
import { bytesOf, evaluateInteger } from "../../query/expression/evaluate.ts";
import { isInteger, type Term } from "../../query/expression/typed.ts";
import type { Field, Start, StoppedHit } from "./hit.ts";
import type { HitPlan, HitSink, Planner } from "./planner.ts";

export const MAX_STARTS = 1 << 16;

const valueOf = (term: Term<Field>, hit: StoppedHit): bigint | Buffer | null =>
  isInteger(term) ? evaluateInteger(term, hit) : bytesOf(term, hit);

/** Stands before the counter or recorder, which gets each end that has its start. */
export class Starts implements HitSink {
  private readonly starts = new Map<string, Start>();
  private unpaired = 0n;
  private unreadable = 0n;
  private dropped = 0n;

  constructor(
    private readonly planner: Planner,
    private readonly sink: HitSink,
  ) {}

  /** Undefined if a value could not be read whole. */
  private keyOf({ match = [] }: HitPlan, hit: StoppedHit): string | undefined {
    const values = match.slice(0, this.planner.matched).map((term) => valueOf(term, hit));
    if (values.some((value) => value === null || (typeof value !== "bigint" && value.length > MAX_STRING_BYTES)))
      return undefined;
    return values.map((value) => (typeof value === "bigint" ? value : value?.toString("hex"))).join();
  }

  count(plan: HitPlan, hit: StoppedHit): void {
    if (!plan.match) return plan.needsEntry ? this.end(plan, hit) : this.sink.count(plan, hit);
    const key = this.keyOf(plan, hit);
    if (key === undefined) return void (plan.isStart || this.unreadable++);
    const start = this.starts.get(key);
    this.starts.delete(key);
    if (plan.isStart) return this.keep(key, plan, hit);
    hit.start = start ?? null;
    this.end(plan, hit);
  }

  private end(plan: HitPlan, hit: StoppedHit): void {
    if (hit.start) this.sink.count(plan, hit);
    else if (!plan.filter || evaluateInteger(plan.filter, hit) !== 0n) this.unpaired++;
  }

  /** In a full table, the oldest start gives way. */
  private keep(key: string, { match = [] }: HitPlan, hit: StoppedHit): void {
    const { matched, startNames } = this.planner;
    const values = new Map(match.slice(matched).map((term, i) => [startNames[i] ?? "", valueOf(term, hit)]));
    this.starts.set(key, { time: hit.time, values });
    if (this.starts.size <= MAX_STARTS) return;
    this.starts.delete(this.starts.keys().next().value ?? "");
    this.dropped++;
  }

  /** Adds what never reached the sink to what that has counted. */
  complete<T extends { unreadable: bigint; caveats: Caveat[] }>(counted: T): T & { unpaired: bigint } {
    const { unpaired, dropped } = this;
    const caveats = [...counted.caveats, ...startsDroppedCaveats(dropped, unpaired)];
    if (this.planner.isTimed) {
      const message =
        "each duration includes the time for which ptrace stopped the thread; --backend bpf adds far less";
      caveats.push({ code: "stops_included", message });
    }
    return { ...counted, unreadable: counted.unreadable + this.unreadable, unpaired, caveats };
  }
}
