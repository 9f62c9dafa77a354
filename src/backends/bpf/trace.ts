/** The hits of one `trace`, in a ring that nothing pins. */
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import type { BackendContext } from "../../counting/backend.ts";
import { sharedNames, type HitStream, type TracedHit, type TraceRequest } from "../../counting/look.ts";
import { createRing, Ring, ringSizeFor } from "../../sys/kernel/bpf-ring.ts";
import type { Workload } from "../../workload/workload.ts";
import { notifyAction, type Action } from "./code/actions.ts";
import type { SharedMaps } from "./code/program.ts";
import { columnWidths, RowLayout } from "./maps/rows.ts";
import { eventsOf } from "./probes/hook.ts";
import { isEventKey, planHook } from "./probes/hook-plan.ts";
import { ownFieldReader, variantLabel, type OwnFieldReader } from "./probes/own-fields.ts";
import { withDuration } from "./probes/pairing.ts";
import type { PreparedRule } from "./probes/prepare.ts";
import { userProbesOf } from "./probes/resolve.ts";
import { awaitedHook } from "./probes/user-code.ts";
import { attachUnpinned } from "./unpinned.ts";

/** A record with own fields has room for every string that any of the events has. */
const DEFAULT_RING_BYTES = 16 << 20;

function createSink(
  { query, plans, awaited, since }: PreparedRule,
  { labels, control, stacks }: SharedMaps,
  bufferSize: number,
  cleanup: Cleanup,
): { action: Action; layout: RowLayout; ring: Ring } {
  // A copy of a probed file that comes later may give its markers more arguments.
  const widest = query.ownFields
    ? userProbesOf(query.probes).map((probe) => planHook(query, awaitedHook(probe), since?.extend ?? withDuration))
    : [];
  const layout = new RowLayout(columnWidths([...plans, ...awaited.map(({ plan }) => plan), ...widest]), stacks);
  const map = cleanup.own(createRing(ringSizeFor(bufferSize, layout.size)));
  const action = notifyAction(map, { layout, labels, stacks, templated: false }, control, () => false);
  return { action, layout, ring: new Ring(map, layout.size, cleanup) };
}

export const openTrace = (
  { query, bufferSize = DEFAULT_RING_BYTES }: TraceRequest,
  workload: Workload | undefined,
  context: BackendContext,
): Promise<HitStream> =>
  withCleanup(async (cleanup) => {
    const rule = await attachUnpinned(
      query,
      {
        covers: workload ? "children" : "target",
        stops: true,
        createSink: (prepared, shared) => createSink(prepared, shared, bufferSize, cleanup),
      },
      context,
      cleanup,
    );
    const { layout, ring } = rule.sink;
    const { labels, control } = rule.attached.shared;
    const names = query.columns.map(({ name }) => name);
    const eventColumn = query.columns.findIndex(isEventKey);

    const variants = new Map<string, OwnFieldReader & { event: string }>();
    function learnVariants(): void {
      const events = rule.prepared().flatMap(({ plans }) => plans.flatMap(({ hook }) => eventsOf(hook)));
      for (const event of events.filter((one) => !variants.has(variantLabel(one)))) {
        const reader = ownFieldReader(event);
        variants.set(variantLabel(event), { ...reader, names: [...names, ...reader.names], event: event.name });
      }
    }
    if (query.ownFields) learnVariants();

    function decode(data: Buffer, at: number): TracedHit {
      const columns = layout.decode(data, at, (number) => labels.texts[number] ?? "");
      if (!query.ownFields) return { names, values: columns };
      const label = columns[eventColumn] as string;
      if (!variants.has(label)) learnVariants();
      const variant = variants.get(label);
      if (!variant) throw new Error(`a record is of ${label}, which has no probe`);
      columns[eventColumn] = variant.event;
      return {
        names: variant.names,
        values: [...columns.slice(0, names.length), ...variant.read(columns, names.length)],
      };
    }

    const resources = cleanup.move();
    return {
      ...sharedNames(
        names,
        [...variants.values()].map((variant) => variant.names),
      ),
      run: workload && (() => rule.run(workload)),
      async peek(limit, waitMs) {
        if (waitMs > 0 && ring.counts().queued === 0n) await ring.waitForRecord(waitMs);
        return { records: ring.peek(limit, decode), lost: control.read("lost") };
      },
      acknowledge: async (count) => ring.consume(count),
      status: async () => ({
        ...ring.counts(),
        lost: control.read("lost"),
        ...control.leftOut(),
        caveats: [...rule.caveats(), ...(rule.stacks?.caveats() ?? [])],
      }),
      stop: async () => rule.stop(),
      members: rule.members,
      close: async () => resources.close(),
    };
  });
