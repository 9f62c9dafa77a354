import { release } from "node:os";
import { AttrFlag, dummyEvent, USER_MODE } from "../../abi/perf-event.ts";
import { unlessErrno } from "../../common/errors.ts";
import { plural } from "../../common/text.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { openPerfEvent } from "../../sys/perf/event.ts";
import { ensureUsable, howToAllow, mayWatchKernel, paranoidLevel } from "./access.ts";
import { availableEvents, isHardware, reportsLoss } from "./events.ts";
import { feature, type Diagnosis } from "../../counting/diagnosis.ts";

function mayWatchEveryone(): boolean {
  const attributes = { ...dummyEvent, flags: USER_MODE | AttrFlag.disabled };
  const event = unlessErrno(["EACCES", "EPERM"], () =>
    openPerfEvent(attributes, { pid: -1, cpu: onlineCpus()[0] ?? 0 }),
  );
  event?.close();
  return event !== undefined;
}

export function diagnose(): Diagnosis {
  ensureUsable();
  const events = availableEvents();
  const hardware = events.filter(isHardware).length;
  return {
    works: true,
    summary: `${plural(events.length, "event")}; perf_event_paranoid is ${paranoidLevel()}`,
    features: [
      feature("hardware events", hardware > 0, plural(hardware, "event"), "none here, so cpu-clock takes the samples"),
      feature("kernel mode", mayWatchKernel(), "allowed", howToAllow(1)),
      feature("whole system", mayWatchEveryone(), "allowed", howToAllow(0)),
      feature("lost sample count", reportsLoss(), "always known", "unknown while a ring is full, before Linux 6.0"),
    ],
    versions: { kernel: release() },
  };
}
