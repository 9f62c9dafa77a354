import type { BackendChoice } from "../../counting/backend.ts";
import { ALL_COUNTERS, type Profile, type ProfileRequest } from "../../counting/sampler.ts";
import type { RunningWorkload, Workload, WorkloadEnd } from "../../workload/workload.ts";
import { prepareProfile } from "./profiler.ts";
import { withDescendants } from "../../counting/caveats.ts";

export interface CommandProfile {
  /** The figures so far. */
  current(): Promise<Profile>;
  /** Resolves when the command has ended and the last sample is stored. */
  done: Promise<{ profile: Profile; end: WorkloadEnd }>;
}

/** Starts a command under the profiler. If it cannot be started, the output file is left as it was. */
export async function profileCommand(
  choice: BackendChoice,
  request: ProfileRequest,
  workload: Workload,
): Promise<CommandProfile> {
  const { backend, sampler, status: first } = await prepareProfile(choice, () => request);
  let running: RunningWorkload;
  try {
    running = workload.start();
  } catch (error) {
    await sampler.abandon();
    throw error;
  }

  const committed = sampler.commit();

  async function finish(): CommandProfile["done"] {
    const [end] = await Promise.all([running.wait(), committed.catch(() => {})]);
    await committed.catch(async (error: unknown) => {
      await sampler.abandon();
      throw error;
    });
    const status = await sampler.stop(ALL_COUNTERS);
    status.caveats = withDescendants(status.caveats, end);
    return { profile: { backend, status }, end };
  }

  return { current: async () => ({ backend, status: (await sampler.status()) ?? first }), done: finish() };
}
