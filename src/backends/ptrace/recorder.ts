import type { HitColumns, TracedHit, TraceRequest } from "../../counting/look.ts";
import { sharedNames } from "../../counting/look.ts";
import { RecordQueue } from "../../counting/record-queue.ts";
import { evaluateInteger, evaluateValue, type Hit } from "../../query/expression/evaluate.ts";
import type { Term } from "../../query/expression/typed.ts";
import { captureName, fieldTerm, ownFields } from "../../query/own-fields.ts";
import type { SyscallField } from "../../query/syscall-events.ts";
import type { CallPlan } from "./call-table.ts";

const DEFAULT_QUEUE_BYTES = 16 << 20;
/** About what a record takes in memory. */
const RECORD_BYTES = 256;

/** The records of one trace. */
export class CallRecorder {
  readonly queue: RecordQueue<TracedHit>;
  readonly columns: HitColumns;
  unreadable = 0n;
  isStopped = false;
  private readonly captures = new Map<CallPlan, { names: string[]; terms: Term<SyscallField>[] }>();

  constructor({ query, bufferSize = DEFAULT_QUEUE_BYTES }: TraceRequest, plans: readonly CallPlan[]) {
    this.queue = new RecordQueue(() => {}, bufferSize);
    const fixed = query.columns.map(({ name }) => name);
    for (const plan of plans) {
      const own = query.ownFields ? ownFields(plan.event) : [];
      this.captures.set(plan, {
        names: [...fixed, ...own.map(captureName)],
        terms: [...plan.values, ...own.map(fieldTerm)],
      });
    }
    this.columns = sharedNames(
      fixed,
      [...this.captures.values()].map(({ names }) => names),
    );
  }

  count(plan: CallPlan, hit: Hit<SyscallField>): void {
    const captures = this.captures.get(plan);
    if (this.isStopped || !captures) return;
    const passes = plan.filter ? evaluateInteger(plan.filter, hit) : 1n;
    if (passes === null) this.unreadable++;
    if (!passes) return;
    const { names, terms } = captures;
    this.queue.offer(RECORD_BYTES, () => ({ names, values: terms.map((term) => evaluateValue(term, hit)) }));
  }
}
