/** What counting and tracing a command have in common: from a query to the tracer that serves it. */
import { mappingCalls } from "../../abi/ptrace.ts";
import { announceOnce } from "../../common/announce.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import type { BackendContext, Measurement } from "../../counting/backend.ts";
import { distinctCaveats, type Caveat } from "../../counting/caveats.ts";
import { probesOf } from "../../query/pairing.ts";
import { signNotices } from "../../query/plan.ts";
import { isSyscallProbe } from "../../query/probe.ts";
import type { Query } from "../../query/query.ts";
import { PtraceOption } from "../../sys/child/ptrace.ts";
import { seize } from "../../sys/child/seize.ts";
import { procMatchesPids } from "../../sys/proc.ts";
import type { Workload, WorkloadBeforeExec, WorkloadEnd } from "../../workload/workload.ts";
import { CallTable } from "./call-table.ts";
import type { HitStacks } from "./hit.ts";
import { Planner, type HitPlan, type HitSink, type Totals } from "./planner.ts";
import type { FoundProbes } from "./probes/found.ts";
import { checkReadable } from "./readable.ts";
import { release, terminate } from "./release.ts";
import { restrictingCalls } from "./restrictions.ts";
import { filterHelps, seccompFilter } from "./seccomp.ts";
import { SideEffects } from "./side-effects.ts";
import { Starts } from "./starts.ts";
import { StopCost } from "./stop-cost.ts";
import type { Patcher } from "./tracee.ts";
import { Tracer } from "./tracer.ts";
import { WaitLoop } from "./wait-loop.ts";

const { TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACEEXIT, TRACESECCOMP, EXITKILL } = PtraceOption;
const FOLLOW_TREE = TRACESYSGOOD | TRACEFORK | TRACEVFORK | TRACECLONE | TRACEEXEC | TRACEEXIT;

async function follow(command: WorkloadBeforeExec, tracer: Tracer): Promise<WorkloadEnd> {
  const waitLoop = new WaitLoop();
  command.release(() => {
    tracer.stopWaitingForTree();
    waitLoop.nudge();
  });
  await waitLoop.feed(tracer);

  // Descendants that are on their way out at this moment are not left running.
  waitLoop.round(tracer, false);
  const survivors = tracer.survivors();
  await (command.isFiltered() ? terminate : release)(survivors, waitLoop);
  return command.finish(survivors.running.length + survivors.stopped.length > 0);
}

export class Session {
  private readonly sideEffects = new SideEffects();
  private starts: Starts | undefined;

  private constructor(
    private readonly planner: Planner,
    private readonly found: FoundProbes | undefined,
    private readonly stacks: HitStacks | undefined,
    private readonly context: BackendContext,
    private readonly cleanup: Cleanup,
  ) {}

  /** Finds the probes, and checks the expressions. */
  static async prepare(query: Query, perCpu: boolean, context: BackendContext, cleanup: Cleanup): Promise<Session> {
    const found = probesOf(query).every(isSyscallProbe)
      ? undefined
      : new (await import("./probes/found.ts")).FoundProbes(query, context);
    const planner = new Planner(query, (probe) => found?.eventsOf(probe) ?? []);
    checkReadable(planner.all(), perCpu || found !== undefined);
    const hasStack = [...planner.ends.values()].some(({ values }) => values.some(({ op }) => op === "stack"));
    const stacks = hasStack ? new (await import("./stacks.ts")).TracedStacks(query.lines ?? false) : undefined;
    cleanup.defer(() => stacks?.close());
    return new Session(planner, found, stacks, context, cleanup);
  }

  /** Those whose hits are known to count, and so may be shown as 0. */
  get plans(): HitPlan[] {
    return [...this.planner.ends].flatMap(([event, plan]) => (this.found?.mayBeUnprobed(event) ? [] : plan));
  }

  /** Starts the command and holds it before its exec. Returns how to let it run. */
  async seize(workload: Workload, sink: HitSink, totals?: Totals): Promise<Measurement["run"]> {
    const { planner, found, stacks, sideEffects, context, cleanup } = this;
    const counter = (this.starts = new Starts(planner, sink));
    const { uid } = workload;
    const patches = workload.mayPatch && process.arch === "x64" && procMatchesPids();
    const probes =
      found &&
      new (await import("./probes/index.ts")).UserProbes({
        found,
        planner,
        counter,
        totals,
        patches,
        uid,
        sideEffects,
      });
    const watched = {
      calls: [...restrictingCalls(), ...(probes?.watchedCalls ?? [])],
      mappings: (stacks ?? probes) ? mappingCalls : [],
    };
    const table = new CallTable(planner, watched, totals);
    const helps = filterHelps(table.all());
    const hasGates = workload.waitTree && helps && patches && table.all().some(({ isTallied }) => isTallied);
    const hotCalls =
      hasGates && totals ? new (await import("./patch/hot-calls.ts")).HotCalls(totals, context, uid) : undefined;
    const parts = [hotCalls, probes].filter((part) => part !== undefined).map((part) => cleanup.own(part));

    const filter = workload.waitTree && helps ? seccompFilter(table.all(), hasGates) : undefined;
    const command = workload.startBeforeExec({ seccompFilter: filter });
    try {
      seize(command.pid, FOLLOW_TREE | (filter ? TRACESECCOMP | EXITKILL : 0));
    } catch (error) {
      command.abandon();
      throw error;
    }
    return async () => {
      if (found) [...found.notices, ...signNotices(planner.all())].forEach(announceOnce);
      const cost = helps && !workload.waitTree ? new StopCost(patches) : undefined;
      const patchers = parts.map(
        (part): Patcher =>
          (tracee) =>
            part.patchesOf(tracee, () => command.isFiltered()),
      );
      const state = { table, counter, totals, sideEffects, stacks };
      const end = await follow(command, new Tracer(command, state, { patchers, cost, waitTree: workload.waitTree }));
      for (const part of parts) part.collect();
      if (!end.timedOut) found?.checkAwaited();
      const advice = cost?.advice();
      if (advice) announceOnce(advice);
      return end;
    };
  }

  /** Adds what never reached the sink to what that has counted. */
  complete<T extends { unreadable: bigint }>(counted: T): T & { unpaired: bigint; caveats: Caveat[] } {
    const sources = [this.sideEffects, this.found, this.stacks];
    const all = distinctCaveats(sources.flatMap((source) => source?.caveats() ?? []));
    // A process that was not followed may have run any file.
    const sawAll = all.every(({ code }) => code !== "not_followed");
    const caveats = all.filter(({ code }) => sawAll || code !== "file_unused");
    return (this.starts as Starts).complete({ ...counted, caveats });
  }
}
