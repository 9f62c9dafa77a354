/** Decides which enablers one application needs to count one rule's hits. */
import type { Selector } from "../../bytecode/filter.ts";
import type { ActiveRule } from "../objects/active-rule.ts";
import type { UstObject } from "../objects/ust-object.ts";
import type { FilterSelectors } from "../tracepoints/expressions.ts";
import { eventInfo, type Catalog, type KnownTracepoint } from "../tracepoints/tracepoint.ts";
import type { Enabler } from "./enabler-group.ts";

/** Adding a notifier gets slower with each one, so tracepoints beyond this many are counted without their names. */
const MAX_NAMED_NOTIFIERS = 1024;

export type PlannedEnabler = Enabler & { known: KnownTracepoint };

export interface EnablerPlan {
  counterEvents: PlannedEnabler[];
  notifiers: PlannedEnabler[];
  /** Wildcard notifiers for providers that load late and turn out to ignore counter events. */
  fallback: PlannedEnabler[];
  /** Shadow notifiers that count every hit of the tracepoints that the filter may not fit. */
  unchecked: PlannedEnabler[];
  /** Shadow notifiers that count the same hits where the filter could be evaluated. The difference is `unreadable`. */
  evaluated: PlannedEnabler[];
  /** The tracepoints that counter events are known to count. */
  countable: Set<string>;
}

export interface AppCapabilities {
  catalog: Catalog;
  hasCounterEvents: boolean;
  /** The tracepoints that may be given a counter event. */
  countable: ReadonlySet<string>;
  sharesIds: boolean;
}

export function planEnablers(rule: ActiveRule, object: UstObject, app: AppCapabilities): EnablerPlan {
  const { filter, ustMode } = rule.query;
  const { records, coalescingGroup } = rule.delivery;
  const countable = new Set<string>();
  const plan: EnablerPlan = { counterEvents: [], notifiers: [], fallback: [], unchecked: [], evaluated: [], countable };
  const filterFor = (known: KnownTracepoint): FilterSelectors | undefined =>
    object.unlessMismatch(() => rule.filterFor(known, app.sharesIds));

  function add(list: PlannedEnabler[], enabler: PlannedEnabler, selector: Selector | undefined): void {
    if (selector) list.push(selector === true ? enabler : { ...enabler, filter: selector });
  }

  function shadow(enabler: PlannedEnabler, selectors: FilterSelectors | undefined): void {
    add(plan.unchecked, enabler, true);
    add(plan.evaluated, enabler, selectors?.evaluated());
  }

  const wildcards = rule.patterns.filter(({ isWildcard }) => isWildcard);
  const isForced = ustMode === "counter-events";
  const mayCount = app.hasCounterEvents && !records && ustMode !== "notifiers";
  const lateFilter = filterFor({});
  // Wildcards are best counter events, whose tracepoints give their names as they load. But coalescing needs every
  // rule to count a tracepoint the same way, whenever it loads.
  const usesKeys = mayCount && lateFilter !== undefined && (isForced || coalescingGroup === undefined);

  // Tracepoints whose names are known get an enabler each, unless a wildcard counter event serves as well.
  const exact = rule.patterns.filter(({ isWildcard }) => !isWildcard).map(({ glob }) => glob);
  const found = [...app.catalog].flatMap(([name, { hasProvider }]) => (hasProvider || !usesKeys ? [name] : []));
  const named: string[] = [];
  for (const name of new Set([...exact, ...found, ...object.learnt].filter((name) => rule.matches(name)))) {
    const { hasProvider, fields } = app.catalog.get(name) ?? {};
    if (hasProvider && (fields || !object.seen.has(name))) object.seen.set(name, eventInfo(name, fields));
    if (mayCount && app.countable.has(name)) countable.add(name);
    const isCounted = isForced || countable.has(name);
    if (isCounted && usesKeys && !filter && wildcards.some((pattern) => pattern.matches(name))) continue;
    if (!isCounted && plan.notifiers.length >= MAX_NAMED_NOTIFIERS) continue;

    named.push(name);
    const enabler = { pattern: name, known: { name, fields } };
    const selectors = filterFor(enabler.known);
    add(isCounted ? plan.counterEvents : plan.notifiers, enabler, selectors?.accept);
    if (!selectors || (filter && !fields)) shadow(enabler, selectors);
  }

  // Wildcards take the rest: each leaves out what an enabler before it has, and what only its `*` for a `?` matches.
  const unwanted = [...app.catalog.keys()].filter((name) => !rule.matches(name));
  const earlier: string[] = [];
  for (const { glob, globMatches, isFaithful, exclusions } of wildcards) {
    const names = [...named, ...(isFaithful ? [] : unwanted)].filter(globMatches);
    const enabler = { pattern: glob, known: {}, exclusions: [...exclusions, ...earlier, ...names] };
    const selectors = isFaithful ? lateFilter : undefined;
    if (isFaithful && exclusions.length === 0) earlier.push(glob);
    if (usesKeys) {
      add(plan.counterEvents, enabler, lateFilter.accept);
      if (!isForced) add(plan.fallback, enabler, selectors?.accept);
    } else {
      add(plan.notifiers, enabler, selectors?.accept);
      if (!selectors || filter) shadow(enabler, selectors);
    }
  }
  return plan;
}
