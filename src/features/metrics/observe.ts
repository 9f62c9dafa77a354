/** Reading every named object at once, for `export`, `serve` and `top`. Nothing here changes a count. */
import type { BackendName } from "../../counting/backend.ts";
import { LockTimeout, type HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import { HolderObserver } from "../../objects/backends.ts";
import { readWithSettings, type CounterQuery } from "../../objects/counter-values.ts";
import { notifierStatus } from "../../objects/notifiers.ts";
import { asReading } from "./observer.ts";
import { latestProfile, usedSamplers } from "../profiler/profiler.ts";
import { counterRecords, notifierRecords, type RecordStore } from "../../objects/state/records.ts";
import { notifierObjects } from "../../objects/kinds.ts";
import type { Counter } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import type { Notifier, NotifierStatus } from "../../counting/notifier.ts";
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

/** An object that is removed meanwhile is left out. */
async function observeEach<T extends { id: string; name: string }, Seen extends object>(
  records: RecordStore<T>,
  names: readonly string[],
  holder: HolderObserver,
  read: (name: string, backend: BackendName) => Promise<Seen>,
): Promise<Observed<Seen>[]> {
  const observed: Observed<Seen>[] = [];
  for (const name of names) {
    let backend: BackendName | undefined;
    try {
      const own = (backend = records.get(name).backend);
      observed.push({ name, backend, ...(await holder.read(own, () => read(name, own))) });
    } catch (thrown) {
      // Every other object would wait for the same lock.
      if (thrown instanceof LockTimeout) throw thrown;
      const error = explainFailure(thrown);
      const isRemoved = error.code === "NO_SUCH_COUNTER" || error.code === "NO_SUCH_NOTIFIER";
      if (!isRemoved) observed.push({ name, backend, error });
    }
  }
  return observed;
}

/** The counter's settings with its values. */
export const observeCounter = (name: string, query: CounterQuery, backends?: BackendName[]): Promise<CounterReading> =>
  asReading(() => readWithSettings(name, query, backends));

export const observeCounters = (
  query: CounterQuery,
  names = counterRecords.names(),
  holder = new HolderObserver(),
): Promise<ObservedCounter[]> =>
  observeEach(counterRecords, names, holder, (name, backend) => observeCounter(name, query, [backend]));

const observeNotifiers = (holder: HolderObserver): Promise<ObservedNotifier[]> =>
  observeEach(notifierRecords, notifierRecords.names(), holder, (name) =>
    notifierObjects.locked([name], async () => {
      const stored = notifierRecords.get(name);
      return { notifier: stored.object, status: await notifierStatus(stored) };
    }),
  );

async function observeProfile(holder: HolderObserver): Promise<ObservedProfile | undefined> {
  try {
    const [backend] = usedSamplers();
    const profile = backend && (await holder.read(backend, latestProfile));
    return profile && { name: "tprof", ...profile };
  } catch (error) {
    return { name: "tprof", error: explainFailure(error) };
  }
}

export async function takeSnapshot(zeros: boolean): Promise<Snapshot> {
  const holder = new HolderObserver();
  return {
    counters: await observeCounters({ zeros }, counterRecords.names(), holder),
    notifiers: await asReading(() => observeNotifiers(holder)),
    profile: await observeProfile(holder),
  };
}
