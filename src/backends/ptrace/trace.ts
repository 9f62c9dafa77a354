import type { HitStream, TraceRequest } from "../../counting/look.ts";
import type { Workload } from "../../workload/workload.ts";
import { CallTable } from "./call-table.ts";
import { CallRecorder } from "./recorder.ts";
import { checkReadable, seizeCommand, stacksFor } from "./run.ts";
import { SideEffects } from "./side-effects.ts";
import { Starts } from "./starts.ts";

export async function openTrace(request: TraceRequest, workload: Workload): Promise<HitStream> {
  const table = new CallTable(request.query);
  checkReadable(table.plans(), false);
  const stacks = await stacksFor(table.ends(), request.query);
  const [recorder, sideEffects] = [new CallRecorder(request, table.ends()), new SideEffects()];
  const { queue } = recorder;
  const starts = new Starts(table, recorder);
  return {
    ...recorder.columns,
    run: seizeCommand(workload, { table, counter: starts, sideEffects, stacks }),
    async peek(limit, waitMs) {
      if (queue.length === 0 && waitMs > 0) await queue.wait(waitMs);
      return { records: queue.peek(limit), lost: queue.lost };
    },
    acknowledge: async (count) => queue.acknowledge(count),
    status: async () =>
      starts.complete({
        delivered: queue.delivered,
        queued: BigInt(queue.length),
        lost: queue.lost,
        unreadable: recorder.unreadable,
        caveats: [...sideEffects.caveats(), ...(stacks?.caveats() ?? [])],
      }),
    async stop() {
      recorder.isStopped = true;
      queue.wake();
    },
    close: async () => stacks?.close(),
  };
}
