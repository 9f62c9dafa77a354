/** `notifier watch`. */
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import type { Notifier } from "../../counting/notifier.ts";
import { notifierObjects } from "../../objects/kinds.ts";
import type { Names } from "../../objects/objects.ts";
import { namespaceOf } from "../../sys/proc.ts";
import type { WatchFormat } from "./report.ts";
import { Subscription } from "./subscription.ts";
import { Watch, type WatchOutcome, type WatchSettings } from "./watch.ts";

/** `duration` is in milliseconds. */
export type WatchLimits = Pick<WatchSettings, "drain" | "count"> & { duration?: number };

function subscribe(names: Names, cleanup: Cleanup): Promise<Subscription[]> {
  return notifierObjects.locked(names, async () => {
    const subscriptions: Subscription[] = [];
    for (const name of notifierObjects.resolve(names)) subscriptions.push(await Subscription.open(name, cleanup));
    if (subscriptions.length > 0) return subscriptions;
    throw new HitctlError("NO_SUCH_NOTIFIER", "there are no notifiers", { hint: "make one with hitctl notifier add" });
  });
}

/** Streams to stdout. Only a failure before the stream begins is thrown; a later one is in the outcome. */
export function watchNotifiers(
  names: Names,
  formatFor: (notifiers: Notifier[]) => WatchFormat,
  limits: WatchLimits,
): Promise<WatchOutcome> {
  return withCleanup(async (cleanup) => {
    const subscriptions = await subscribe(names, cleanup);
    const watch = new Watch(subscriptions, formatFor(subscriptions.map(({ notifier }) => notifier)), {
      ...limits,
      fd: 1,
    });
    const stop = (): void => void (watch.isStopping = true);
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, stop);
    if (limits.duration !== undefined) setTimeout(stop, limits.duration);
    try {
      for (const subscription of subscriptions) {
        await subscription.part.beginWatch(subscription.notifier, process.pid, namespaceOf("self", "pid"));
        // What comes later stays queued, so that a flood cannot keep a drain going.
        if (limits.drain) subscription.budget = Number((await subscription.status()).queued);
      }
      await watch.stream();
      return await watch.finish();
    } finally {
      await Promise.allSettled(subscriptions.map(({ part, notifier }) => part.endWatch(notifier)));
    }
  });
}
