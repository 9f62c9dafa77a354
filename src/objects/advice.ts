/** The notices that a rule's or notifier's expressions deserve, whichever back end serves it. */
import type { BackendName } from "../counting/backend.ts";
import type { EventInfo } from "../query/event.ts";
import { bareContexts, errorSumNotices, hiddenFieldNotices } from "../query/expression/advice.ts";
import { explainFailure } from "../common/failure.ts";
import type { Probe, ProbeKind } from "../query/probe.ts";
import { localBackend } from "./backends.ts";
import { type Query, expressionsOf } from "../query/query.ts";

const kindsWithNamedFields: ProbeKind[] = ["syscall", "syscall-exit", "tracepoint", "kprobe", "function", "ust"];

/** Whoever counts everything of a kind by `pid` means the context, though a few of those events have such a field. */
const isWholeKind = (probe: Probe): boolean => probe.name === "*" && (!("provider" in probe) || probe.provider === "*");

/** None if the probe cannot be listed, since a command must not fail for want of a notice. */
async function eventsOf(backend: BackendName, probe: Probe, directory: string): Promise<EventInfo[]> {
  try {
    return await (await localBackend(backend)).list(probe, { directory });
  } catch (error) {
    if (explainFailure(error).code !== "INTERNAL") return [];
    throw error;
  }
}

export async function adviceOn(backend: BackendName, query: Query): Promise<string[]> {
  const { probes, directory, filter, sum } = query;
  const contexts = bareContexts(expressionsOf(query));
  const events: EventInfo[] = [];
  for (const probe of contexts.length > 0 ? probes : []) {
    if (kindsWithNamedFields.includes(probe.kind) && !isWholeKind(probe))
      events.push(...(await eventsOf(backend, probe, directory)));
  }
  // What a program's own function returns need not be an error number.
  const returnsErrors = probes.some(({ kind }) => kind !== "uretprobe" && kind !== "ust");
  return [...(returnsErrors ? errorSumNotices(sum, filter) : []), ...hiddenFieldNotices(contexts, events)];
}
