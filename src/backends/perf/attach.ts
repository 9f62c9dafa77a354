/** Opens events over a scope: one descriptor for each event, CPU and thread. */
import { openSync, readSync } from "node:fs";
import type { InputOf } from "../../abi/layout.ts";
import type { PerfEvent } from "../../abi/perf-event-names.ts";
import { AttrFlag, perfReading, perfRequests, ReadFormat, type perfEventAttr } from "../../abi/perf-event.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { unlessErrno } from "../../common/errors.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { Descriptor } from "../../sys/descriptor.ts";
import { openPerfEvent, type PerfTarget } from "../../sys/perf/event.ts";
import { ioctl } from "../../sys/portable.ts";
import { noSuchProcess } from "../sampling/source.ts";
import { cgroupFailure, openFailure } from "./access.ts";
import { threadsOf } from "../../sys/proc.ts";
import { processesOf, type PerfScope } from "./scope.ts";

export type Attributes = InputOf<typeof perfEventAttr> & { flags: bigint } & Pick<PerfEvent, "byCpu">;

export interface EventHandle {
  cpu: number;
  /** The thread that it was opened on, whose descendants it also counts; -1 for all. */
  thread: number;
  fd: number;
}

export type EventReading = ReturnType<typeof perfReading.decode> & EventHandle;

export const TIMES = ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING;

/** Attaching to a process whose threads keep changing is tried for this long. */
const SETTLE_MS = 1000;

function readHandle(handle: EventHandle): EventReading {
  const buffer = perfReading.encode();
  readSync(handle.fd, buffer, 0, buffer.length, null);
  return { ...handle, ...perfReading.decode(buffer) };
}

/** One event over a scope. It is disabled and read in the reverse of the order it is enabled in, so its times nest. */
export class OpenEvent {
  private enabled = false;

  constructor(readonly handles: EventHandle[]) {}

  setEnabled(enabled: boolean): void {
    const { number } = enabled ? perfRequests.ENABLE : perfRequests.DISABLE;
    for (const { fd } of enabled ? this.handles : this.handles.toReversed()) ioctl(fd, number);
    this.enabled = enabled;
  }

  read(): EventReading[] {
    return this.handles.toReversed().map(readHandle);
  }

  /** The CPUs on which a whole-system event has died. The kernel does not revive one whose CPU went offline. */
  deadCpus(): number[] {
    if (!this.enabled) return [];
    const stands = (before: EventReading): boolean => readHandle(before).time_enabled === before.time_enabled;
    return this.read()
      .filter(stands)
      .map(({ cpu }) => cpu);
  }
}

/** Disabled events. Those of a "command" target start by themselves at its execve. */
export class Attachment {
  events: OpenEvent[] = [];
  private readonly cleanup = new Cleanup();
  private readonly missedCpus = new Set<number>();
  /** Those that the first event was not opened on because their kind of core lacks it. */
  private readonly otherKinds: number[];
  private threadsMissed = false;

  constructor(
    private readonly target: PerfScope,
    private readonly attributes: Attributes[],
    private readonly cpus: number[],
  ) {
    this.otherKinds = onlineCpus().filter((cpu) => attributes[0]?.byCpu?.has(cpu) === false);
    try {
      this.openTarget();
    } catch (error) {
      this.close();
      if (target.kind === "command") throw openFailure(error, [target.pid ?? process.pid]);
      if (target.kind === "cgroup") throw cgroupFailure(error, target.path);
      throw openFailure(error, target.kind === "processes" ? target.pids : undefined);
    }
  }

  /** Call it before disabling as well, to see a CPU that went offline and came back. */
  noticeCpuChanges(): void {
    const online = onlineCpus();
    const covered = new Set([...(this.events[0]?.handles ?? []).map(({ cpu }) => cpu), ...this.otherKinds]);
    const dead = this.target.kind === "system" ? this.events.flatMap((event) => event.deadCpus()) : [];
    for (const cpu of online) if (!covered.has(cpu) || dead.includes(cpu)) this.missedCpus.add(cpu);
  }

  caveats(): Caveat[] {
    this.noticeCpuChanges();
    const messages = [...this.missedCpus].map((cpu) => `CPU ${cpu} came online after the start, and is not measured`);
    if (this.threadsMissed)
      messages.push("threads or processes that began while hitctl was attaching may not be measured");
    return messages.map((message) => ({ code: "not_followed", message }));
  }

  close(): void {
    this.cleanup.close();
  }

  private openTarget(): void {
    const { target } = this;
    if (target.kind === "system") return this.open([{ pid: -1 }], 0n);
    if (target.kind === "processes") return this.openProcesses(target);
    if (target.kind === "cgroup") {
      return this.open([{ pid: this.cleanup.own(new Descriptor(openSync(target.path, "r"))).fd, cgroup: true }], 0n);
    }
    // The main thread never calls execve, so only the copies that its children inherit ever count.
    this.open([{ pid: target.pid ?? process.pid }], AttrFlag.inherit | AttrFlag.enable_on_exec);
  }

  /** A thread born meanwhile may or may not have inherited the events, so only starting afresh is exact. */
  private openProcesses(target: PerfScope & { kind: "processes" }): void {
    const runningThreads = (): number[] => processesOf(target).flatMap(threadsOf);
    const deadline = Date.now() + SETTLE_MS;
    do {
      this.close();
      const threads = new Set(runningThreads());
      this.open(
        [...threads].map((thread) => ({ pid: thread })),
        AttrFlag.inherit,
      );
      this.threadsMissed = runningThreads().some((thread) => !threads.has(thread));
    } while (this.threadsMissed && Date.now() < deadline);
    if (this.events.some(({ handles }) => handles.length === 0)) throw noSuchProcess(target.pids[0] ?? 0);
  }

  private open(places: Omit<PerfTarget, "cpu">[], flags: bigint): void {
    const online = new Set(onlineCpus());
    this.events = this.attributes.map(({ byCpu, ...attributes }) => {
      const complete = { ...attributes, flags: attributes.flags | flags | AttrFlag.disabled };
      const handles: EventHandle[] = [];
      for (const place of places) {
        for (const cpu of this.cpus) {
          if (byCpu?.has(cpu) === false) continue;
          // The thread may have ended, and an offline CPU may have no counters yet.
          const harmless = online.has(cpu) ? ["ESRCH"] : ["ESRCH", "ENODEV", "ENOENT", "EINVAL"];
          const event = unlessErrno(harmless, () =>
            openPerfEvent({ ...complete, ...byCpu?.get(cpu) }, { ...place, cpu }),
          );
          if (event) handles.push({ cpu, thread: place.cgroup ? -1 : place.pid, fd: this.cleanup.own(event).fd });
        }
      }
      return new OpenEvent(handles);
    });
  }
}
