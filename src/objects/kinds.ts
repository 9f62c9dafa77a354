/** The two kinds of named object. */
import type { Counter, Counters, ReadRequest } from "../counting/counter.ts";
import type { Notifier, Notifiers } from "../counting/notifier.ts";
import { Objects } from "./objects.ts";
import { counterRecords, notifierRecords } from "./state/records.ts";

/** For when the cells are of no interest. */
export function smallestRead({ shape }: Counter): ReadRequest {
  const selection = shape.kind === "keyed" ? { keyGlob: "" } : { index: shape.dimensions.map(() => 0) };
  return { ...selection, perCpu: false, zeros: false };
}

export const counterObjects = new Objects<Counter, Counters>({
  records: counterRecords,
  pick: (stores) => stores.counters,
  verify(store, counter) {
    return store.verify ? store.verify(counter) : store.read(counter, smallestRead(counter));
  },
  remove: (store, counter) => store.destroy(counter),
});

export const notifierObjects = new Objects<Notifier, Notifiers>({
  records: notifierRecords,
  pick: (stores) => stores.notifiers,
  verify: (store, notifier) => store.status(notifier),
  remove: (store, notifier) => store.remove(notifier),
});
