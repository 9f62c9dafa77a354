/** Turns a thread's stop at a breakpoint into the hits of the probes that are there. */
import type { Registers } from "../../../sys/child/registers.ts";
import type { HitPlace, Known } from "../hit.ts";
import type { HitSink } from "../planner.ts";
import type { SideEffects } from "../side-effects.ts";
import type { Hook } from "./file-probes.ts";
import { returnAddressOf, type Ended, type OpenCalls } from "./open-calls.ts";
import type { Breakpoint, PlacedProbes } from "./placed.ts";
import { ProbeHit } from "./probe-hit.ts";
import { watchReturnTo } from "./return-watch.ts";

export interface Counting {
  counter: HitSink;
  sideEffects: SideEffects;
  placed: PlacedProbes;
  calls: OpenCalls;
  known: Known;
}

export function countHits(registers: Registers, { probe, stepRoom: { bits } }: Breakpoint, counting: Counting): void {
  const { counter, sideEffects, placed, calls, known } = counting;
  const { tid, pc } = registers;
  const hitOf = ({ site }: Hook, place: HitPlace): ProbeHit => new ProbeHit(registers, site, known, place, bits);
  const count = ({ hook, start }: Ended, place: HitPlace): void => {
    const hit = hitOf(hook, place);
    hit.start = start;
    for (const plan of hook.plans) counter.count(plan, hit);
  };
  for (const address of placed.planted.get(pc)?.watches ?? []) {
    const ended = calls.take(registers, address, bits);
    if (address === pc) for (const call of ended) count(call, "left");
  }
  const { bias = 0, site } = probe ?? {};
  for (const hook of site?.hooks ?? []) {
    const { exit, shortName } = hook.site;
    if (hook.isEntry) {
      const hit = hitOf(hook, "inside");
      calls.begin(registers, hook, bias, { time: hit.time, values: hit.keptArguments() });
    } else if (!exit) {
      count({ hook, start: null }, "inside");
    } else {
      const ended = calls.pass(registers, hook, bias, bits);
      if (ended) count(ended, "leaving");
      if (exit.role === "swap" && !watchReturnTo(tid, returnAddressOf(registers, bits), placed))
        sideEffects.unseenReturn(tid, shortName);
    }
  }
}
