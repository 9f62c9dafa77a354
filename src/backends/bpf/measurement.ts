/** The counts of one `run` or `stat`. */
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import type { BackendContext, CountRequest, Measurement } from "../../counting/backend.ts";
import type { Reading, ReadRequest, Row, RowSink, KeyedShape } from "../../counting/counter.ts";
import type { Observation } from "../../counting/look.ts";
import { Selector } from "../../counting/selection.ts";
import { KnownZeros } from "../../counting/zeros.ts";
import type { Workload } from "../../workload/workload.ts";
import { countAction, type CellFinder } from "./code/actions.ts";
import type { SharedMaps } from "./code/program.ts";
import type { RowFormat } from "./code/row.ts";
import { ArrayCells } from "./maps/array-cells.ts";
import { CellLayout } from "./maps/cell-layout.ts";
import { HashCells } from "./maps/hash-cells.ts";
import { columnWidths, RowLayout, type Labels } from "./maps/rows.ts";
import { SmallKeys } from "./maps/small-keys.ts";
import { knownKeys, type PreparedRule } from "./probes/prepare.ts";
import { userProbesOf } from "./probes/resolve.ts";
import { attachUnpinned, type UnpinnedOptions, type UnpinnedRule } from "./unpinned.ts";

/** A probed file that comes later may have functions that the first lacks. */
const SPARE_EVENTS = 256;

interface Cells {
  finder: CellFinder;
  read(rows: RowSink, request: ReadRequest, selector: Selector): Pick<Reading, "recent">;
}

/** A rule on the exits of system calls alone is one program, which the kernel never runs twice at once on a CPU. */
const isExclusive = ({ plans, awaited }: PreparedRule): boolean =>
  plans.length + awaited.length === 1 && plans.every(({ hook }) => hook.kind === "syscall" && hook.phase === "exit");

function smallKeysOf(
  { query, plans, awaited }: PreparedRule,
  { maxKeys }: KeyedShape,
  labels: Labels,
): SmallKeys | undefined {
  for (const { events } of plans) for (const { label } of events) labels.numberOf(label);
  const spare = userProbesOf(query.probes).length > 0 ? labels.texts.length + SPARE_EVENTS : 0;
  return awaited.length === 0 ? SmallKeys.of(query.columns, labels, spare, maxKeys) : undefined;
}

function formatOf({ query, plans, awaited }: PreparedRule, { labels, stacks }: SharedMaps): RowFormat {
  const layout = new RowLayout(columnWidths([...plans, ...awaited.map(({ plan }) => plan)]), stacks);
  return { layout, labels, stacks, templated: query.keyTemplate !== undefined };
}

function createCells(prepared: PreparedRule, shape: KeyedShape, shared: SharedMaps, cleanup: Cleanup): Cells {
  const { labels } = shared;
  const cell = new CellLayout({ bitness: 64, globalSumStep: 0 }, isExclusive(prepared));
  const keys = smallKeysOf(prepared, shape, labels);
  if (keys) {
    const cells = new ArrayCells(cell, [{ size: keys.count }], cleanup);
    const read: Cells["read"] = (rows, request, selector) => {
      cells.read({ push: (row) => selector.has({ key: row.key ?? {} }) && rows.push(row) }, request, keys.keyOf);
      return {};
    };
    return { finder: cells.byKey(keys), read };
  }
  const format = formatOf(prepared, shared);
  const cells = new HashCells(cell, shape, format.layout);
  const bank = cleanup.own(cells.createBank());
  const labelOf = (number: number): string => labels.texts[number] ?? "";
  return {
    finder: cells.finder({ bank }, format),
    read(rows, request, selector) {
      cells.read({ active: bank, idle: undefined }, { rows, request, selector, labelOf });
      return {};
    },
  };
}

/** Counts until `cleanup` is closed. */
export async function startCounting(
  { query, shape }: Omit<CountRequest, "perCpu">,
  covers: UnpinnedOptions<Cells>["covers"],
  context: BackendContext,
  cleanup: Cleanup,
): Promise<UnpinnedRule<Cells> & Pick<Measurement, "read">> {
  const stats = shape.stats === undefined ? undefined : await import("./unpinned-stats.ts");
  const createSink: UnpinnedOptions<Cells>["createSink"] = (prepared, shared) => {
    const { labels, control } = shared;
    const cells: Cells = stats
      ? stats.createStats(
          { shape, control, isExclusive: isExclusive(prepared) },
          smallKeysOf(prepared, shape, labels),
          formatOf(prepared, shared),
          cleanup,
        )
      : createCells(prepared, shape, shared, cleanup);
    return { ...cells, action: countAction(cells.finder, control) };
  };
  const rule = await attachUnpinned(query, { covers, stops: covers === "target", shape, createSink }, context, cleanup);
  const { shared, leftOut } = rule.attached;
  const read: Measurement["read"] = (request, sink) => {
    const selector = new Selector(request);
    // Before the rows, so that a deferred call that returns meanwhile is in one or both.
    const caveats = rule.caveats();
    const rows: Row[] = [];
    const zeros = new KnownZeros(
      sink ?? rows,
      () => rule.prepared().flatMap((one) => knownKeys(one, leftOut)),
      request,
    );
    const { recent } = rule.sink.read(zeros, request, selector);
    const dropped = shared.control.read("dropped");
    zeros.fill(dropped);
    return {
      rows,
      recent,
      dropped,
      ...shared.control.leftOut(),
      caveats: [...caveats, ...selector.caveats(), ...(rule.stacks?.caveats() ?? [])],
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
      read: async (wanted, sink) => read(wanted, sink),
      stop: async () => stop(),
      members,
      close: async () => attached.close(),
    };
  });
