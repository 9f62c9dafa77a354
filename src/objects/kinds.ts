/** The two kinds of named object. */
import type { Counter, Counters } from "../counting/counter.ts";
import type { Notifier, Notifiers } from "../counting/notifier.ts";
import { Objects } from "./objects.ts";
import { counterRecords, notifierRecords } from "./state/records.ts";

export const counterObjects = new Objects<Counter, Counters>({
  records: counterRecords,
  partOf: (parts) => parts.counters,
  verify(part, counter) {
    if (part.verify) return part.verify(counter);
    const { shape } = counter;
    const selection = shape.kind === "keyed" ? { keyGlob: "" } : { index: shape.dimensions.map(() => 0) };
    return part.read(counter, { ...selection, perCpu: false, zeros: false });
  },
  remove: (part, counter) => part.destroy(counter),
});

export const notifierObjects = new Objects<Notifier, Notifiers>({
  records: notifierRecords,
  partOf: (parts) => parts.notifiers,
  verify: (part, notifier) => part.status(notifier),
  remove: (part, notifier) => part.remove(notifier),
});
