import { CellStore } from "../../counting/cell-store.ts";
import type { CountRequest } from "../../counting/backend.ts";
import { runSettings } from "../../counting/live-counter.ts";
import type { CallPlan } from "./call-table.ts";
import { type Hit, evaluateInteger } from "../../query/expression/evaluate.ts";
import type { SyscallField } from "../../query/syscall-events.ts";
import { type Router, routerOf, knownKey } from "../../counting/routes.ts";
import { stacksIn } from "../../query/query.ts";
import type { ReadRequest, Reading } from "../../counting/counter.ts";

/** The counter of one run. */
export class CallCounter {
  private readonly cells: CellStore;
  private readonly routers = new Map<CallPlan, Router<SyscallField>>();

  constructor(private readonly request: CountRequest) {
    this.cells = new CellStore(runSettings(request.shape), stacksIn(request.query));
  }

  count(plan: CallPlan, hit: Hit<SyscallField>): void {
    const passes = plan.filter ? evaluateInteger(plan.filter, hit) : 1n;
    if (passes === 0n) return;
    // Finding a thread's CPU costs a read of /proc, so the hits all go to the first unless rows are wanted by CPU.
    const cpu = this.request.perCpu ? hit.context("cpu") : 0n;
    const route = passes === null || cpu === null ? undefined : this.routerFor(plan)(hit);
    if (route) this.cells.count(route.place, Number(cpu), 1n, route.amount);
    else this.cells.unreadable++;
  }

  read(request: ReadRequest, plans: readonly CallPlan[]): Reading {
    return this.cells.read(request, () => plans.flatMap(({ event }) => knownKey(this.request.query, event) ?? []));
  }

  private routerFor(plan: CallPlan): Router<SyscallField> {
    let router = this.routers.get(plan);
    if (!router) this.routers.set(plan, (router = routerOf(this.request.shape, this.request.query, plan)));
    return router;
  }
}
