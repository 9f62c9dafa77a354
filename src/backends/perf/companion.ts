/** Counting `perf:` events beside the probes of another back end. */
import type { PerfEvent } from "../../abi/perf-event-names.ts";
import { closingOnFailure } from "../../common/cleanup.ts";
import { listOf } from "../../common/text.ts";
import type { Companion, CountRequest, Intrusion } from "../../counting/backend.ts";
import type { Caveat, CaveatCode } from "../../counting/caveats.ts";
import { LiveCounter, runSettings } from "../../counting/live-counter.ts";
import { isClock, isHardware, isKernelOnly } from "./events.ts";
import { PerfHitSource, planCount } from "./source.ts";

const isPageFault = ({ name }: PerfEvent): boolean => /^(page|minor|major)-faults$/.test(name);

function caveatsUnder(events: readonly PerfEvent[], { backend, stops, touchesMemory }: Intrusion): Caveat[] {
  const caveat = (code: CaveatCode, applies: (event: PerfEvent) => boolean, addition: string): Caveat[] => {
    const names = events.filter(applies).map(({ name }) => `perf:${name}`);
    const verb = names.length === 1 ? "includes" : "include";
    const message = `${listOf(names)} ${verb} ${addition}; count perf: probes alone to leave that out`;
    return names.length > 0 ? [{ code, message }] : [];
  };
  const work = `the work of the ${backend} back end's ${stops ? "probes and stops" : "probes"}`;
  return [
    ...caveat("workload_altered", (event) => stops && isKernelOnly(event), `what the ${backend} back end's stops add`),
    ...caveat(
      "probes_included",
      (event) => isClock(event) || isHardware(event) || (touchesMemory && isPageFault(event)),
      work,
    ),
  ];
}

export function companionFor({ shape, query }: CountRequest): Companion {
  const events = planCount(shape, query).routed.map(({ event }) => event);
  const settings = runSettings(shape);
  return {
    follow: (pid) =>
      closingOnFailure(new LiveCounter(settings, (cells) => new PerfHitSource(settings, cells)), ({ source }) =>
        source.attach(query, { kind: "command", pid }),
      ),
    caveatsUnder: (intrusion) => caveatsUnder(events, intrusion),
  };
}
