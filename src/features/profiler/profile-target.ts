import { announce } from "../../common/announce.ts";
import { withCleanup } from "../../common/cleanup.ts";
import type { BackendChoice } from "../../counting/backend.ts";
import { ALL_COUNTERS, type Profile, type ProfileRequest } from "../../counting/sampler.ts";
import { membersGiven, type Scope } from "../../query/scope.ts";
import { announceLook, endingSignal, untilOver } from "../../targets/ending.ts";
import { targetNotices } from "../../targets/health.ts";
import { resolveTarget } from "../../targets/resolve.ts";
import { prepareProfile } from "./profiler.ts";

/** How often a profile is asked whether it has ended by itself, as on a full disk. */
const CHECK_MS = 1000;

type Targeted = Required<Pick<ProfileRequest, "target" | "named">>;

/** Finds what the scope names, and tells the user what that leaves out or lacks. */
export function profileTargetOf(given: Scope): Targeted {
  const named = resolveTarget(given);
  const { scope } = named;
  targetNotices(named).forEach(announce);
  const members = membersGiven(scope).join();
  if (members === "pid" && typeof scope.pid === "number") return { named, target: { kind: "process", pid: scope.pid } };
  return { named, target: members === "" ? { kind: "system" } : { kind: "scope", scope } };
}

/** Samples running processes until a signal, the end of `duration` milliseconds, or the end of the target. */
export function profileTarget(
  choice: BackendChoice,
  request: ProfileRequest & Targeted,
  duration: number | undefined,
): Promise<Profile & { seconds: number }> {
  const interrupted = endingSignal();
  return withCleanup(async (cleanup) => {
    const { backend, sampler } = await prepareProfile(choice, () => request);
    const began = performance.now();
    const extent = { target: request.named, duration };
    const over = untilOver(extent, cleanup);
    await sampler.commit().catch(async (error: unknown) => {
      await sampler.abandon();
      throw error;
    });
    announceLook("sampling", backend, extent);
    for (let isOver = false; !isOver;) {
      const tick = new Promise<void>((resolve) => setTimeout(resolve, CHECK_MS).unref());
      isOver = await Promise.race([Promise.race([over, interrupted]).then(() => true), tick.then(() => false)]);
      isOver ||= !(await sampler.status())?.runningMask;
    }
    const seconds = (performance.now() - began) / 1000;
    return { backend, status: await sampler.stop(ALL_COUNTERS), seconds };
  });
}
