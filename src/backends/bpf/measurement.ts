/** The counts of one `run` or `stat`. */
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import type { BackendContext, CountRequest, Measurement } from "../../counting/backend.ts";
import { withZeros } from "../../counting/cells.ts";
import type { ReadRequest, Row, KeyedShape } from "../../counting/counter.ts";
import type { Observation } from "../../counting/look.ts";
import { Selector } from "../../counting/selection.ts";
import type { Workload } from "../../workload/workload.ts";
import { countAction, type CellFinder } from "./code/actions.ts";
import { ArrayCells } from "./maps/array-cells.ts";
import { CellLayout } from "./maps/cell-layout.ts";
import { HashCells } from "./maps/hash-cells.ts";
import { columnWidths, RowLayout, type Labels } from "./maps/rows.ts";
import { isEventKey } from "./probes/hook-plan.ts";
import { knownKeys, type PreparedRule } from "./probes/prepare.ts";
import { userProbesOf } from "./probes/resolve.ts";
import { attachUnpinned, type UnpinnedOptions, type UnpinnedRule } from "./unpinned.ts";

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

/** Counts until `cleanup` is closed. */
export async function startCounting(
  { query, shape }: Omit<CountRequest, "perCpu">,
  covers: UnpinnedOptions<Cells>["covers"],
  context: BackendContext,
  cleanup: Cleanup,
): Promise<UnpinnedRule<Cells> & Pick<Measurement, "read">> {
  const createSink: UnpinnedOptions<Cells>["createSink"] = (prepared, { labels, control }) => {
    const cells = createCells(prepared, shape, labels, cleanup);
    return { ...cells, action: countAction(cells.finder, control) };
  };
  const rule = await attachUnpinned(query, { covers, stops: covers === "target", createSink }, context, cleanup);
  const { shared, leftOut } = rule.attached;
  const read: Measurement["read"] = (request) => {
    const selector = new Selector(request);
    // Before the rows, so that a deferred call that returns meanwhile is in one or both.
    const caveats = rule.caveats();
    const rows = rule.sink.rows(request, selector);
    const dropped = shared.control.read("dropped");
    return {
      rows: withZeros(rows, () => rule.prepared().flatMap((one) => knownKeys(one, leftOut)), request, dropped),
      dropped,
      ...shared.control.leftOut(),
      caveats: [...caveats, ...selector.caveats()],
    };
  };
  return { ...rule, read };
}

export const openMeasurement = (
  request: CountRequest,
  workload: Workload,
  context: BackendContext,
): Promise<Measurement> =>
  withCleanup(async (cleanup) => {
    const { read, run } = await startCounting(request, "children", context, cleanup);
    const attached = cleanup.move();
    return { run: () => run(workload), read, close: () => attached.close() };
  });

export const openObservation = (request: CountRequest, context: BackendContext): Promise<Observation> =>
  withCleanup(async (cleanup) => {
    const { read, stop, members } = await startCounting(request, "target", context, cleanup);
    const attached = cleanup.move();
    return {
      read: async (wanted) => read(wanted),
      stop: async () => stop(),
      members,
      close: async () => attached.close(),
    };
  });
