import type { BackendName } from "../counting/backend.ts";
import type { HitctlError } from "../common/errors.ts";
import type { Caveat } from "../counting/caveats.ts";
import type { Counter } from "../counting/counter.ts";
import type { Notifier, NotifierStatus } from "../counting/notifier.ts";

/** A named object as `list` shows it. Of a damaged one only the name is known. */
export type Listed<T> =
  | { name: string; state: "enabled" | "disabled" | "lost"; backend: BackendName; object: T }
  | { name: string; state: "unreachable"; backend: BackendName; object: T; error: HitctlError }
  | { name: string; state: "damaged"; backend?: undefined; object?: undefined };

/** Only the targets of an enabled or disabled counter are looked at. */
export type ListedCounter = Listed<Counter> & { targetCaveats?: Caveat[] };

/** Only an enabled or disabled notifier has a status. */
export type ListedNotifier = Listed<Notifier> & { status?: NotifierStatus };
