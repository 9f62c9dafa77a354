/** A rule that lasts as long as one command of hitctl's. Nothing of it is pinned, so it ends with this process. */
import type { Cleanup } from "../../common/cleanup.ts";
import type { BackendContext } from "../../counting/backend.ts";
import { distinctCaveats, type Caveat } from "../../counting/caveats.ts";
import type { KeyedShape } from "../../counting/counter.ts";
import { probesOf } from "../../query/pairing.ts";
import type { Query } from "../../query/query.ts";
import type { BpfMap } from "../../sys/kernel/bpf.ts";
import type { Workload, WorkloadEnd } from "../../workload/workload.ts";
import { AttachedPrograms } from "./attach/attached-programs.ts";
import { createMarks, markedProcesses, markProcess } from "./attach/marks.ts";
import { KernelSkips, lossCaveats } from "./attach/skips.ts";
import { followChildren } from "./attach/tree.ts";
import type { Action } from "./code/actions.ts";
import { createDeferredCounts, deferredHits } from "./code/deferred-calls.ts";
import type { SharedMaps } from "./code/program.ts";
import { createOpenCalls } from "./code/returns.ts";
import { Mark } from "./code/scope.ts";
import { ensureUsable } from "./failures.ts";
import { describeKernel } from "./kernel.ts";
import { ControlMap } from "./maps/control-map.ts";
import { Labels } from "./maps/rows.ts";
import { prepareRule, siteCaveats, stackTermsOf, withCache, type PreparedRule } from "./probes/prepare.ts";
import { userProbesOf } from "./probes/resolve.ts";
import type { Stacks } from "./stacks/index.ts";

const ENABLE_FLAG = 0;

export interface UnpinnedOptions<Sink> {
  /** "children" are those that this process starts from now on. "target" is the query's scope, but for this process. */
  covers: "children" | "target" | "scope";
  /** Whether `stop` is needed. The rule then begins and ends on all its probes at once, for one more test at each hit. */
  stops: boolean;
  /** Of a counter. */
  shape?: KeyedShape;
  /** Makes what the hits go to. */
  createSink(prepared: PreparedRule, shared: SharedMaps): Sink & { action: Action };
}

export interface UnpinnedRule<Sink> {
  sink: Sink;
  attached: AttachedPrograms;
  /** The rule as it was prepared at first, and for each file that came later. */
  prepared(): PreparedRule[];
  /** Starts the workload, and waits for its end. */
  run(workload: Workload): Promise<WorkloadEnd>;
  stacks: Stacks | undefined;
  stop(): void;
  members(): number[];
  caveats(): Caveat[];
}

function createSharedMaps(cleanup: Cleanup): SharedMaps {
  let calls: BpfMap | undefined;
  return {
    control: ControlMap.create(cleanup),
    labels: new Labels(),
    deferredCounts: cleanup.own(createDeferredCounts()),
    openCalls: () => (calls ??= cleanup.own(createOpenCalls())),
  };
}

async function stacksFor(
  prepared: PreparedRule,
  shape: KeyedShape | undefined,
  context: BackendContext,
  cleanup: Cleanup,
): Promise<Stacks | undefined> {
  if (stackTermsOf(prepared).length === 0) return undefined;
  const { checkStacks, Stacks } = await import("./stacks/index.ts");
  checkStacks(prepared, context);
  const stacks = new Stacks(
    { context, shape, lines: prepared.query.lines, obtain: (_, create) => cleanup.own(create()) },
    cleanup,
  );
  stacks.prepareFor(prepared);
  return stacks;
}

/** The rule stays attached until `cleanup` is closed. */
export async function attachUnpinned<Sink>(
  query: Query,
  { covers, stops, shape, createSink }: UnpinnedOptions<Sink>,
  context: BackendContext,
  cleanup: Cleanup,
): Promise<UnpinnedRule<Sink>> {
  ensureUsable(context);
  const first = await prepareRule(withCache(query, context));
  const stacks = await stacksFor(first, shape, context, cleanup);
  const shared = { ...createSharedMaps(cleanup), stacks };
  const { control, deferredCounts } = shared;
  const attached = new AttachedPrograms(describeKernel(context), shared, cleanup);
  const sink = createSink(first, shared);
  const scope =
    covers === "children" ? followChildren(attached) : (await import("./attach/scope.ts")).createScope(query, attached);
  if (covers === "target") markProcess((scope.ignored = cleanup.own(createMarks("self"))), process.pid, Mark.IN_SCOPE);
  const rule = { enableFlag: stops ? ENABLE_FLAG : undefined, scope, action: sink.action };
  attached.attachRule(first, rule);

  const hasUserProbes = userProbesOf(probesOf(query)).length > 0;
  const commandWatch =
    hasUserProbes && covers === "children"
      ? new (await import("./watch/command-watch.ts")).CommandWatch(first, attached, rule)
      : undefined;
  const watch =
    commandWatch ??
    (hasUserProbes ? (await import("./watch/target-watch.ts")).watchTarget(first, attached, scope) : undefined);
  if (covers === "children") stacks?.watchCommand(first, attached, scope);
  stacks?.serve();
  for (const notice of first.notices) context.notice(notice);

  const kernelSkips = new KernelSkips(attached.caveats());
  const skipsBefore = kernelSkips.of(attached);
  const prepared = (): PreparedRule[] => [first, ...(commandWatch?.late ?? [])];
  for (const name of [ENABLE_FLAG, "enabled"] as const) control.set(name, true);
  return {
    sink,
    attached,
    prepared,
    run: (workload) => (commandWatch ? commandWatch.during(workload.start().wait()) : workload.start().wait()),
    stacks,
    stop: () => control.set("enabled", false),
    members: () => (scope.marks ? markedProcesses(scope.marks) : []),
    caveats() {
      const skipped = kernelSkips.of(attached) - skipsBefore + control.read("skipped");
      return [
        ...lossCaveats(skipped, control, deferredHits(deferredCounts, [ENABLE_FLAG])),
        ...kernelSkips.caveats(),
        ...attached.caveats(),
        ...distinctCaveats([...prepared().flatMap(siteCaveats), ...(watch?.caveats() ?? [])]),
      ];
    },
  };
}
