import type { Caveat } from "../../counting/caveats.ts";
import { HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import type {
  LiveFrame,
  ProfileRequest,
  ProfileStatus,
  SamplerInfo,
  SamplingBackend,
  Statistics,
} from "../../counting/sampler.ts";
import { plural } from "../../common/text.ts";
import { healthCaveats } from "../../targets/health.ts";
import { FileStore } from "./file-store.ts";
import { LiveStore } from "./live-store.ts";
import type { SampleDriver, SampleSource } from "./source.ts";
import type { SampleStore } from "./store.ts";

function lossCaveats({ overflow, dropbuf_sample }: Statistics): Caveat[] {
  if (overflow + dropbuf_sample === 0n) return [];
  const lost = plural(overflow + dropbuf_sample, "sample was", "samples were");
  return [{ code: "records_lost", message: `${lost} lost (overflow ${overflow}, dropbuf_sample ${dropbuf_sample})` }];
}

/** One profile, from its counters to its store. Each session runs in a thread of its own. */
export class Session {
  private readonly startedAt = Date.now();
  private readonly source: SampleSource;
  private readonly store: SampleStore | undefined;
  private runningMask = 0;
  private failure: string | null = null;
  private final: Promise<ProfileStatus> | undefined;

  constructor(
    backend: SamplingBackend,
    driver: SampleDriver,
    private readonly request: ProfileRequest,
  ) {
    const { output, stacks, mask } = request;
    this.source = driver.open(request);
    try {
      const { events, info } = this.source;
      const recording = { backend, events, stacks, recordSize: info.recordSize };
      if (output.kind === "file") this.store = new FileStore(output.path, output.mode, recording);
      if (output.kind === "live") this.store = new LiveStore(recording);
      this.startCounters(mask);
    } catch (error) {
      this.abandon();
      throw error;
    }
  }

  info(): SamplerInfo {
    return this.source.info;
  }

  commit(): void {
    const { store } = this;
    if (!store) return;
    store.commit();
    this.source.drainInto({
      add: (records, stacks) => store.add(records, stacks),
      note: (change) => store.note(change),
      expect: (mapping) => store.expect(mapping),
      flush: () => {
        try {
          store.flush();
        } catch (error) {
          this.fail(error);
        }
      },
      fail: (error) => this.fail(error),
    });
  }

  abandon(): void {
    this.source.close();
    this.store?.abandon();
  }

  async resume(mask: number): Promise<ProfileStatus> {
    if (!this.final) this.startCounters(mask);
    return this.status();
  }

  async stop(mask: number): Promise<ProfileStatus> {
    if (this.final) return this.final;
    const remaining = (this.runningMask & ~mask) >>> 0;
    if (remaining === 0) return this.endSoon();
    this.source.stop(mask);
    this.runningMask = remaining;
    return this.status();
  }

  async status(): Promise<ProfileStatus> {
    if (!this.final) this.source.catchUp();
    return this.final ?? this.measure();
  }

  async takeSamples(): Promise<LiveFrame> {
    const status = this.status();
    return { rows: this.store instanceof LiveStore ? this.store.take() : [], status: await status };
  }

  private startCounters(mask: number): void {
    const configured = 2 ** this.source.events.length - 1;
    if ((mask & configured) === 0) {
      throw new HitctlError("OUT_OF_RANGE", `the mask 0x${mask.toString(16)} has none of the profile's counters`, {
        hint: `bit n stands for the (n+1)th -e, so all of them are 0x${configured.toString(16)}`,
      });
    }
    this.source.start(mask);
    this.runningMask = (this.runningMask | (mask & configured)) >>> 0;
  }

  private fail(error: unknown): void {
    this.failure ??= explainFailure(error).message;
    // If ending fails too, the next request for the status reports that.
    this.endSoon().catch(() => {});
  }

  /** Ends the profile once only, though its last drain may fail too, and never in the middle of a drain. */
  private endSoon(): Promise<ProfileStatus> {
    return (this.final ??= Promise.resolve().then(() => this.end()));
  }

  private async end(): Promise<ProfileStatus> {
    try {
      this.source.stop(this.runningMask);
      this.runningMask = 0;
      await this.source.finish();
      const status = this.measure();
      try {
        this.store?.finish(status);
        return status;
      } catch (error) {
        this.failure ??= explainFailure(error).message;
        return this.measure();
      }
    } finally {
      this.source.close();
    }
  }

  private measure(): ProfileStatus {
    const { statistics, caveats, ...measured } = this.source.measure();
    const { samples = 0n, batches = 0n } = this.store?.dropped ?? {};
    statistics.sample -= samples;
    statistics.dropbuf_sample += samples;
    statistics.dropbuf += batches;
    const { startedAt, runningMask, failure, request } = this;
    const { named } = request;
    // Samples are picked by their unit, but a container's events are opened on its cgroup.
    const ofTarget = named ? healthCaveats(named, named.scope.container === undefined ? "names" : undefined) : [];
    const ended: Caveat[] = failure === null ? [] : [{ code: "cut_short", message: `the profile ended: ${failure}` }];
    return {
      ...measured,
      startedAt,
      file: request.output.kind === "file" ? request.output.path : null,
      runningMask,
      events: this.source.events,
      statistics,
      recordSize: this.source.info.recordSize,
      caveats: [...caveats, ...lossCaveats(statistics), ...ofTarget, ...ended],
      failure,
    };
  }
}
