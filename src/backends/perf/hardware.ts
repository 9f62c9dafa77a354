/** How many counters the processor has, and what may be wrong with the total of a hardware event. */
import type { PerfEvent } from "../../abi/perf-event-names.ts";
import { AttrFlag, USER_MODE } from "../../abi/perf-event.ts";
import { Cleanup, closingAfter } from "../../common/cleanup.ts";
import { unlessErrno } from "../../common/errors.ts";
import { listOf } from "../../common/text.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { MAX_COUNTERS } from "../../counting/sampler.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { openPerfEvent } from "../../sys/perf/event.ts";
import { readPmus } from "../../sys/perf/pmus.ts";
import type { EventReading } from "./attach.ts";
import { isHardware } from "./events.ts";

/** The events of a group run together, so the kernel refuses the first one for which no counter is left. */
function largestGroup({ type, config }: PerfEvent, cpu: number): number {
  return closingAfter(new Cleanup(), (cleanup) => {
    let leader: number | undefined;
    for (let size = 0; size < MAX_COUNTERS; size++) {
      // Arm's driver sets no counter aside for a disabled leader, unless that waits for an execve.
      const flags = USER_MODE | (leader === undefined ? AttrFlag.disabled | AttrFlag.enable_on_exec : 0n);
      const event = unlessErrno(["EINVAL", "ENOSPC", "ENOENT"], () =>
        openPerfEvent({ type, config, flags }, { pid: 0, cpu, leader }),
      );
      if (!event) return size;
      cleanup.own(event);
      leader ??= event.fd;
    }
    return MAX_COUNTERS;
  });
}

/** How many copies of `event` can count at once, on the kind of core that has the fewest counters. */
export function countersFor(event: PerfEvent): number {
  const online = onlineCpus();
  const oneOfEachKind = readPmus().cores.flatMap(({ cpus }) => cpus?.find((cpu) => online.includes(cpu)) ?? []);
  return Math.min(...(oneOfEachKind.length > 0 ? oneOfEachKind : [-1]).map((cpu) => largestGroup(event, cpu)));
}

/**
 * Whether a hardware event had to share its counter. A thread's event on one CPU is "enabled" wherever the thread
 * runs, so its running times add up over the CPUs.
 */
export function wasMultiplexed(readings: readonly EventReading[]): boolean {
  const groups = new Map<string, { enabled: bigint; running: bigint }>();
  for (const { thread, cpu, time_enabled, time_running } of readings) {
    const key = thread < 0 ? `cpu ${cpu}` : `thread ${thread}`;
    const { enabled, running } = groups.get(key) ?? { enabled: time_enabled, running: 0n };
    groups.set(key, { enabled: time_enabled < enabled ? time_enabled : enabled, running: running + time_running });
  }
  return [...groups.values()].some(({ enabled, running }) => running < enabled);
}

/** `name` is the event as the result calls it. */
export function hardwareCaveats(event: PerfEvent, name: string, readings: readonly EventReading[]): Caveat[] {
  if (!isHardware(event)) return [];
  const caveats: Caveat[] = [];
  if (event.isPartial) {
    const cpus = listOf([...(event.byCpu?.keys() ?? [])].map((cpu) => `CPU ${cpu}`));
    caveats.push({ code: "not_followed", message: `${name} counts only on ${cpus}, and misses what ran elsewhere` });
  }
  // A thread's time on a CPU that lacks the event looks the same as time without a counter.
  if (wasMultiplexed(event.isPartial ? readings.filter(({ thread }) => thread < 0) : readings)) {
    const message = `${name} shared a hardware counter and ran for part of the time only; use fewer events at once`;
    caveats.push({ code: "multiplexed", message });
  }
  if (event.isCoded && readings.every(({ value }) => value === 0n)) {
    const message = `${name} has counted nothing, as would a code that this processor lacks; check it in the manual`;
    caveats.push({ code: "code_unchecked", message: `${message} of the processor` });
  }
  return caveats;
}
