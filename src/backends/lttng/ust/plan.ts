/** Decides how one program is to count one subscription's hits. */
import type { Bytecode } from "../../../abi/lttng/bytecode.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { Subject, Verdicts } from "./expressions.ts";
import type { Pattern } from "./patterns.ts";
import { eventInfo, type Catalog } from "./tracepoint.ts";
import type { Subscription, Watcher } from "./watcher.ts";

/** The tracer's time to add a notifier grows with the number that it has. The rest count without their names. */
export const MAX_NAMED_NOTIFIERS = 1024;

export interface Entry {
  pattern: string;
  subject: Subject;
  exclusions?: string[];
  filter?: Bytecode;
}

export interface Plan {
  counterEvents: Entry[];
  notifiers: Entry[];
  /** Wildcard notifiers for providers that load late and turn out to ignore counter events. */
  standby: Entry[];
  /** Every hit that the filter may not fit. */
  unchecked: Entry[];
  /** Those of them that it did fit. */
  judged: Entry[];
  /** The names that counter events are known to count. */
  vetted: Set<string>;
}

export interface Circumstances {
  catalog: Catalog;
  hasCounterEvents: boolean;
  /** Whether a tracepoint may be given a counter event. */
  takesCounterEvents(name: string): boolean;
  sharesIds: boolean;
}

const passesAll: Verdicts = { accept: true, judged: () => true };

function push(entries: Entry[], entry: Entry, selector: Bytecode | boolean): void {
  if (selector !== false) entries.push(selector === true ? entry : { ...entry, filter: selector });
}

class Planner {
  readonly plan: Plan = { counterEvents: [], notifiers: [], standby: [], unchecked: [], judged: [], vetted: new Set() };
  private readonly wildcards: Pattern[];
  private readonly forced: boolean;
  private readonly mayCount: boolean;
  /** The filter for tracepoints of which nothing is known. */
  private readonly lateVerdicts: Verdicts | undefined;
  /** Whether wildcards are counter events, whose tracepoints give their names as they load. */
  private readonly usesKeys: boolean;
  /** The names that have an enabler of their own. */
  private readonly singled: string[] = [];

  constructor(
    private readonly subscription: Subscription,
    private readonly watcher: Watcher,
    private readonly program: Circumstances,
  ) {
    const { mode, records, coalescingGroup } = subscription.route;
    this.wildcards = subscription.patterns.filter(({ isWildcard }) => isWildcard);
    this.forced = mode === "counter-events";
    this.mayCount = program.hasCounterEvents && !records && mode !== "notifiers";
    this.lateVerdicts = this.verdictsOn({});
    // Coalescing needs every rule to count a tracepoint the same way, whenever it loads.
    this.usesKeys = this.mayCount && this.lateVerdicts !== undefined && (this.forced || coalescingGroup === undefined);
  }

  make(): Plan {
    for (const name of this.names()) this.planName(name);
    this.wildcards.forEach((pattern, i) => this.planWildcard(pattern, this.wildcards.slice(0, i)));
    return this.plan;
  }

  private names(): Set<string> {
    const exact = this.subscription.patterns.filter(({ isWildcard }) => !isWildcard).map(({ glob }) => glob);
    const found = [...this.program.catalog].flatMap(([name, { hasProvider }]) =>
      hasProvider || !this.usesKeys ? [name] : [],
    );
    return new Set([...exact, ...found, ...this.watcher.learnt].filter((name) => this.subscription.matches(name)));
  }

  private verdictsOn(subject: Subject): Verdicts | undefined {
    const { filter } = this.subscription;
    try {
      return filter ? filter.compile(subject, this.program.sharesIds) : passesAll;
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      this.watcher.misfit(error);
      return undefined;
    }
  }

  private planName(name: string): void {
    const { plan } = this;
    const { filter } = this.subscription;
    const { hasProvider, fields } = this.program.catalog.get(name) ?? {};
    if (hasProvider) this.watcher.seen.add(name);
    if (fields) this.watcher.described.set(name, eventInfo(name, fields));
    if (this.mayCount && this.program.takesCounterEvents(name)) plan.vetted.add(name);
    const isCounted = this.forced || plan.vetted.has(name);
    if (isCounted && this.usesKeys && !filter && this.wildcards.some((pattern) => pattern.matches(name))) return;
    if (!isCounted && plan.notifiers.length >= MAX_NAMED_NOTIFIERS) return;

    this.singled.push(name);
    const entry = { pattern: name, subject: { name, fields } };
    const verdicts = this.verdictsOn(entry.subject);
    if (verdicts) push(isCounted ? plan.counterEvents : plan.notifiers, entry, verdicts.accept);
    if (!verdicts || (filter && !fields)) this.witness(entry, verdicts);
  }

  private planWildcard(pattern: Pattern, earlier: Pattern[]): void {
    const { plan, lateVerdicts } = this;
    const strays = [...this.program.catalog.keys()].filter((name) => !this.subscription.matches(name));
    const exclusions = [
      ...pattern.exclusions,
      ...earlier.filter(({ isFaithful, exclusions }) => isFaithful && exclusions.length === 0).map(({ glob }) => glob),
      ...[...this.singled, ...(pattern.isFaithful ? [] : strays)].filter(pattern.globMatches),
    ];
    const entry = { pattern: pattern.glob, subject: {}, exclusions };
    if (this.usesKeys && lateVerdicts) {
      push(plan.counterEvents, entry, lateVerdicts.accept);
      if (!this.forced && pattern.isFaithful) push(plan.standby, entry, lateVerdicts.accept);
      return;
    }
    const verdicts = pattern.isFaithful ? lateVerdicts : undefined;
    if (verdicts) push(plan.notifiers, entry, verdicts.accept);
    if (!verdicts || this.subscription.filter) this.witness(entry, verdicts);
  }

  private witness(entry: Entry, verdicts: Verdicts | undefined): void {
    this.plan.unchecked.push(entry);
    if (verdicts) push(this.plan.judged, entry, verdicts.judged());
  }
}

export const planFor = (subscription: Subscription, watcher: Watcher, program: Circumstances): Plan =>
  new Planner(subscription, watcher, program).make();
