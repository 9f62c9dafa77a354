import { requests } from "../../../abi/lttng/requests.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import { loadModules, modules } from "./tracer/modules.ts";
import { CellTotals, hitsIn } from "./counters/cell-totals.ts";
import { CALIBRATION_FUNCTION, type Tracer, calibrationProbe } from "./tracer/tracer.ts";
import { kprobesOff } from "./tracer/refusal.ts";
import { channelOf, recordEvent } from "./tracer/channel.ts";
import { nanosecondsPerCall, type Calibration } from "../../../counting/calibration.ts";

const timeCalls = (tracer: Tracer, hits: number): number =>
  nanosecondsPerCall(() => tracer.callCalibrationFunction(), hits);

function whileCounted(tracer: Tracer, kind: "kprobe" | "kretprobe", hits: number): Promise<number> {
  return withCleanup((cleanup) => {
    const totals = cleanup.own(new CellTotals(tracer, true));
    totals.attach(kind, [{ target: calibrationProbe(kind), cell: kind }]);
    const nanoseconds = timeCalls(tracer, hits);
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
    return timeCalls(tracer, hits);
  });
}

export async function calibrate(tracer: Tracer, hits: number): Promise<Calibration[]> {
  // The first loop only warms up the JIT.
  timeCalls(tracer, hits);
  const baselineNs = timeCalls(tracer, hits);
  const calibrations: Calibration[] = [];
  for (const kind of ["kprobe", "kretprobe"] as const) {
    const countable = kind === "kprobe" || tracer.dialect.kretprobeNotifiers;
    const probedNs = await (countable ? whileCounted(tracer, kind, hits) : whileRecorded(tracer, hits));
    calibrations.push({ probe: `${kind}:${CALIBRATION_FUNCTION}`, hits, baselineNs, probedNs });
  }
  return calibrations;
}
