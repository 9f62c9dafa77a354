import { withCleanup } from "../../common/cleanup.ts";
import type { BackendContext } from "../../counting/backend.ts";
import type { HitStream, TraceRequest } from "../../counting/look.ts";
import type { Workload } from "../../workload/workload.ts";
import { HitRecorder } from "./recorder.ts";
import { Session } from "./session.ts";

export const openTrace = (request: TraceRequest, workload: Workload, context: BackendContext): Promise<HitStream> =>
  withCleanup(async (cleanup) => {
    const session = await Session.prepare(request.query, false, context, cleanup);
    const recorder = new HitRecorder(request, session.plans);
    const { queue } = recorder;
    const run = await session.seize(workload, recorder);
    const owned = cleanup.move();
    return {
      ...recorder.columns,
      run,
      async peek(limit, waitMs) {
        if (queue.length === 0 && waitMs > 0) await queue.wait(waitMs);
        return { records: queue.peek(limit), lost: queue.lost };
      },
      acknowledge: async (count) => queue.acknowledge(count),
      status: async () =>
        session.complete({
          delivered: queue.delivered,
          queued: BigInt(queue.length),
          lost: queue.lost,
          unreadable: recorder.unreadable,
        }),
      async stop() {
        recorder.isStopped = true;
        queue.wake();
      },
      close: async () => owned.close(),
    };
  });
