import type { HitColumns, TracedHit, TraceRequest } from "../../counting/look.ts";
import { sharedNames } from "../../counting/look.ts";
import { RecordQueue } from "../../counting/record-queue.ts";
import { evaluateInteger, evaluateValue, type Hit } from "../../query/expression/evaluate.ts";
import type { Term } from "../../query/expression/typed.ts";
import { captureName, fieldTerm, ownFields } from "../../query/own-fields.ts";
import type { Field } from "./hit.ts";
import type { HitPlan } from "./planner.ts";

const DEFAULT_QUEUE_BYTES = 16 << 20;
/** About what a record takes in memory. */
const RECORD_BYTES = 256;

type Captures = { names: string[]; terms: Term<Field>[] };

/** The records of one trace. */
export class HitRecorder {
  readonly queue: RecordQueue<TracedHit>;
  readonly columns: HitColumns;
  unreadable = 0n;
  isStopped = false;
  private readonly captures = new Map<HitPlan, Captures>();
  private readonly fixed: string[];
  private readonly hasOwnFields: boolean;

  constructor({ query, bufferSize = DEFAULT_QUEUE_BYTES }: TraceRequest, plans: readonly HitPlan[]) {
    this.queue = new RecordQueue(() => {}, bufferSize);
    this.fixed = query.columns.map(({ name }) => name);
    this.hasOwnFields = query.ownFields === true;
    const { captures, varies } = sharedNames(
      this.fixed,
      plans.map((plan) => this.capturesOf(plan).names),
    );
    // With no plan yet, the events are those of a file that the command has yet to load.
    this.columns = { captures, varies: varies || (plans.length === 0 && this.hasOwnFields) };
  }

  count(plan: HitPlan, hit: Hit<Field>): void {
    if (this.isStopped) return;
    const passes = plan.filter ? evaluateInteger(plan.filter, hit) : 1n;
    if (passes === null) this.unreadable++;
    if (!passes) return;
    const { names, terms } = this.capturesOf(plan);
    this.queue.offer(RECORD_BYTES, () => ({ names, values: terms.map((term) => evaluateValue(term, hit)) }));
  }

  private capturesOf(plan: HitPlan): Captures {
    let captures = this.captures.get(plan);
    if (captures) return captures;
    const own = this.hasOwnFields ? ownFields(plan.event) : [];
    captures = { names: [...this.fixed, ...own.map(captureName)], terms: [...plan.values, ...own.map(fieldTerm)] };
    this.captures.set(plan, captures);
    return captures;
  }
}
