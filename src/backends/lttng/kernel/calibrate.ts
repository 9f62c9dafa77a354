import { requests } from "../../../abi/lttng/requests.ts";
import type { Calibration } from "../../../counting/backend.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import { loadModules, modules } from "./tracer/modules.ts";
import { CellTotals, hitsIn } from "./counters/cell-totals.ts";
import { CALIBRATION_FUNCTION, type Tracer, calibrationProbe } from "./tracer/tracer.ts";
import { kprobesOff } from "./tracer/refusal.ts";
import { channelOf, recordEvent } from "./tracer/channel.ts";

const BATCHES = 10;

/** The mean of the quickest batch, which noise has lengthened least. */
function nanosecondsPerCall(tracer: Tracer, hits: number): number {
  let best = Infinity;
  for (let done = 0; done < hits;) {
    const calls = Math.min(Math.ceil(hits / BATCHES), hits - done);
    const start = process.hrtime.bigint();
    for (let i = 0; i < calls; i++) tracer.callCalibrationFunction();
    best = Math.min(best, Number(process.hrtime.bigint() - start) / calls);
    done += calls;
  }
  return best;
}

function whileCounted(tracer: Tracer, kind: "kprobe" | "kretprobe", hits: number): Promise<number> {
  return withCleanup((cleanup) => {
    const totals = cleanup.own(new CellTotals(tracer, true));
    totals.attach(kind, [{ target: calibrationProbe(kind), cell: kind }]);
    const nanoseconds = nanosecondsPerCall(tracer, hits);
    const counted = hitsIn(totals.read())(kind);
    if (counted >= hits) return nanoseconds;
    throw kprobesOff(`a ${kind} fired ${counted} times in ${hits} calls`);
  });
}

/** On 2.13 only a channel takes a kretprobe, and for both directions. Its buffer fills at once, and stays full. */
function whileRecorded(tracer: Tracer, hits: number): Promise<number> {
  loadModules([modules.channels]);
  return withCleanup((cleanup) => {
    const session = cleanup.own(tracer.control.open(requests.SESSION));
    const channel = cleanup.own(session.open(requests.CHANNEL, channelOf()));
    recordEvent(tracer, channel, calibrationProbe("kretprobe"));
    session.send(requests.SESSION_START);
    return nanosecondsPerCall(tracer, hits);
  });
}

export async function calibrate(tracer: Tracer, hits: number): Promise<Calibration[]> {
  // The first loop only warms up the JIT.
  nanosecondsPerCall(tracer, hits);
  const baselineNs = nanosecondsPerCall(tracer, hits);
  const calibrations: Calibration[] = [];
  for (const kind of ["kprobe", "kretprobe"] as const) {
    const countable = kind === "kprobe" || tracer.dialect.kretprobeNotifiers;
    const probedNs = await (countable ? whileCounted(tracer, kind, hits) : whileRecorded(tracer, hits));
    calibrations.push({ probe: `${kind}:${CALIBRATION_FUNCTION}`, hits, baselineNs, probedNs });
  }
  return calibrations;
}
