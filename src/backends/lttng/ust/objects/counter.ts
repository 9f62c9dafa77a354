import { HitctlError } from "../../../../common/errors.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { CellStore } from "../../../../counting/cell-store.ts";
import { placeId } from "../../../../counting/cells.ts";
import type { Place, Row } from "../../../../counting/counter.ts";
import type { CounterSettings } from "../../../../counting/live-counter.ts";
import { checkKeyOfTotals, routesOfTotals, type Route, knownKey } from "../../../../counting/routes.ts";
import { contextNamed } from "../../../../query/expression/names.ts";
import { namesIn, type Expression } from "../../../../query/expression/syntax.ts";
import { expandKeyTemplate } from "../../../../query/plan.ts";
import { expressionsOf, type Query } from "../../../../query/query.ts";
import { assumedEvent } from "../tracepoints/expressions.ts";
import { ActiveRule, type Destination } from "./active-rule.ts";
import { UstObject } from "./ust-object.ts";

const refusal = (source: string): HitctlError =>
  new HitctlError("UNSUPPORTED", `LTTng-UST counts hits by event and cpu only, and cannot evaluate '${source}'`, {
    hint: "attach a rule with a --filter for each cell, or capture fields with hitctl notifier add --capture",
  });

const namesOf = (...expressions: (Expression | undefined)[]): string[] =>
  expressions.flatMap((expression) => (expression ? namesIn(expression.root) : []));

/** The expressions that decide where a hit goes and what it adds. */
const routing = (query: Query): Expression[] => expressionsOf({ ...query, filter: undefined });
const routingText = (query: Query): string => JSON.stringify(routing(query).map(({ source }) => source));

const routeId = ({ place, amount }: Route): string => `${amount} ${place && placeId(place)}`;
const isNameless = (place: Place | Row): boolean => "key" in place && Object.values(place.key ?? {}).includes(null);

export class UstCounter extends UstObject {
  /** The tracepoints that have had hits; undefined stands for those of unknown name. */
  readonly fired = new Set<string | undefined>();

  constructor(
    private readonly settings: CounterSettings,
    private readonly cells: CellStore,
    notice: (message: string) => void,
  ) {
    super(notice, (hits, cpu) => cells.count(undefined, cpu, hits));
    checkKeyOfTotals(settings.shape, refusal, "ust");
  }

  /** Throws for a rule that cannot be served, or cannot coalesce with the `others` of this counter. */
  ruleFor(query: Query, others: readonly ActiveRule[] = []): ActiveRule {
    const destination = (name: string | undefined): Destination => this.destination(query, name);
    const routes = this.routes(query);
    if (!this.settings.coalesceHits) return new ActiveRule(query, { destination });
    for (const other of others) this.checkCoalescing(query, other.query);
    const coalescingGroup = JSON.stringify([query.keyTemplate, routes?.map(routeId) ?? routingText(query)]);
    return new ActiveRule(query, { destination, coalescingGroup });
  }

  override collect(): void {
    super.collect();
    const net = this.cells.unreadable + this.unevaluated;
    [this.cells.unreadable, this.unevaluated] = net > 0n ? [net, 0n] : [0n, net];
  }

  /** None while some hits have no name, since those may belong to any key that has no row. */
  knownKeys(rules: readonly ActiveRule[]): Place[] {
    if (this.hasNamelessHits()) return [];
    return rules.flatMap((rule) =>
      [...this.seen].flatMap(([name, event]) => (rule.matches(name) && knownKey(rule.query, event)) || []),
    );
  }

  private hasNamelessHits(): boolean {
    return (
      this.fired.has(undefined) && this.cells.read({ perCpu: false, zeros: false }, () => []).rows.some(isNameless)
    );
  }

  caveats(): Caveat[] {
    const caveats = this.coverageCaveats(this.cells.unreadable);
    if (!this.hasNamelessHits()) return caveats;
    const message =
      "some hits are under the key null, because their tracepoints' names could not be learnt in time, " +
      "as for a library that loads late; a probe that spells out such a name gives it a row";
    return [...caveats, { code: "names_unknown", message }];
  }

  /**
   * The route on each CPU of a tracepoint's hits. If `name` is not known, the parts of the key that depend on it are
   * null, and an index or sum that depends on it gives no routes.
   */
  private routes(query: Query, name?: string): Route[] | undefined {
    const { columns, keyTemplate, role, sum, stats } = query;
    const event = assumedEvent(routing(query), name);
    const routes = routesOfTotals(this.settings.shape, query, event, refusal);
    if (name !== undefined) return routes;
    const isFixed = keyTemplate !== undefined && expandKeyTemplate(keyTemplate, event) === keyTemplate;
    const unknown = isFixed ? [] : columns.filter(({ expression }) => namesOf(expression).includes("event"));
    if (namesOf(sum, stats).includes("event") || (role === "index" && unknown.length > 0)) return undefined;
    for (const { place } of routes) if (place && "key" in place) for (const { name } of unknown) place.key[name] = null;
    return routes;
  }

  private destination(query: Query, name: string | undefined): Destination {
    const routes = this.routes(query, name);
    return {
      id: routes?.map(routeId).join() ?? "unreadable",
      onHits: (hits, cpu) => {
        const route = routes?.[cpu];
        this.fired.add(name);
        if (route) this.cells.count(route.place, cpu, hits, route.amount);
        else this.unevaluated += hits;
      },
    };
  }

  /** Hits coalesce in the tracer, where two rules can share a whole slot but no part of one. */
  private checkCoalescing(a: Query, b: Query): void {
    const hint = "hitctl counter show lists the rules";
    if (a.ustMode !== b.ustMode) {
      const message = "the rules of a counter that coalesces hits must all have the same --ust-mode";
      throw new HitctlError("USAGE", message, { hint });
    }
    const usesCpu = namesOf(...routing(a), ...routing(b)).some((name) => contextNamed(name) === "cpu");
    if (usesCpu ? routingText(a) === routingText(b) : a.sum?.source === b.sum?.source) return;
    const [ours, theirs] = [this.routes(a), this.routes(b)];
    const mayMeet = (x?: Place, y?: Place): boolean =>
      !!x && !!y && ([x, y].some(isNameless) || placeId(x) === placeId(y));
    if (ours && theirs && !ours.some(({ place }, cpu) => mayMeet(place, theirs[cpu]?.place))) return;
    const message = "LTTng-UST cannot coalesce rules that share a cell on some CPUs only, or differ in --sum";
    throw new HitctlError("UNSUPPORTED", message, { hint });
  }
}
