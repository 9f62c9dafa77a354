import { USER_MODE } from "../../abi/perf-event.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { onlineCpus, possibleCpuCount } from "../../sys/kernel/cpus.ts";
import { userOnlyCaveat } from "./access.ts";
import { Attachment, TIMES, type EventReading } from "./attach.ts";
import type { PerfScope } from "./scope.ts";
import { isClock } from "./events.ts";
import { hardwareCaveats } from "./hardware.ts";
import type { Routes } from "./routes.ts";
import { isInherited } from "./setuid.ts";
import type { CellStore } from "../../counting/cell-store.ts";
import { placeId } from "../../counting/cells.ts";
import { codeOf, type PerfEvent } from "../../abi/perf-event-names.ts";

/** One event counted over one scope, and the rules that its hits go to. */
export class CountedEvent {
  /** By token. More than one only under --coalesce-hits. */
  readonly rules = new Map<string, Routes>();
  private readonly attachment: Attachment;
  private readonly collected = new Map<number, bigint>();
  private readings: EventReading[] = [];

  constructor(
    readonly event: PerfEvent,
    readonly target: PerfScope,
    private readonly withKernel: boolean,
  ) {
    // An event on a thread can wait for an offline CPU; one on the whole CPU cannot.
    const cpus = isInherited(target) ? Array.from({ length: possibleCpuCount() }, (_, cpu) => cpu) : onlineCpus();
    const attributes = { ...codeOf(event), byCpu: event.byCpu, read_format: TIMES, flags: withKernel ? 0n : USER_MODE };
    this.attachment = new Attachment(target, [attributes], cpus);
  }

  setEnabled(enabled: boolean): void {
    this.attachment.noticeCpuChanges();
    for (const event of this.attachment.events) event.setEnabled(enabled);
  }

  /** Adds the hits since the last call to `cells`. */
  collect(cells: CellStore): void {
    this.readings = this.attachment.events.flatMap((event) => event.read());
    for (const { fd, cpu, value } of this.readings) {
      const hits = value - (this.collected.get(fd) ?? 0n);
      this.collected.set(fd, value);
      if (hits === 0n) continue;
      const reached = new Set<string>();
      for (const routes of this.rules.values()) {
        const route = routes[cpu];
        const id = route?.place && placeId(route.place);
        if (route && !(id && reached.has(id))) cells.count(route.place, cpu, hits, route.amount);
        if (id) reached.add(id);
      }
    }
  }

  caveats(): Caveat[] {
    const name = `perf:${this.event.name}`;
    return [
      ...(this.withKernel || isClock(this.event) ? [] : [userOnlyCaveat([name])]),
      ...hardwareCaveats(this.event, name, this.readings),
      ...this.attachment.caveats(),
    ];
  }

  close(): void {
    this.attachment.close();
  }
}
