/** The notices that a rule's or notifier's expressions deserve, whichever back end serves it. */
import type { BackendName } from "../counting/backend.ts";
import type { Rule } from "../counting/counter.ts";
import type { EventInfo } from "../query/event.ts";
import { bareContexts, errorSumNotices, hiddenFieldNotices } from "../query/expression/advice.ts";
import { parseExpression } from "../query/expression/parse.ts";
import { explainFailure } from "../common/failure.ts";
import { parseProbe, type Probe, type ProbeKind } from "../query/probe.ts";
import { localBackend } from "./backends.ts";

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

/** `values` are the keys or captures. */
export async function adviceOn(
  backend: BackendName,
  { probes, directory, filter, sum, index = [] }: Pick<Rule, "probes" | "directory" | "filter" | "sum" | "index">,
  values: readonly string[] = [],
): Promise<string[]> {
  const [parsedFilter, parsedSum] = [filter, sum].map((text) =>
    text === undefined ? undefined : parseExpression(text),
  );
  const expressions = [parsedFilter ?? [], parsedSum ?? [], [...values, ...index].map(parseExpression)].flat();
  const contexts = bareContexts(expressions);
  const events: EventInfo[] = [];
  for (const probe of contexts.length > 0 ? probes.map(parseProbe) : []) {
    if (kindsWithNamedFields.includes(probe.kind) && !isWholeKind(probe))
      events.push(...(await eventsOf(backend, probe, directory)));
  }
  // What a program's own function returns need not be an error number.
  const returnsErrors = probes.some((probe) => !probe.startsWith("uretprobe:") && !probe.startsWith("ust:"));
  return [...(returnsErrors ? errorSumNotices(parsedSum, parsedFilter) : []), ...hiddenFieldNotices(contexts, events)];
}
