/** Reading every named object at once, for `export`, `serve` and `top`. Nothing here changes a count. */
import type { BackendName } from "../model/backend.ts";
import { explainFailure } from "../model/failure.ts";
import type {
  CounterReading,
  Observed,
  ObservedCounter,
  ObservedNotifier,
  ObservedProfile,
  Snapshot,
} from "../model/snapshot.ts";
import { readCounter, type CounterQuery } from "./counter-values.ts";
import { notifierObjects, notifierStatus } from "./notifiers.ts";
import { asReading } from "./observer.ts";
import { latestProfile } from "./profiler.ts";
import { counterRecords, notifierRecords, type RecordStore, type Stored } from "./records.ts";
import { withState } from "./transaction.ts";

/** An object that is removed meanwhile is left out. */
async function observeEach<T extends { id: string; name: string }, Seen extends object>(
  records: RecordStore<T>,
  names: readonly string[],
  read: (stored: Stored<T>) => Promise<Seen>,
): Promise<Observed<Seen>[]> {
  const observed: Observed<Seen>[] = [];
  for (const name of names) {
    let backend: BackendName | undefined;
    try {
      const stored = records.get(name);
      backend = stored.backend;
      observed.push({ name, backend, ...(await read(stored)) });
    } catch (thrown) {
      const error = explainFailure(thrown);
      const isRemoved = error.code === "NO_SUCH_COUNTER" || error.code === "NO_SUCH_NOTIFIER";
      if (!isRemoved) observed.push({ name, backend, error });
    }
  }
  return observed;
}

/** The counter's settings with its values. */
export async function observeCounter(name: string, query: CounterQuery): Promise<CounterReading> {
  const result = await asReading(() => readCounter(name, query));
  return { counter: counterRecords.get(name).object, result };
}

export const observeCounters = (query: CounterQuery, names = counterRecords.names()): Promise<ObservedCounter[]> =>
  observeEach(counterRecords, names, ({ object }) => observeCounter(object.name, query));

const observeNotifiers = (): Promise<ObservedNotifier[]> =>
  withState(() =>
    observeEach(notifierRecords, notifierRecords.names(), async (stored) => ({
      notifier: stored.object,
      status: await notifierStatus(await notifierObjects.reach(stored), stored),
    })),
  );

async function observeProfile(): Promise<ObservedProfile | undefined> {
  try {
    const profile = await latestProfile();
    return profile && { name: "tprof", ...profile };
  } catch (error) {
    return { name: "tprof", error: explainFailure(error) };
  }
}

export const takeSnapshot = async (zeros: boolean): Promise<Snapshot> => ({
  counters: await observeCounters({ zeros }),
  notifiers: await asReading(observeNotifiers),
  profile: await asReading(observeProfile),
});
