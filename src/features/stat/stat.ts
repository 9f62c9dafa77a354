/** Counting the events of running processes, once. */
import { announceOnce } from "../../common/announce.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { registry } from "../../backends/registry.ts";
import type { BackendChoice, BackendName } from "../../counting/backend.ts";
import type { Reading, ReadRequest, RowSink } from "../../counting/counter.ts";
import type { Observation } from "../../counting/look.ts";
import { ResultBuilder, type Arrangement, type CountResult } from "../../counting/result.ts";
import { localBackend } from "../../objects/backends.ts";
import { required, tryBackends } from "../../objects/choice.ts";
import type { Target } from "../../query/scope.ts";
import { announceLook, untilOver } from "../../targets/ending.ts";
import { healthCaveats, targetNotices } from "../../targets/health.ts";
import { adviceFor, partsOf, requirementsOf, type CheckedRun } from "../run/run.ts";

export interface StatSettings {
  target: Target;
  /** In milliseconds. */
  duration?: number;
  /** Resolves when the user wants the result now. */
  interrupted: Promise<unknown>;
}

/** The counts since the start, with how long ago that was. */
export interface TimedReading {
  reading: Reading;
  seconds: number;
}

/** A count that is under way. */
export class Stat {
  /** Resolves once counting has stopped, however slow a reader of the output is. */
  readonly over: Promise<void>;
  private readonly began = performance.now();
  private ended: number | undefined;
  private readonly timers = new Cleanup();

  constructor(
    readonly backend: BackendName,
    readonly request: CheckedRun,
    private readonly observation: Observation,
    private readonly settings: StatSettings,
  ) {
    const { target, duration, interrupted } = settings;
    const end = untilOver({ target, duration, members: observation.members }, this.timers);
    this.over = Promise.race([end, interrupted]).then(() => this.stop());
  }

  get isOver(): boolean {
    return this.ended !== undefined;
  }

  async stop(): Promise<void> {
    if (this.isOver) return;
    this.ended = performance.now();
    await this.observation.stop();
  }

  /** With a `window`, the reading has the statistics since the last one that had it. */
  async read(perCpu = this.request.perCpu, window?: ReadRequest["window"], sink?: RowSink): Promise<TimedReading> {
    const { observation, settings, backend } = this;
    const ofTarget = healthCaveats(settings.target, registry[backend].followsCgroups, observation.members);
    const seconds = ((this.ended ?? performance.now()) - this.began) / 1000;
    const reading = await observation.read({ perCpu, zeros: this.request.zeros, window }, sink);
    return { reading: { ...reading, caveats: [...reading.caveats, ...ofTarget] }, seconds };
  }

  private builder(arrangement: Arrangement | undefined, perCpu: boolean): ResultBuilder {
    const { shape, query, rule } = this.request;
    const origin = { backend: this.backend, shape, columns: [query.columns], rules: [rule], perCpu };
    return new ResultBuilder(origin, arrangement);
  }

  resultOf(reading: Reading, arrangement?: Arrangement, perCpu = this.request.perCpu): CountResult {
    return this.builder(arrangement, perCpu).finish(reading);
  }

  /** As `read` and then `resultOf`, with no list of all the rows in between. */
  async result(
    arrangement?: Arrangement,
    perCpu = this.request.perCpu,
    window?: ReadRequest["window"],
  ): Promise<{ result: CountResult; seconds: number }> {
    const builder = this.builder(arrangement, perCpu);
    const { reading, seconds } = await this.read(perCpu, window, builder);
    return { result: builder.finish(reading), seconds };
  }

  close(): Promise<void> {
    this.ended ??= performance.now();
    this.timers.close();
    return this.observation.close();
  }
}

/** Counts while `follow` runs. The line that this announces tells a script that every hit counts from now on. */
export async function withStat<T>(
  request: CheckedRun,
  choice: BackendChoice,
  settings: StatSettings,
  follow: (stat: Stat) => Promise<T>,
): Promise<T> {
  const { main, mixed } = await partsOf(request);
  const [chosen, begun] = await tryBackends(choice, requirementsOf(request), async (name) => {
    const [backend, advice] = [await localBackend(name), await adviceFor(name, main)];
    const observation = await required(backend.observe, name, "observe")(main);
    advice.forEach(announceOnce);
    return [name, observation] as const;
  });
  const stat = new Stat(chosen, request, mixed ? await mixed.observe(chosen, begun) : begun, settings);
  try {
    targetNotices(settings.target).forEach(announceOnce);
    announceLook("counting", stat.backend, settings);
    return await follow(stat);
  } finally {
    await stat.close();
  }
}
