import { TPROF_MAXCOUNTERS } from "../../../abi/tprof.ts";
import type { Analysis, AnalysisRequest } from "./analysis.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import { analysisCaveats, type SampleCounts } from "./caveats.ts";
import type { MetadataRecord } from "../../../backends/sampling/metadata-format.ts";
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

/** One pass over the samples, in step with the metadata. Memory grows with the result, not with the samples. */
function analyze(request: AnalysisRequest, profile: Profile): Analysis {
  const { path, filter, ignore, wants, kernelSymbols } = request;
  const { samples, metadata, recordSize } = profile;
  const eventNames = metadata?.header.events.map(({ name }) => name) ?? [];
  const counter = filter.event === undefined ? undefined : counterOf(filter.event, eventNames);
  const symbolizer = new Symbolizer(functionSources(metadata, kernelSymbols));
  const rows = new RowCounter(symbolizer, ignore);
  const mixesEvents = eventNames.length > 1 && counter === undefined;
  const stacks = new StackTree(symbolizer, mixesEvents ? eventNames : [], !ignore.pid);
  const counts: SampleCounts = { kept: 0, unnamedKernel: 0, unnamedUser: 0, damagedAfter: undefined };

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
        if (wants.stacks) stacks.defineStack(record.id, record.callers, record.kernel);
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
  return {
    path,
    recordSize: recordSize ?? null,
    backend: metadata?.header.backend ?? null,
    samples: counts.kept,
    eventNames,
    counters: rows.counters,
    rowCount: rows.size,
    rows: (limit) => rows.rows(limit),
    stacks,
    caveats: analysisCaveats(profile, counts, symbolizer.problems),
  };
}

export const analyzeProfile = (request: AnalysisRequest): Promise<Analysis> =>
  withCleanup((cleanup) => analyze(request, openProfile(request, cleanup)));
