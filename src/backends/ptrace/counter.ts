import { CellStore } from "../../counting/cell-store.ts";
import type { CountRequest } from "../../counting/backend.ts";
import { runSettings } from "../../counting/live-counter.ts";
import type { HitPlan, HitSink, Totals } from "./planner.ts";
import { type Hit, blankHit, evaluateInteger } from "../../query/expression/evaluate.ts";
import type { Field } from "./hit.ts";
import { type Router, routerOf, isFixed, knownKey } from "../../counting/routes.ts";
import { stacksIn } from "../../query/query.ts";
import type { ReadRequest, Reading } from "../../counting/counter.ts";

/** The counter of one run. */
export class HitCounter implements HitSink, Totals {
  private readonly cells: CellStore;
  private readonly routers = new Map<HitPlan, Router<Field>>();

  constructor(private readonly request: CountRequest) {
    this.cells = new CellStore(runSettings(request.shape), stacksIn(request.query));
  }

  count(plan: HitPlan, hit: Hit<Field>, hits = 1n): void {
    const passes = plan.filter ? evaluateInteger(plan.filter, hit) : 1n;
    if (passes === 0n) return;
    // Finding a thread's CPU costs a read of /proc, so the hits all go to the first unless rows are wanted by CPU.
    const cpu = this.request.perCpu ? hit.context("cpu") : 0n;
    const route = passes === null || cpu === null ? undefined : this.routerFor(plan)(hit);
    if (route) this.cells.count(route.place, Number(cpu), hits, route.amount);
    else this.cells.unreadable += hits;
  }

  takesTotalOf(plan: HitPlan): boolean {
    const { filter, values, sum, stats, match } = plan;
    return !this.request.perCpu && !stats && !match && [filter, sum, ...values].every((one) => !one || isFixed(one));
  }

  add(plan: HitPlan, hits: bigint): void {
    this.count(plan, blankHit, hits);
  }

  read(request: ReadRequest, plans: readonly HitPlan[]): Reading {
    return this.cells.read(request, () => plans.flatMap(({ event }) => knownKey(this.request.query, event) ?? []));
  }

  private routerFor(plan: HitPlan): Router<Field> {
    let router = this.routers.get(plan);
    if (!router) this.routers.set(plan, (router = routerOf(this.request.shape, this.request.query, plan)));
    return router;
  }
}
