/** Decides what a profile's events mean on this machine, for this user. */
import { cpus } from "node:os";
import { sampleLp64 } from "../../abi/tprof.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { HitctlError } from "../../common/errors.ts";
import { periodOf, SAMPLES_PER_SECOND } from "../../counting/event-spec.ts";
import { MAX_COUNTERS, type EventSpec, type ProfileEvent, type SamplerInfo } from "../../counting/sampler.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { unknownEvent } from "../sampling/source.ts";
import { ensureUsable, kernelDenied, mayWatchKernel, missingEvent, userOnlyCaveat } from "./access.ts";
import {
  availableEvents,
  availablePmuEvents,
  isAvailable,
  isClock,
  isHardware,
  isKernelOnly,
  tryEvent,
} from "./events.ts";
import { countersFor } from "./hardware.ts";
import { eventNamed } from "../../counting/pmu-events.ts";
import type { PerfEvent } from "../../abi/perf-event-names.ts";

/** NetBSD's period for a processor whose frequency is not known. */
const FALLBACK_PERIOD = 400_000n;
/** The kernel runs its timer no faster than this, in nanoseconds, whatever is asked. */
const SHORTEST_CLOCK_PERIOD = 10_000n;
const LONGEST_PERIOD = 2n ** 63n - 1n;

export type PlannedEvent = ProfileEvent & { event: PerfEvent };

export function describeMachine(): SamplerInfo {
  ensureUsable();
  const events = availableEvents();
  const names = (hardware: boolean): string[] => events.filter((e) => isHardware(e) === hardware).map((e) => e.name);
  const cycles = events.find(({ name }) => name === "cycles");
  // Some hypervisors offer counters without their interrupt: those count, but cannot sample.
  const hardware = cycles !== undefined && tryEvent(cycles, { period: FALLBACK_PERIOD }) === undefined;
  return {
    version: null,
    ident: hardware ? (cpus()[0]?.model ?? "hardware") : "software",
    hardware,
    counters: (cycles && countersFor(cycles)) || MAX_COUNTERS,
    cpus: onlineCpus().length,
    recordSize: sampleLp64.size,
    defaultEvent: hardware ? "cycles" : "cpu-clock",
    tables: [
      { title: "hardware events", events: names(true) },
      { title: "software events", events: names(false) },
      { title: "PMU events", events: availablePmuEvents().map(({ name }) => name) },
    ].filter((table) => table.events.length > 0),
  };
}

function defaultPeriod(event: PerfEvent): bigint {
  if (isClock(event)) return BigInt(1e9 / SAMPLES_PER_SECOND);
  if (!isHardware(event)) return 1n;
  const megahertz = Math.max(0, ...cpus().map(({ speed }) => speed));
  return BigInt(Math.floor((megahertz * 1e6) / SAMPLES_PER_SECOND)) || FALLBACK_PERIOD;
}

function samplingPeriod(event: PerfEvent, rate: EventSpec["rate"]): bigint {
  const hertz = rate && "hertz" in rate ? rate.hertz : undefined;
  if (hertz !== undefined && isClock(event)) return BigInt(Math.round(1e9 / hertz));
  if (hertz !== undefined && event.name !== "cycles") {
    throw new HitctlError("USAGE", `-F needs a clock or cycles, whose pace is known, and not ${event.name}`, {
      hint: `write -e ${event.name},=N for a sample every N events`,
    });
  }
  const period = periodOf(rate, defaultPeriod(event));
  // A scale is rounded down twice, so ten times the default rate comes out a little short of the limit.
  const shortest = isClock(event) ? SHORTEST_CLOCK_PERIOD : 1n;
  if (period >= shortest - 1n && period <= LONGEST_PERIOD) return period < shortest ? shortest : period;
  throw new HitctlError("OUT_OF_RANGE", `${event.name} cannot take a sample every ${period} events`, {
    hint: `the period must be from ${shortest} to 2^63 - 1${isClock(event) ? " ns, so the scale at most 10" : ""}`,
  });
}

/** On a busy CPU, at most. Infinite for events that do not come at a steady pace. */
export function samplesPerSecond(events: readonly PlannedEvent[]): number {
  const rateOf = ({ event, period }: PlannedEvent): number =>
    isClock(event) || isHardware(event)
      ? (SAMPLES_PER_SECOND * Number(defaultPeriod(event))) / Number(period)
      : Infinity;
  return events.reduce((sum, event) => sum + rateOf(event), 0);
}

function resolveName(name: string, { tables }: SamplerInfo): PerfEvent {
  const known = tables.flatMap(({ events }) => events);
  const event = eventNamed(name);
  if (!event) throw unknownEvent(name, known);
  if (!isAvailable(event)) throw missingEvent(event);
  return event;
}

export function planEvents(
  specs: EventSpec[],
  info: SamplerInfo,
  sampling: boolean,
): { events: PlannedEvent[]; caveats: Caveat[] } {
  const withKernel = mayWatchKernel();
  const narrowed: string[] = [];
  const events = specs.map(({ name = info.defaultEvent, modes, rate }): PlannedEvent => {
    const event = resolveName(name, info);
    if (!withKernel && (modes?.kernel ?? isKernelOnly(event))) throw kernelDenied(event.name);
    if (modes && !(modes.user && modes.kernel) && isClock(event) && !sampling) {
      throw new HitctlError("UNSUPPORTED", `the total of ${event.name} cannot tell user from kernel mode`, {
        hint: "leave out :u and :k, or compare the samples of hitctl tprof monitor",
      });
    }
    if (!withKernel && !modes && (sampling || !isClock(event))) narrowed.push(event.name);
    const period = sampling ? samplingPeriod(event, rate) : null;
    return { event, name: event.name, period, ...(modes ?? { user: true, kernel: withKernel }) };
  });
  const caveats = narrowed.length > 0 ? [userOnlyCaveat(narrowed)] : [];
  if (sampling && !info.hardware && specs.some(({ name }) => name === undefined)) {
    caveats.push({ code: "software_clock", message: "there are no hardware counters, so cpu-clock takes the samples" });
  }
  return { events, caveats };
}
