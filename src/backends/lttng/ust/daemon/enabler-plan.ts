/** Decides which enablers one application needs to count one rule's hits. */
import type { Bytecode } from "../../../../abi/lttng/bytecode.ts";
import { HitctlError } from "../../../../common/errors.ts";
import type { KnownTracepoint, FilterSelectors } from "../tracepoints/expressions.ts";
import type { Pattern } from "../tracepoints/pattern.ts";
import { eventInfo, type Catalog } from "../tracepoints/tracepoint.ts";
import type { UstObject } from "../objects/ust-object.ts";
import { ActiveRule } from "../objects/active-rule.ts";

/** Adding a notifier gets slower with each one, so tracepoints beyond this many are counted without their names. */
export const MAX_NAMED_NOTIFIERS = 1024;

export interface PlannedEnabler {
  pattern: string;
  known: KnownTracepoint;
  exclusions?: string[];
  filter?: Bytecode;
}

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
  /** Whether a tracepoint may be given a counter event. */
  takesCounterEvents(name: string): boolean;
  sharesIds: boolean;
}

const passesAll: FilterSelectors = { accept: true, evaluated: () => true };

function push(entries: PlannedEnabler[], entry: PlannedEnabler, selector: Bytecode | boolean): void {
  if (selector !== false) entries.push(selector === true ? entry : { ...entry, filter: selector });
}

class Planner {
  readonly plan: EnablerPlan = {
    counterEvents: [],
    notifiers: [],
    fallback: [],
    unchecked: [],
    evaluated: [],
    countable: new Set(),
  };
  private readonly wildcards: Pattern[];
  private readonly forced: boolean;
  private readonly mayCount: boolean;
  /** The filter for tracepoints of which nothing is known. */
  private readonly lateFilter: FilterSelectors | undefined;
  /** Whether wildcards are counter events, whose tracepoints give their names as they load. */
  private readonly usesKeys: boolean;
  /** The names that have an enabler of their own. */
  private readonly singled: string[] = [];

  constructor(
    private readonly rule: ActiveRule,
    private readonly object: UstObject,
    private readonly app: AppCapabilities,
  ) {
    const { records, coalescingGroup } = rule.delivery;
    const mode = rule.query.ustMode;
    this.wildcards = rule.patterns.filter(({ isWildcard }) => isWildcard);
    this.forced = mode === "counter-events";
    this.mayCount = app.hasCounterEvents && !records && mode !== "notifiers";
    this.lateFilter = this.filterFor({});
    // Coalescing needs every rule to count a tracepoint the same way, whenever it loads.
    this.usesKeys = this.mayCount && this.lateFilter !== undefined && (this.forced || coalescingGroup === undefined);
  }

  make(): EnablerPlan {
    for (const name of this.names()) this.planName(name);
    this.wildcards.forEach((pattern, i) => this.planWildcard(pattern, this.wildcards.slice(0, i)));
    return this.plan;
  }

  private names(): Set<string> {
    const exact = this.rule.patterns.filter(({ isWildcard }) => !isWildcard).map(({ glob }) => glob);
    const found = [...this.app.catalog].flatMap(([name, { hasProvider }]) =>
      hasProvider || !this.usesKeys ? [name] : [],
    );
    return new Set([...exact, ...found, ...this.object.learnt].filter((name) => this.rule.matches(name)));
  }

  private filterFor(known: KnownTracepoint): FilterSelectors | undefined {
    const { filter } = this.rule;
    try {
      return filter ? filter.compile(known, this.app.sharesIds) : passesAll;
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      this.object.typeMismatch(error);
      return undefined;
    }
  }

  private planName(name: string): void {
    const { plan } = this;
    const { filter } = this.rule;
    const { hasProvider, fields } = this.app.catalog.get(name) ?? {};
    if (hasProvider) this.object.seen.add(name);
    if (fields) this.object.described.set(name, eventInfo(name, fields));
    if (this.mayCount && this.app.takesCounterEvents(name)) plan.countable.add(name);
    const isCounted = this.forced || plan.countable.has(name);
    if (isCounted && this.usesKeys && !filter && this.wildcards.some((pattern) => pattern.matches(name))) return;
    if (!isCounted && plan.notifiers.length >= MAX_NAMED_NOTIFIERS) return;

    this.singled.push(name);
    const entry = { pattern: name, known: { name, fields } };
    const compiled = this.filterFor(entry.known);
    if (compiled) push(isCounted ? plan.counterEvents : plan.notifiers, entry, compiled.accept);
    if (!compiled || (filter && !fields)) this.shadow(entry, compiled);
  }

  private planWildcard(pattern: Pattern, earlier: Pattern[]): void {
    const { plan, lateFilter } = this;
    const strays = [...this.app.catalog.keys()].filter((name) => !this.rule.matches(name));
    const exclusions = [
      ...pattern.exclusions,
      ...earlier.filter(({ isFaithful, exclusions }) => isFaithful && exclusions.length === 0).map(({ glob }) => glob),
      ...[...this.singled, ...(pattern.isFaithful ? [] : strays)].filter(pattern.globMatches),
    ];
    const entry = { pattern: pattern.glob, known: {}, exclusions };
    if (this.usesKeys && lateFilter) {
      push(plan.counterEvents, entry, lateFilter.accept);
      if (!this.forced && pattern.isFaithful) push(plan.fallback, entry, lateFilter.accept);
      return;
    }
    const compiled = pattern.isFaithful ? lateFilter : undefined;
    if (compiled) push(plan.notifiers, entry, compiled.accept);
    if (!compiled || this.rule.filter) this.shadow(entry, compiled);
  }

  private shadow(entry: PlannedEnabler, compiled: FilterSelectors | undefined): void {
    this.plan.unchecked.push(entry);
    if (compiled) push(this.plan.evaluated, entry, compiled.evaluated());
  }
}

export const planFor = (rule: ActiveRule, object: UstObject, app: AppCapabilities): EnablerPlan =>
  new Planner(rule, object, app).make();
