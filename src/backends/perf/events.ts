import { AttrFlag, dummyEvent, ReadFormat, USER_MODE } from "../../abi/perf-event.ts";
import { codeOf, knownEvents, type PerfEvent, PerfType } from "../../abi/perf-event-names.ts";
import { errnoOf, unlessErrno } from "../../common/errors.ts";
import { PmuEvents } from "../../counting/pmu-events.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { openPerfEvent } from "../../sys/perf/event.ts";

export const isHardware = (event: PerfEvent): boolean => event.type !== PerfType.SOFTWARE;

/** Its unit is the nanosecond. Its total includes kernel time even where its samples do not. */
export const isClock = (event: PerfEvent): boolean => !isHardware(event) && event.name.endsWith("-clock");

/** It happens in the scheduler, so narrowed to user mode it would always count 0. */
export const isKernelOnly = (event: PerfEvent): boolean =>
  !isHardware(event) && /-(switches|migrations)$/.test(event.name);

/** Opens `event` on this thread and closes it again. Returns the errno, if that failed. */
export function tryEvent(event: PerfEvent, { kernel = false, period = 0n } = {}): string | undefined {
  const flags = AttrFlag.disabled | (kernel ? 0n : USER_MODE);
  try {
    openPerfEvent({ ...codeOf(event), flags, sample_period: period }, { pid: 0, cpu: -1 }).close();
    return undefined;
  } catch (error) {
    const errno = errnoOf(error);
    if (errno === undefined) throw error;
    return errno;
  }
}

/** A refusal for want of privilege says nothing about whether an event exists. */
export const isDenial = (errno: string | undefined): boolean => errno === "EACCES" || errno === "EPERM";

export function isAvailable(event: PerfEvent): boolean {
  const errno = tryEvent(event);
  return errno === undefined || (isDenial(errno) && !isHardware(event));
}

export const availableEvents = (): PerfEvent[] => knownEvents().filter(isAvailable);

/** Those that the processor's PMUs name, under the names that `pick` gives. */
export function availablePmuEvents(pick = (pmus: PmuEvents): string[] => pmus.names()): PerfEvent[] {
  const pmus = new PmuEvents();
  return pmus.complete(pick(pmus)).filter(isAvailable);
}

/** Whether an event that counts nothing opens with these attributes. `refusals` are the errnos that mean no. */
function opens({ flags = 0n, read_format = 0 }, refusals = ["EINVAL"], target = { pid: 0, cpu: -1 }): boolean {
  const attributes = { ...dummyEvent, read_format, flags: flags | USER_MODE | AttrFlag.disabled };
  const event = unlessErrno(refusals, () => openPerfEvent(attributes, target));
  event?.close();
  return event !== undefined;
}

/** From Linux 6.0. */
export const reportsLoss = (): boolean => opens({ read_format: ReadFormat.LOST });

/** From Linux 5.12. */
export const reportsBuildIds = (): boolean => opens({ flags: AttrFlag.build_id });

export const mayWatchEveryone = (): boolean => opens({}, ["EACCES", "EPERM"], { pid: -1, cpu: onlineCpus()[0] ?? 0 });
