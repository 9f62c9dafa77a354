import { HitctlError } from "../../common/errors.ts";
import type { BackendContext } from "../../counting/backend.ts";
import { ALL_COUNTERS, type Sampler, type SamplingBackend } from "../../counting/sampler.ts";
import type { LiveFrame, ProfileRequest, ProfileStatus, SamplerInfo } from "../../counting/sampler.ts";
import type { SavedStatus } from "./saved-status.ts";
import type { SampleDriver } from "./source.ts";
import type { SessionThread } from "./thread.ts";

/** A Sampler that gives each profile a thread. Callers must make one change at a time. */
export class ThreadedSampler implements Sampler {
  private thread: SessionThread | undefined;
  /** Whether `start` began the profile, so that its figures must outlive it. */
  private lasting = false;
  /** Final figures that are kept only here: those of a profile that is not lasting, or that could not be saved. */
  private unsaved: ProfileStatus | undefined;

  constructor(
    private readonly backend: SamplingBackend,
    private readonly loadDriver: () => Promise<{ driver: SampleDriver }>,
    private readonly context: BackendContext,
  ) {}

  holding(): string[] {
    return this.thread || (this.lasting && this.unsaved) ? ["the profile"] : [];
  }

  async shutDown(): Promise<void> {
    if (this.thread) await this.stop(ALL_COUNTERS);
  }

  /** The device opens only once, so while a profile has it, that profile answers. */
  async info(): Promise<SamplerInfo> {
    return this.thread ? this.thread.call("info") : (await this.loadDriver()).driver.info();
  }

  async start(request: ProfileRequest): Promise<ProfileStatus> {
    const saved = await this.saved();
    const status = await this.prepare(request);
    try {
      await saved.replaceIfDone(status, () => this.commit());
    } catch (error) {
      await this.abandon();
      throw error;
    }
    this.lasting = true;
    this.unsaved = undefined;
    return status;
  }

  async prepare(request: ProfileRequest): Promise<ProfileStatus> {
    const { SessionThread } = await import("./thread.ts");
    if (this.thread) {
      throw new HitctlError("IN_USE", "a profile is running already", { hint: "end it with: hitctl tprof stop" });
    }
    const thread = (this.thread = new SessionThread());
    try {
      await thread.call("open", this.backend, request);
      return await thread.call("status");
    } catch (error) {
      await this.release();
      throw error;
    }
  }

  async commit(): Promise<void> {
    await this.running().call("commit");
  }

  async abandon(): Promise<void> {
    await this.thread?.call("abandon").finally(() => this.release());
  }

  async resume(mask: number): Promise<ProfileStatus> {
    return this.settle(await this.running().call("resume", mask));
  }

  async status(): Promise<ProfileStatus | null> {
    if (this.thread) return this.settle(await this.thread.call("status"));
    if (this.unsaved) return this.settle(this.unsaved);
    const status = (await this.saved()).read();
    if (!status || status.runningMask === 0) return status;
    throw new HitctlError("OBJECT_LOST", "the profile's figures were lost when its holder was killed", {
      hint: `the samples up to then are in ${status.file}; hitctl tprof start begins a new profile`,
    });
  }

  async stop(mask: number): Promise<ProfileStatus> {
    if (!this.thread && this.unsaved) return this.settle(this.unsaved);
    const thread = this.running();
    try {
      return await this.settle(await thread.call("stop", mask));
    } catch (error) {
      await this.release();
      throw error;
    }
  }

  takeSamples(): Promise<LiveFrame> {
    return this.running().call("takeSamples");
  }

  private running(): SessionThread {
    if (this.thread) return this.thread;
    throw new HitctlError("NOT_RUNNING", "no profile is running", { hint: "begin one with: hitctl tprof start" });
  }

  private async saved(): Promise<SavedStatus> {
    return new (await import("./saved-status.ts")).SavedStatus(this.context.ownDirectory());
  }

  /** Lets go of a profile that has ended. */
  private async settle(status: ProfileStatus): Promise<ProfileStatus> {
    if (status.runningMask !== 0) return status;
    this.unsaved = this.lasting && (await this.saved()).tryWrite(status) ? undefined : status;
    await this.release();
    return status;
  }

  private async release(): Promise<void> {
    const { thread } = this;
    this.thread = undefined;
    await thread?.close();
  }
}
