import type { Scope } from "../../query/query.ts";
import type { BackendContext, CountRequest, Measurement } from "../../counting/backend.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import type { ReadRequest, Row, KeyedShape } from "../../counting/counter.ts";
import type { Workload, WorkloadEnd } from "../../workload/workload.ts";
import { ArrayCells } from "./maps/array-cells.ts";
import { CellLayout } from "./maps/cell-layout.ts";
import { HashCells } from "./maps/hash-cells.ts";
import { countAction, type CellFinder } from "./code/actions.ts";
import { ensurePermitted } from "./failures.ts";
import { AttachedPrograms } from "./attach/attached-programs.ts";
import { describeKernel } from "./kernel.ts";
import { isEventKey } from "./probes/hook-plan.ts";
import { distinctCaveats } from "../../counting/caveats.ts";
import { userProbesOf } from "./probes/resolve.ts";
import type { CommandWatch } from "./watch/command-watch.ts";
import { columnWidths, Labels, RowLayout } from "./maps/rows.ts";
import { createScope } from "./attach/scope.ts";
import { KernelSkips, lossCaveats } from "./attach/skips.ts";
import { ControlMap } from "./maps/control-map.ts";
import { siteCaveats, prepareRule, withCache, type PreparedRule, knownKeys } from "./probes/prepare.ts";
import { createDeferredCounts, deferredHits } from "./code/deferred-calls.ts";
import { createOpenCalls } from "./code/returns.ts";
import type { BpfMap } from "../../sys/kernel/bpf.ts";
import { Selector } from "../../counting/selection.ts";
import { withZeros } from "../../counting/cells.ts";

/** A probed file that comes later may have functions that the first lacks. */
const SPARE_EVENTS = 256;

interface Cells {
  finder: CellFinder;
  rows(request: ReadRequest, selector: Selector): Row[];
}

function createCells(
  { query, plans, awaited }: PreparedRule,
  shape: KeyedShape,
  labels: Labels,
  cleanup: Cleanup,
): Cells {
  const cell = new CellLayout({ bitness: 64, globalSumStep: 0 });
  const templated = query.keyTemplate !== undefined;
  const labelOf = (number: number): string => labels.texts[number] ?? "";
  for (const { events } of plans) for (const { label } of events) labels.numberOf(label);

  // When the keys are known in advance and all fit, a hit needs no hashing.
  const isKnown = awaited.length === 0;
  const [column, another] = query.columns;
  if (isKnown && column && !another && isEventKey(column) && labels.texts.length <= shape.maxKeys) {
    const spare = userProbesOf(query.probes).length > 0 ? labels.texts.length + SPARE_EVENTS : 0;
    const cells = new ArrayCells(cell, [{ size: Math.min(labels.texts.length + spare, shape.maxKeys) }], cleanup);
    const rows: Cells["rows"] = (request, selector) =>
      cells.take(request, (n) => ({ [column.name]: labelOf(n) })).rows.filter(({ key = {} }) => selector.has({ key }));
    return { finder: cells.byLabel(), rows };
  }
  const layout = new RowLayout(columnWidths([...plans, ...awaited.map(({ plan }) => plan)]));
  const cells = new HashCells(cell, shape, layout);
  const bank = cleanup.own(cells.createBank());
  return {
    finder: cells.finder({ bank }, { layout, labels, templated }),
    rows: (request, selector) => cells.read({ active: bank, idle: undefined }, { request, selector, labelOf }),
  };
}

/** Counts until `cleanup` is closed, and pins nothing. */
export async function startCounting(
  { query, shape }: Omit<CountRequest, "perCpu">,
  within: Scope | "children",
  context: BackendContext,
  cleanup: Cleanup,
): Promise<{ read: Measurement["read"]; watch: CommandWatch | undefined }> {
  ensurePermitted();
  const prepared = await prepareRule(withCache(query, context));
  const [control, labels] = [ControlMap.create(cleanup), new Labels()];
  const deferredCounts = cleanup.own(createDeferredCounts());
  let calls: BpfMap | undefined;
  const openCalls = (): BpfMap => (calls ??= cleanup.own(createOpenCalls()));
  const shared = { control, labels, deferredCounts, openCalls };
  const attached = new AttachedPrograms(describeKernel(context), shared, cleanup);
  const cells = createCells(prepared, shape, labels, cleanup);
  const scope = createScope(within, attached);
  const rule = { enableFlag: undefined, scope, action: countAction(cells.finder, control) };
  attached.attachRule(prepared, rule);
  const isWatched = within === "children" && userProbesOf(query.probes).length > 0;
  const watch = isWatched
    ? new (await import("./watch/command-watch.ts")).CommandWatch(prepared, attached, rule)
    : undefined;
  for (const notice of prepared.notices) context.notice(notice);

  const kernelSkips = new KernelSkips(attached.caveats());
  const skipsBefore = kernelSkips.of(attached);
  const read: Measurement["read"] = (request) => {
    const all = [prepared, ...(watch?.late ?? [])];
    const selector = new Selector(request);
    const deferred = deferredHits(deferredCounts, [0]);
    const skipped = kernelSkips.of(attached) - skipsBefore + control.read("skipped");
    const rows = cells.rows(request, selector);
    const dropped = control.read("dropped");
    return {
      rows: withZeros(rows, () => all.flatMap((one) => knownKeys(one, attached.leftOut)), request, dropped),
      dropped,
      unreadable: control.read("unreadable"),
      caveats: [
        ...lossCaveats(skipped, control.read("untracked"), deferred),
        ...kernelSkips.caveats(),
        ...selector.caveats(),
        ...attached.caveats(),
        ...distinctCaveats([...all.flatMap(siteCaveats), ...(watch?.caveats() ?? [])]),
      ],
    };
  };
  return { read, watch };
}

export const openMeasurement = (
  request: CountRequest,
  workload: Workload,
  context: BackendContext,
): Promise<Measurement> =>
  withCleanup(async (cleanup) => {
    const { read, watch } = await startCounting(request, "children", context, cleanup);
    const attached = cleanup.move();
    const run = (): Promise<WorkloadEnd> => (watch ? watch.during(workload.start().wait()) : workload.start().wait());
    return { run, read, close: () => attached.close() };
  });
