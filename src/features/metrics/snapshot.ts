import type { BackendName } from "../../counting/backend.ts";
import type { Counter } from "../../counting/counter.ts";
import type { HitctlError } from "../../common/errors.ts";
import type { Notifier, NotifierStatus } from "../../counting/notifier.ts";
import type { CountResult } from "../../counting/result.ts";
import type { ProfileStatus } from "../../counting/sampler.ts";

/** One object, or why it could not be read. One that fails does not hide the others. */
export type Observed<T> = { name: string; backend?: BackendName } & (
  (T & { backend: BackendName; error?: undefined }) | { error: HitctlError }
);

export interface CounterReading {
  counter: Counter;
  result: CountResult;
}

export type ObservedCounter = Observed<CounterReading>;
export type ObservedNotifier = Observed<{ notifier: Notifier; status: NotifierStatus }>;
export type ObservedProfile = Observed<{ status: ProfileStatus }>;

/** Everything in a state directory, as `export` and `serve` show it. */
export interface Snapshot {
  counters: ObservedCounter[];
  notifiers: ObservedNotifier[];
  /** The running profile, or else the last one. */
  profile: ObservedProfile | undefined;
}
