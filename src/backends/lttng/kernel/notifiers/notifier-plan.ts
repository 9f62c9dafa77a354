import type { Caveat } from "../../../../counting/caveats.ts";
import { planCaptures, type CapturePlan } from "../../bytecode/captures.ts";
import { HitctlError } from "../../../../common/errors.ts";
import type { EventField } from "../../../../query/event.ts";
import type { Term } from "../../../../query/expression/typed.ts";
import type { Value } from "../../../../query/value.ts";
import type { Events } from "../events/events.ts";
import { comparing, processId, unlistedNumber, usesResult } from "../events/terms.ts";
import { GROUP_SLOTS, inGroups } from "../tracer/notifier-group.ts";
import { scopeTerms, tracerScope, trackedFor } from "../events/scope.ts";
import { checked, hasNativeForm, resolverFor, selectHits, type Selected } from "../events/selection.ts";
import type { CounterRule } from "../counters/cell-totals.ts";
import { takesBytecode } from "../tracer/target.ts";
import type { TracerEvent } from "../events/tracer-event.ts";
import type { Attached } from "../../../../counting/counter.ts";
import type { Query } from "../../../../query/query.ts";
import { planEvent } from "../../../../query/plan.ts";
import { sideRules } from "../counters/side-counts.ts";
import type { Source } from "../../bytecode/field-resolver.ts";
import type { NotifierRule } from "./rule-group.ts";

export interface NotifierPlan extends Attached {
  rules: NotifierRule[];
  side: CounterRule[];
  caveats: () => Caveat[];
}

/** A 32-bit call may lack a field that its native form has. No event has this name, so the tracer captures nil. */
function sourceOrNil(event: TracerEvent, field: EventField): Source {
  try {
    return event.sourceOf(field);
  } catch (error) {
    if (!(error instanceof HitctlError)) throw error;
    return { root: "payload", name: "not_recorded" };
  }
}

/** Unlisted calls that share a target capture the same values, the last of which tells which call it was. */
function byCallNumber({ events }: Selected, planFor: (event: TracerEvent) => CapturePlan): CapturePlan {
  const common = planFor(events.find(({ numbers }) => numbers?.except) ?? events[0]);
  if (events.length === 1) return common;
  const plans = new Map<Value | undefined, CapturePlan>();
  for (const event of events.filter(({ numbers }) => !numbers?.except)) {
    for (const number of event.numbers?.list ?? []) plans.set(BigInt(number), planFor(event));
  }
  return { ...common, decode: (payload) => (plans.get(common.decode(payload).at(-1)) ?? common).decode(payload) };
}

/** Puts null for what the tracer would give falsely. The last of `terms` is the call's number. */
function withoutLostResults(plan: CapturePlan, terms: readonly Term[], { resultless = [] }: TracerEvent): CapturePlan {
  if (resultless.length === 0) return plan;
  const needsResult = terms.map(usesResult);
  const decode = (payload: Uint8Array): Value[] => {
    const values = plan.decode(payload);
    if (!resultless.includes(Number(values.at(-1)))) return values;
    return values.map((value, i) => (needsResult[i] ? null : value));
  };
  return { ...plan, decode };
}

export function planNotifier(events: Events, query: Query): NotifierPlan {
  const { tracer } = events;
  const scope = tracerScope(query.scope);
  const resolved = events.resolve(query);
  const inScope = scopeTerms(scope);
  // This process reads the records on the watcher's behalf, and each read would otherwise make another.
  const notOwn = comparing(processId, "!=", process.pid);
  const selections = selectHits(tracer, resolved.events, query.filter, (event) => [...inScope(event), notOwn]);

  function capturesOf(event: TracerEvent): CapturePlan {
    const terms = checked(event, () => planEvent({ ...query, filter: undefined }, event.info).values);
    if (takesBytecode(event.target)) terms.push(processId, ...(event.numbers ? [unlistedNumber] : []));
    const forgiving: TracerEvent = { ...event, sourceOf: (field) => sourceOrNil(event, field) };
    const resolver = resolverFor(tracer, hasNativeForm(event, resolved.events) ? forgiving : event);
    return withoutLostResults(planCaptures(terms, resolver), terms, event);
  }

  const rules = selections.flatMap((selected): NotifierRule[] => {
    const captures = byCallNumber(selected, capturesOf);
    return selected.accepted ? [{ ...selected.accepted, captures }] : [];
  });
  const blind = resolved.events.find(({ target }) => !takesBytecode(target));
  const ownHits = blind ? [`LTTng cannot tell who hits ${blind.info.name}, so a watcher's own hits are sent too`] : [];
  const buffers = inGroups(rules, GROUP_SLOTS).length;
  const unordered =
    buffers > 1 ? [`these events share ${buffers} buffers, and records keep their order only within one`] : [];
  return {
    rules,
    side: sideRules(tracer, selections, (event) => trackedFor(event, scope, false), scope.pids),
    events: resolved.count,
    notices: [...resolved.notices, ...ownHits, ...unordered],
    caveats: resolved.caveats,
  };
}
