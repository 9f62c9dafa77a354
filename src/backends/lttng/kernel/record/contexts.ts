import { readSync } from "node:fs";
import { u64 } from "../../../../abi/layout.ts";
import { ContextType } from "../../../../abi/lttng/enums.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { context as contextStruct } from "../../../../abi/lttng/structs.ts";
import { Cleanup, closingAfter } from "../../../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../../../common/errors.ts";
import type { RecordContext, TaskContext } from "../../../../counting/recording.ts";
import { onlineCpus } from "../../../../sys/kernel/cpus.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { openPerfEvent } from "../../../../sys/perf/event.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { Tracer } from "../tracer/tracer.ts";
import { ensurePrioIsSafe } from "../events/tracer-event.ts";
import type { PerfEvent } from "../../../../abi/perf-event-names.ts";

const contextTypes: Record<TaskContext, number> = {
  pid: ContextType.CONTEXT_PID,
  tid: ContextType.CONTEXT_TID,
  ppid: ContextType.CONTEXT_PPID,
  vpid: ContextType.CONTEXT_VPID,
  vtid: ContextType.CONTEXT_VTID,
  vppid: ContextType.CONTEXT_VPPID,
  comm: ContextType.CONTEXT_PROCNAME,
  prio: ContextType.CONTEXT_PRIO,
  nice: ContextType.CONTEXT_NICE,
};

/** The `pinned` flag of perf_event_attr. */
const PINNED = 1n << 2n;

/** Opens the counter as the tracer would. One that is pinned and finds no room on the CPU reads as empty. */
function canCount({ type, config }: PerfEvent, cpu: number, cleanup: Cleanup): boolean {
  const open = (): Descriptor => cleanup.own(openPerfEvent({ type, config, flags: PINNED }, { pid: -1, cpu }));
  const counter = unlessErrno(["ENOENT", "ENODEV", "EOPNOTSUPP", "EINVAL", "EBUSY", "ENOSPC"], open);
  return counter !== undefined && readSync(counter.fd, Buffer.alloc(u64.size)) === u64.size;
}

/** When the tracer fails to open a counter on some CPU, it releases a null pointer, and the kernel crashes. */
function tryCounters(counters: PerfEvent[]): void {
  for (const cpu of onlineCpus()) {
    const refused = closingAfter(new Cleanup(), (cleanup) => counters.find((one) => !canCount(one, cpu, cleanup)));
    if (!refused) continue;
    throw new HitctlError("UNSUPPORTED", `CPU ${cpu} has no counter to spare for perf:${refused.name}`, {
      hint: "hardware counters are few, and absent from most virtual machines; perf:cpu-clock needs none",
    });
  }
}

function describe(context: RecordContext): Buffer {
  if (context.kind !== "perf") return contextStruct.encode({ ctx: contextTypes[context.kind] });
  const { type, config, name } = context;
  // The field has the name that lttng-tools gives it, which viewers know.
  const perf_counter = { type, config, name: `perf_cpu_${name.replace(/\/$/, "").replace(/\W/g, "_")}` };
  return contextStruct.encode({ ctx: ContextType.CONTEXT_PERF_COUNTER, u: { perf_counter } });
}

/** Adds each context once, however often it is named. */
export function addContexts(tracer: Tracer, channel: Handle, contexts: RecordContext[]): void {
  const distinct = new Map(contexts.map((context) => [context.kind === "perf" ? context.name : context.kind, context]));
  if (distinct.has("prio")) ensurePrioIsSafe(tracer);
  tryCounters([...distinct.values()].filter((context) => context.kind === "perf"));
  for (const context of distinct.values()) channel.send(requests.CONTEXT, describe(context));
}
