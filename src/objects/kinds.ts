/** The two kinds of named object. */
import type { Counter, Counters } from "../counting/counter.ts";
import type { Notifier, Notifiers } from "../counting/notifier.ts";
import { Objects } from "./objects.ts";
import { counterRecords, notifierRecords } from "./state/records.ts";

export const counterObjects = new Objects<Counter, Counters>({
  records: counterRecords,
  pick: (stores) => stores.counters,
  verify(store, counter) {
    if (store.verify) return store.verify(counter);
    const { shape } = counter;
    const selection = shape.kind === "keyed" ? { keyGlob: "" } : { index: shape.dimensions.map(() => 0) };
    return store.read(counter, { ...selection, perCpu: false, zeros: false });
  },
  remove: (store, counter) => store.destroy(counter),
});

export const notifierObjects = new Objects<Notifier, Notifiers>({
  records: notifierRecords,
  pick: (stores) => stores.notifiers,
  verify: (store, notifier) => store.status(notifier),
  remove: (store, notifier) => store.remove(notifier),
});
