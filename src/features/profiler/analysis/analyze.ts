import { TPROF_MAXCOUNTERS } from "../../../abi/tprof.ts";
import type { Analysis, AnalysisRequest } from "./analysis.ts";
import { withCleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import { analysisCaveats, type SampleCounts } from "./caveats.ts";
import type { MetadataRecord } from "../../../backends/sampling/metadata-format.ts";
import { timelineOf } from "./metadata-reader.ts";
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
class Analyzer {
  private readonly eventNames: string[];
  private readonly counter: number | undefined;
  private readonly symbolizer: Symbolizer;
  private readonly rows: RowCounter;
  private readonly stacks: StackTree;
  private readonly counts: SampleCounts = { kept: 0, unnamedKernel: 0, unnamedUser: 0, damagedAfter: undefined };

  constructor(
    private readonly request: AnalysisRequest,
    private readonly profile: Profile,
  ) {
    const { filter, ignore, kernelSymbols } = request;
    this.eventNames = profile.metadata?.header.events.map(({ name }) => name) ?? [];
    this.counter = filter.event === undefined ? undefined : counterOf(filter.event, this.eventNames);
    this.symbolizer = new Symbolizer(functionSources(profile.metadata, kernelSymbols));
    this.rows = new RowCounter(this.symbolizer, ignore);
    const mixesEvents = this.eventNames.length > 1 && this.counter === undefined;
    const eventNames = mixesEvents ? this.eventNames : [];
    this.stacks = new StackTree(this.symbolizer, { eventNames, showsPid: !ignore.pid });
  }

  run(): Analysis {
    const { profile, rows, counts } = this;
    for (const record of profile.metadata ? timelineOf(profile.metadata) : []) {
      if (record === "damaged") counts.damagedAfter = profile.samples.count;
      else this.apply(record);
    }
    this.readSamples(Infinity);
    return {
      path: this.request.path,
      recordSize: profile.recordSize ?? null,
      backend: profile.metadata?.header.backend ?? null,
      samples: counts.kept,
      eventNames: this.eventNames,
      counters: rows.counters,
      rowCount: rows.size,
      rows: () => rows.rows(),
      stacks: this.stacks,
      caveats: analysisCaveats(profile, counts, this.symbolizer.problems),
    };
  }

  private apply(record: MetadataRecord): void {
    switch (record.type) {
      case "samples":
        return this.readSamples(record.count, record.stacks);
      case "mapping":
        return this.symbolizer.map(record);
      case "exec":
        return this.symbolizer.forget(record.pid);
      case "fork":
        this.stacks.fork(record.pid, record.parent);
        return this.symbolizer.fork(record.pid, record.parent);
      case "comm":
        return this.stacks.nameThread(record.tid, record.name);
      case "stack":
        if (this.request.wants.stacks) this.stacks.defineStack(record.id, record.callers, record.kernel);
    }
  }

  private readSamples(count: number, stackIds?: readonly number[]): void {
    const { counts, counter } = this;
    const { samples, recordSize = 24 } = this.profile;
    const { filter, wants } = this.request;
    const { sample } = samples;
    for (let i = 0; i < count && samples.next(recordSize); i++) {
      if (filter.kernelOnly && !sample.kernel) continue;
      if (filter.pid !== undefined && sample.pid !== filter.pid) continue;
      if (counter !== undefined && sample.counter !== counter) continue;
      const frame = this.symbolizer.frameAt(sample.pid, sample.address, sample.kernel);
      counts.kept++;
      if (frame.name === undefined && sample.kernel) counts.unnamedKernel++;
      else if (frame.name === undefined) counts.unnamedUser++;
      if (wants.rows) this.rows.add(sample, frame);
      if (wants.stacks) this.stacks.add(sample, frame, stackIds?.[i]);
    }
  }
}

export const analyzeProfile = (request: AnalysisRequest): Promise<Analysis> =>
  withCleanup((cleanup) => new Analyzer(request, openProfile(request, cleanup)).run());
