import type { BackendName } from "./backend.ts";
import type { Notifier, NotifierStatus } from "./notifier.ts";

/** A named object as `list` shows it. Of a damaged one only the name is known. */
export type Listed<T> =
  | { name: string; state: "enabled" | "disabled" | "lost"; backend: BackendName; object: T }
  | { name: string; state: "damaged"; backend?: undefined; object?: undefined };

/** A lost or damaged notifier has no status. */
export type ListedNotifier = Listed<Notifier> & { status?: NotifierStatus };
