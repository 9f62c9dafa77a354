/** Counting the events of one command, and the checks that a count of a target shares with that. */
import { announceOnce } from "../../common/announce.ts";
import type { BackendChoice, BackendName, CountRequest, Measurement } from "../../counting/backend.ts";
import { ResultBuilder, type Arrangement, type CountResult } from "../../counting/result.ts";
import type { Workload, WorkloadEnd } from "../../workload/workload.ts";
import { localBackend } from "../../objects/backends.ts";
import {
  candidatesFor,
  mixOf,
  tryBackends,
  required,
  requirementsFor,
  type Requirements,
} from "../../objects/choice.ts";
import { checkRule, checkShape } from "../../objects/validation.ts";
import { registry } from "../../backends/registry.ts";
import type { KeyedShape, Rule, Reading, RowSink } from "../../counting/counter.ts";
import { compatOnlyNotices, isUserProbe } from "../../query/probe.ts";
import { withDescendants } from "../../counting/caveats.ts";
import type { MixedCount } from "./mixed.ts";

export interface RunOutcome {
  result: CountResult;
  end: WorkloadEnd;
}

export interface RunRequest {
  shape: KeyedShape;
  rule: Rule;
  /** The command's first word; undefined where the rule's scope is counted instead. */
  program: string | undefined;
  programArguments?: readonly string[];
  /** Per-CPU rows in place of aggregates. */
  perCpu: boolean;
  zeros: boolean;
}

export type CheckedRun = RunRequest & CountRequest;

/** What the chosen back end must do. Probes that another counts beside it are no part of that. */
export const requirementsOf = ({ query, program }: CheckedRun): Requirements =>
  requirementsFor(program === undefined ? "observe" : "run", mixOf(query)?.main ?? query);

/** The request for the chosen back end, and what joins that one, if anything does. */
export async function partsOf(request: CheckedRun): Promise<{ main: CheckedRun; mixed?: MixedCount }> {
  const mix = mixOf(request.query);
  if (!mix) return { main: request };
  const mixed = await (await import("./mixed.ts")).MixedCount.prepare(request, mix);
  return { main: { ...request, query: mix.main }, mixed };
}

/** Parses the request, and checks all that needs no back end. */
export function checkRun(request: RunRequest, choice: BackendChoice): CheckedRun {
  checkShape(request.shape);
  const { rule, shape, program, programArguments } = request;
  const checked = { ...request, query: { ...checkRule(rule, shape), program, programArguments } };
  candidatesFor(choice, requirementsOf(checked));
  return checked;
}

/** The usual run, by `event` alone, loads nothing that gives advice. */
export async function adviceFor(backend: BackendName, { query, shape }: CheckedRun): Promise<string[]> {
  if ((query.filter ?? query.sum ?? query.stats ?? query.since) === undefined && shape.by.join() === "event")
    return compatOnlyNotices(query.probes);
  const probes = registry[backend].learnsEventsLate ? [] : query.probes;
  return (await import("../../objects/advice.ts")).adviceOn(backend, { ...query, probes });
}

async function measure(
  name: BackendName,
  request: CheckedRun,
  measurement: Measurement,
  lines: string[],
  sink: RowSink,
): Promise<{ reading: Reading; end: WorkloadEnd; costOf?: (hits: bigint) => string | undefined }> {
  try {
    lines.forEach(announceOnce);
    const mayBeSlow = registry[name].usesKernelUprobes && request.query.probes.every(isUserProbe);
    const costOf = mayBeSlow ? (await import("./slow-probes.ts")).watchProbeCost(request.query) : undefined;
    const end = await measurement.run();
    return { reading: measurement.read({ perCpu: request.perCpu, zeros: request.zeros }, sink), end, costOf };
  } finally {
    await measurement.close();
  }
}

export async function countWorkload(
  request: CheckedRun,
  workload: Workload,
  choice: BackendChoice,
  arrangement: Arrangement = {},
): Promise<RunOutcome> {
  const { main, mixed } = await partsOf(request);
  return tryBackends(choice, requirementsOf(request), async (name, [refusal]) => {
    const lines = await adviceFor(name, main);
    if (registry[name].isLastResort && refusal)
      lines.unshift(`counting with ${name}, which slows the command down: ${refusal.error.message}`);
    const { shape, query, rule, perCpu } = request;
    const origin = { backend: name, shape, columns: [query.columns], rules: [rule], perCpu };
    const builder = new ResultBuilder(origin, arrangement);
    const backend = await localBackend(name);
    const open = (command: Workload): Promise<Measurement> =>
      required(backend.open?.bind(backend), name, "run")(main, command);
    const measurement = await (mixed ? mixed.measure(name, workload, open) : open(workload));
    const { reading, end, costOf } = await measure(name, request, measurement, lines, builder);
    const result = builder.finish({ ...reading, caveats: withDescendants(reading.caveats, end) });
    const cost = costOf?.(result.total);
    if (cost) announceOnce(cost);
    return { result, end };
  });
}
