/** Attaches and detaches the one rule of a notifier. */
import type { Counter } from "../../../counting/counter.ts";
import { notifierQuery, type Notifier } from "../../../counting/notifier.ts";
import { createRing, ringSizeFor } from "../../../sys/kernel/bpf-ring.ts";
import { createMarks } from "../attach/marks.ts";
import { notifyAction } from "../code/actions.ts";
import { stackTermsOf, type PreparedRule } from "../probes/prepare.ts";
import { attachProbes, pinScope } from "./attach.ts";
import { noteNotifiersFlag } from "./first-release.ts";
import { PinnedCounter } from "./pinned-counter.ts";
import type { PinnedObject } from "./pinned-object.ts";
import { StoredPins } from "./store.ts";
import { switchObject } from "./switching.ts";

const DEFAULT_RING_BYTES = 4 << 20;

async function attach(pinned: PinnedObject, notifier: Notifier, counter: Counter, rule: PreparedRule): Promise<number> {
  const { control, layout, labels, cleanup, stored } = pinned;
  if (stackTermsOf(rule).length > 0) await pinned.openStacks(notifier, rule);
  const [ring, ignored] = [stored.openMap("ring", cleanup), stored.openMap("watchers", cleanup)];
  const errors = new PinnedCounter(counter, new StoredPins(stored.context, "counter", counter), cleanup);
  const cells = errors.indexedCells();
  const action = notifyAction(ring, { layout, labels, templated: false, stacks: pinned.stacks }, control, (done) => [
    errors.control.admit(["enabled"], done),
    cells.increment(notifier.errorIndex, done),
  ]);
  return attachProbes(pinned, rule, stored.directory, async (programs, { enableFlag, scope }) => {
    programs.attachRule(rule, { enableFlag, scope: { ...scope, ignored }, action });
    return [];
  });
}

export function switchNotifier(pinned: PinnedObject, notifier: Notifier): Promise<void> {
  const { directory, context } = pinned.stored;
  noteNotifiersFlag(pinned.metadata, notifier.token);
  return switchObject(pinned, notifier.enabled, {
    rules: [{ token: notifier.token, directory, query: () => notifierQuery(notifier) }],
    attach: async (rule) => attach(pinned, notifier, await context.counterNamed(notifier.errorCounter), rule),
  });
}

export async function install(
  pinned: PinnedObject,
  notifier: Notifier,
  errorCounter: Counter,
  rule: PreparedRule,
): Promise<void> {
  const { control, layout, cleanup } = pinned;
  const { directory } = pinned.stored;
  const size = ringSizeFor(notifier.bufferSize ?? DEFAULT_RING_BYTES, layout.size);
  if (size !== (notifier.bufferSize ?? size)) rule.notices.push(`the buffer was rounded up to ${size} bytes`);
  directory.pin("ring", cleanup.own(createRing(size)));
  directory.pin("watchers", cleanup.own(createMarks("watchers")));
  await pinScope(pinned, rule.query, directory);
  control.set(await attach(pinned, notifier, errorCounter, rule), true);
  // A disabled notifier has had the probes only to learn that the kernel takes them.
  if (!notifier.enabled) await switchNotifier(pinned, notifier);
}
