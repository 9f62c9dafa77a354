import type { BackendName } from "./backend.ts";
import type { Counter } from "./counter.ts";
import type { HitctlError } from "./errors.ts";
import type { Notifier, NotifierStatus } from "./notifier.ts";
import type { CountResult } from "./result.ts";
import type { ProfileStatus } from "./sampler.ts";

/** One object, or why it could not be read. One that fails does not hide the others. */
export type Observed<T> = { name: string; backend?: BackendName } & (
  (T & { error?: undefined }) | { error: HitctlError }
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
