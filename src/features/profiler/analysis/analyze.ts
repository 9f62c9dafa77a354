import { TPROF_MAXCOUNTERS } from "../../../abi/tprof.ts";
import type { Analysis, AnalysisRequest } from "./analysis.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import { analysisCaveats, stackCaveats, type SampleCounts } from "./caveats.ts";
import type { Measure } from "../../../output/stacks/call-tree.ts";
import type { HeaderRecord, MetadataRecord } from "../../../backends/sampling/metadata-format.ts";
import { linesOf, parseRecord } from "./metadata-records.ts";
import { functionSources, openProfile, type Profile } from "./open-profile.ts";
import { RowCounter } from "./row-counter.ts";
import { StackTree } from "./stack-tree.ts";
import { Symbolizer } from "../../../symbols/addresses/symbolizer.ts";

function counterOf(event: string, names: readonly string[]): number {
  const matching = names.flatMap((name, counter) => (name === event ? [counter] : []));
  const [counter = /^\d{1,2}$/.test(event) ? Number(event) : Infinity] = matching;
  if (matching.length <= 1 && counter < (names.length || TPROF_MAXCOUNTERS)) return counter;
  const known = names.map((name, number) => `${number} (${name})`).join(", ");
  const hint = known
    ? `its events are ${known}`
    : `it has no event names; give a number from 0 to ${TPROF_MAXCOUNTERS - 1}`;
  const problem = matching.length > 1 ? "several events named" : "no event";
  throw new HitctlError("USAGE", `the profile has ${problem} '${event}'`, { hint });
}

/** The samples of one event also stand for so many of that event each. */
function measuresOf([event, another]: HeaderRecord["events"]): Measure[] {
  const samples = { type: "samples", unit: "count", scale: 1n };
  if (!event || another || !/^\d{1,18}$/.test(String(event.period))) return [samples];
  const [type, unit] = event.name.endsWith("-clock") ? ["cpu", "nanoseconds"] : [event.name, "count"];
  return [samples, { type, unit, scale: BigInt(String(event.period)) }];
}

/** One pass over the samples, in step with the metadata. Memory grows with the result, not with the samples. */
function analyze(request: AnalysisRequest, profile: Profile): Analysis {
  const { path, filter, ignore, wants, kernelSymbols } = request;
  const { samples, metadata, recordSize } = profile;
  const eventNames = metadata?.header.events.map(({ name }) => name) ?? [];
  const counter = filter.event === undefined ? undefined : counterOf(filter.event, eventNames);
  const symbolizer = new Symbolizer(functionSources(metadata, kernelSymbols), wants.lines);
  const rows = new RowCounter(symbolizer, ignore);
  const mixesEvents = eventNames.length > 1 && counter === undefined;
  const stacks = new StackTree(symbolizer, mixesEvents ? eventNames : [], !ignore.pid);
  const counts: SampleCounts = { kept: 0, unnamedKernel: 0, unnamedUser: 0, truncated: 0, damagedAfter: undefined };
  const cutStacks: boolean[] = [];

  function readSamples(count: number, stackIds?: readonly number[]): void {
    const { sample } = samples;
    for (let i = 0; i < count && samples.next(recordSize ?? 24); i++) {
      if (filter.kernelOnly && !sample.kernel) continue;
      if (filter.pid !== undefined && sample.pid !== filter.pid) continue;
      if (counter !== undefined && sample.counter !== counter) continue;
      const frame = symbolizer.frameAt(sample.pid, sample.address, sample.kernel);
      counts.kept++;
      if (frame.name === undefined && sample.kernel) counts.unnamedKernel++;
      else if (frame.name === undefined) counts.unnamedUser++;
      if (stackIds && cutStacks[stackIds[i] ?? 0]) counts.truncated++;
      if (wants.rows) rows.add(sample, frame);
      if (wants.stacks) stacks.add(sample, frame, stackIds?.[i]);
    }
  }

  function apply(record: MetadataRecord): void {
    switch (record.type) {
      case "samples":
        return readSamples(record.count, record.stacks);
      case "mapping":
        return symbolizer.map(record);
      case "exec":
        return symbolizer.forget(record.pid);
      case "fork":
        stacks.fork(record.pid, record.parent);
        return symbolizer.fork(record.pid, record.parent);
      case "comm":
        return stacks.nameThread(record.tid, record.name);
      case "stack":
        cutStacks[record.id] = record.truncated === true;
        if (wants.stacks) stacks.defineStack(record.id, record.callers, record.kernel, record.truncated === true);
    }
  }

  for (const line of metadata ? linesOf(metadata.file) : []) {
    const record = parseRecord(line);
    if (record === "damaged") {
      counts.damagedAfter = samples.count;
      break;
    }
    if (record !== "unknown") apply(record);
  }
  readSamples(Infinity);
  const caveats = [
    ...analysisCaveats(profile, counts, symbolizer.problems),
    ...stackCaveats(profile, counts, wants.stacks),
  ];
  const sampled = metadata?.header.events.filter((_, i) => counter === undefined || i === counter) ?? [];
  return {
    path,
    recordSize: recordSize ?? null,
    backend: metadata?.header.backend ?? null,
    samples: counts.kept,
    eventNames,
    counters: rows.counters,
    rowCount: rows.size,
    rows: (limit) => rows.rows(limit),
    hasStacks: metadata?.header.stacks === true,
    stacks: {
      tree: stacks,
      title: path,
      nouns: ["sample", "samples"],
      measures: measuresOf(sampled),
      events: eventNames,
      caveats,
    },
    caveats,
  };
}

export const analyzeProfile = (request: AnalysisRequest): Promise<Analysis> =>
  withCleanup((cleanup) => analyze(request, openProfile(request, cleanup)));
