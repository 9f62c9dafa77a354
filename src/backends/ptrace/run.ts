import { withCleanup } from "../../common/cleanup.ts";
import type { BackendContext, CountRequest, Measurement } from "../../counting/backend.ts";
import type { Workload } from "../../workload/workload.ts";
import { HitCounter } from "./counter.ts";
import { Session } from "./session.ts";

export const openTraced = (request: CountRequest, workload: Workload, context: BackendContext): Promise<Measurement> =>
  withCleanup(async (cleanup) => {
    const session = await Session.prepare(request.query, request.perCpu, context, cleanup);
    const counter = new HitCounter(request);
    const run = await session.seize(workload, counter, counter);
    const owned = cleanup.move();
    return { run, read: (wanted) => session.complete(counter.read(wanted, session.plans)), close: () => owned.close() };
  });
