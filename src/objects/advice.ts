/** The notices that a rule's or notifier's probes and expressions deserve, whichever back end serves it. */
import type { BackendName } from "../counting/backend.ts";
import type { EventInfo } from "../query/event.ts";
import { bareContexts, errorSumNotices, hiddenFieldNotices } from "../query/expression/advice.ts";
import type { Expression } from "../query/expression/syntax.ts";
import { startQuery } from "../query/pairing.ts";
import { explainFailure } from "../common/failure.ts";
import { compatOnlyNotices, type Probe, type ProbeKind } from "../query/probe.ts";
import { localBackend } from "./backends.ts";
import { type Query, expressionsOf } from "../query/query.ts";

const kindsWithNamedFields: ProbeKind[] = [
  "syscall",
  "syscall-exit",
  "tracepoint",
  "kprobe",
  "kretprobe",
  "function",
  "ust",
];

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

async function hiddenFields(
  backend: BackendName,
  { probes, directory }: Query,
  expressions: Expression[],
): Promise<string[]> {
  const contexts = bareContexts(expressions);
  const events: EventInfo[] = [];
  for (const probe of contexts.length > 0 ? probes : []) {
    if (kindsWithNamedFields.includes(probe.kind) && !isWholeKind(probe))
      events.push(...(await eventsOf(backend, probe, directory)));
  }
  return hiddenFieldNotices(contexts, events);
}

export async function adviceOn(backend: BackendName, query: Query): Promise<string[]> {
  const { probes, filter, sum, since } = query;
  const atStart = since
    ? await hiddenFields(backend, { ...query, probes: [since.probe] }, expressionsOf(startQuery(query, since)))
    : [];
  // What a program's own function returns need not be an error number.
  const returnsErrors = probes.some(({ kind }) => kind !== "uretprobe" && kind !== "ust");
  return [
    ...compatOnlyNotices(probes),
    ...(returnsErrors ? errorSumNotices(sum, filter) : []),
    ...(await hiddenFields(backend, query, expressionsOf(query))),
    ...atStart,
  ];
}
