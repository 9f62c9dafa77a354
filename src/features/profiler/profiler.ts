/** The profiler: which back end samples, and the one profile that a state directory's holder keeps. */
import type { BackendChoice, BackendStores } from "../../counting/backend.ts";
import { HitctlError, type ErrorCode } from "../../common/errors.ts";
import type { Profile, ProfileRequest, Sampler, SamplerInfo, SamplingBackend, Modes } from "../../counting/sampler.ts";
import { localBackend, runningStores, startedStores } from "../../objects/backends.ts";
import { tryBackends, candidatesFor } from "../../objects/choice.ts";
import { withLock } from "../../objects/state/locks.ts";
import { existingStateSubdirectory } from "../../objects/state/directory.ts";
import { registry } from "../../backends/registry.ts";

const LOCK = "profile";

/** Reasons why the last profile's figures cannot be had, which need not keep a new one from starting. */
const unreadable: readonly ErrorCode[] = ["OBJECT_LOST", "STATE_DAMAGED", "NEWER_FORMAT"];

const sampling = { ability: "sample", probes: [] } as const;

const firstToSample = <T>(choice: BackendChoice, attempt: (backend: SamplingBackend) => Promise<T>): Promise<T> =>
  tryBackends(choice, sampling, (backend) => attempt(backend as SamplingBackend));

/** The modes in which `tprof top` samples an event that names none; undefined for the back end's default. */
export const liveModes = (backend: SamplingBackend, { user = false, kernel }: Partial<Modes>): Modes | undefined =>
  kernel || registry[backend].samplesKernelFirst ? { user, kernel: true } : undefined;

function samplerOf({ sampler }: BackendStores): Sampler {
  if (!sampler) throw new Error("the back end has no sampler");
  return sampler;
}

/** The holder's sampler if a holder runs, since that may have the device open; else this process's. */
const reachSampler = async (backend: SamplingBackend): Promise<Sampler> =>
  samplerOf((await runningStores(backend)) ?? (await localBackend(backend)));

export const profilerInfo = (choice: BackendChoice): Promise<{ backend: SamplingBackend; info: SamplerInfo }> =>
  firstToSample(choice, async (backend) => ({ backend, info: await (await reachSampler(backend)).info() }));

/** The back ends with which this state directory has taken a profile. */
export const usedSamplers = (choice: BackendChoice = "auto"): SamplingBackend[] =>
  (candidatesFor(choice, sampling) as SamplingBackend[]).filter(
    (name) => existingStateSubdirectory(name) !== undefined,
  );

/** The running profile, or else the latest; undefined if there has been none. OBJECT_LOST if its holder was killed. */
export async function latestProfile(choice: BackendChoice = "auto"): Promise<Profile | undefined> {
  const profiles: Profile[] = [];
  for (const backend of usedSamplers(choice)) {
    const status = await (await reachSampler(backend)).status();
    if (status?.runningMask) return { backend, status };
    if (status) profiles.push({ backend, status });
  }
  return profiles.sort((a, b) => b.status.startedAt - a.status.startedAt)[0];
}

export async function requireProfile(choice: BackendChoice): Promise<Profile> {
  const profile = await latestProfile(choice);
  if (profile) return profile;
  throw new HitctlError("NOT_RUNNING", "no profile has been started", { hint: "begin one with: hitctl tprof start" });
}

async function runningProfile(): Promise<Profile | undefined> {
  try {
    const profile = await latestProfile();
    return profile?.status.runningMask ? profile : undefined;
  } catch (error) {
    if (error instanceof HitctlError && unreadable.includes(error.code)) return undefined;
    throw error;
  }
}

/** With `mayResume`, a profile that is running already has the counters in the request's mask started instead. */
export function startProfile(choice: BackendChoice, request: ProfileRequest, mayResume: boolean): Promise<Profile> {
  return withLock(LOCK, async () => {
    const running = await runningProfile();
    if (running && mayResume) {
      return { ...running, status: await (await reachSampler(running.backend)).resume(request.mask) };
    }
    if (running) {
      throw new HitctlError("IN_USE", `a profile is running already, into ${running.status.file}`, {
        hint: "end it with hitctl tprof stop, or start more of its counters with --mask alone",
      });
    }
    return firstToSample(choice, async (backend) => ({
      backend,
      status: await samplerOf(await startedStores(backend)).start(request),
    }));
  });
}

/** Throws if the profile ended by itself. */
export function checkCompleted({ status: { failure, statistics, file } }: Profile): void {
  if (failure === null) return;
  throw new HitctlError("IO_ERROR", `the profile ended early: ${failure}`, {
    hint: file ? `the ${statistics.sample} samples before that are in ${file}, and can be analysed` : "try again",
  });
}

export function stopProfile(choice: BackendChoice, mask: number): Promise<Profile> {
  return withLock(LOCK, async () => {
    const profile = await latestProfile(choice);
    if (profile) checkCompleted(profile);
    if (!profile?.status.runningMask) {
      throw new HitctlError("NOT_RUNNING", "no profile is running", { hint: "begin one with: hitctl tprof start" });
    }
    const { backend, status } = profile;
    if ((mask & status.runningMask) === 0) {
      throw new HitctlError("NOT_RUNNING", `none of the counters in the mask 0x${mask.toString(16)} is running`, {
        hint: `those that run are 0x${status.runningMask.toString(16)}; without --mask, all are stopped`,
      });
    }
    const stopped = { backend, status: await (await reachSampler(backend)).stop(mask) };
    checkCompleted(stopped);
    return stopped;
  });
}

/** A profile in this process, with its counters started. The caller commits or abandons it. */
export function prepareProfile(
  choice: BackendChoice,
  requestFor: (backend: SamplingBackend) => ProfileRequest,
): Promise<Profile & { sampler: Sampler }> {
  return firstToSample(choice, async (backend) => {
    const sampler = samplerOf(await localBackend(backend));
    return { backend, sampler, status: await sampler.prepare(requestFor(backend)) };
  });
}
