import type { BackendContext, RunRequest, RunResult } from "../../counting/backend.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import type { ReadRequest, Reading, Row } from "../../counting/counter.ts";
import type { Workload } from "../../workload/workload.ts";
import { ArrayCells } from "./cells/array-cells.ts";
import { CellLayout } from "./cells/cell-layout.ts";
import { HashCells } from "./cells/hash-cells.ts";
import type { ScopeMaps } from "./code/scope.ts";
import { counterSink, type CellFinder } from "./code/sinks.ts";
import { ensurePermitted } from "./failures.ts";
import { Installation } from "./installation.ts";
import { describeKernel } from "./kernel.ts";
import { isEventKey } from "./plan.ts";
import { changedFileCaveats } from "../../symbols/probed-file.ts";
import { columnWidths, Labels, RowLayout } from "./rows.ts";
import { scopeOfChildren } from "./scope.ts";
import { linkSkips, lossCaveats, programSkips } from "./skips.ts";
import { Status } from "./status.ts";
import { filesOf, siteCaveats, prepareRule, type Prepared } from "./trigger.ts";
import { createDeferredCounts, deferredHits } from "./code/deferred-calls.ts";

interface Cells {
  finder: CellFinder;
  rows(request: ReadRequest): Row[];
}

function createCells({ recipe, plans }: Prepared, { shape }: RunRequest, labels: Labels, cleanup: Cleanup): Cells {
  const cell = new CellLayout({ bitness: 64, globalSumStep: 0 });
  const templated = recipe.keyTemplate !== undefined;
  const labelOf = (number: number): string => labels.texts[number] ?? "";
  for (const { events } of plans) for (const { label } of events) labels.numberOf(label);

  // When the keys are known in advance and all fit, a hit needs no hashing.
  if (recipe.values.length === 1 && recipe.values.every(isEventKey) && labels.texts.length <= shape.maxKeys) {
    const cells = new ArrayCells(cell, [{ size: labels.texts.length }], cleanup);
    const name = templated ? "name" : (shape.by[0] ?? "event");
    return { finder: cells.byLabel(), rows: (request) => cells.take(request, (n) => ({ [name]: labelOf(n) })).rows };
  }
  const layout = new RowLayout(columnWidths(plans));
  const cells = new HashCells(cell, shape, layout);
  const bank = cleanup.own(cells.createBank());
  return {
    finder: cells.finder({ bank }, { layout, labels, templated }),
    rows: (request) => cells.read({ active: bank, idle: undefined }, { request, labelOf }),
  };
}

/** Counts until `cleanup` is closed, and returns how to read the counts. Nothing is pinned. */
export async function startCounting(
  request: RunRequest,
  scopeOf: (installation: Installation, status: Status) => ScopeMaps,
  context: BackendContext,
  cleanup: Cleanup,
): Promise<() => Reading> {
  ensurePermitted();
  const prepared = await prepareRule(request.rule, request.shape);
  const installation = new Installation(describeKernel(context), cleanup);
  const status = Status.create(cleanup);
  const labels = new Labels();
  const cells = createCells(prepared, request, labels, cleanup);
  const rule = { gate: undefined, scope: scopeOf(installation, status), sink: counterSink(cells.finder, status) };
  const deferredCounts = cleanup.own(createDeferredCounts());
  installation.attachRule(prepared.recipe, prepared.plans, rule, { status, labels, deferredCounts });
  for (const notice of prepared.notices) context.notice(notice);

  const kernelSkips = (): bigint =>
    [...installation.programs.map(programSkips), ...installation.links.map(linkSkips)].reduce((sum, n) => sum + n, 0n);
  const skipsBefore = kernelSkips();
  return () => {
    const deferred = deferredHits(deferredCounts, [0]);
    const skipped = kernelSkips() - skipsBefore + status.read("skipped");
    return {
      rows: cells.rows({ perCpu: request.perCpu, zeros: request.zeros }),
      dropped: status.read("dropped"),
      unreadable: status.read("unreadable"),
      caveats: [
        ...lossCaveats(skipped, status.read("untracked"), deferred),
        ...installation.caveats(),
        ...siteCaveats(prepared),
        ...changedFileCaveats(filesOf(prepared)),
      ],
    };
  };
}

export const runWorkload = (request: RunRequest, workload: Workload, context: BackendContext): Promise<RunResult> =>
  withCleanup(async (cleanup) => {
    const read = await startCounting(request, scopeOfChildren, context, cleanup);
    const end = await workload.start().wait();
    return { reading: read(), end };
  });
