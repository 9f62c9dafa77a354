import { release } from "node:os";
import { plural } from "../../common/text.ts";
import { ensureUsable, howToAllow, mayWatchKernel, paranoidLevel } from "./access.ts";
import { availableEvents, isHardware, mayWatchEveryone, reportsLoss } from "./events.ts";
import { feature, type Diagnosis } from "../../counting/diagnosis.ts";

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
