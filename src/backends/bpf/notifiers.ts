import type { BackendContext } from "../../counting/backend.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import type { Attached, Counter } from "../../counting/counter.ts";
import type { Batch, Notifier, Notifiers, NotifierStatus } from "../../counting/notifier.ts";
import type { Value } from "../../query/value.ts";
import { Mark } from "./code/scope.ts";
import { notifierSink } from "./code/sinks.ts";
import { ensurePermitted, explained } from "./failures.ts";
import { describeKernel } from "./kernel.ts";
import { PinnedCounter } from "./pinned-counter.ts";
import { createRing, Ring, ringSizeFor } from "../../sys/kernel/bpf-ring.ts";
import { columnWidths } from "./rows.ts";
import { createMarks, markProcess } from "./scope.ts";
import { Store, Stored } from "./store.ts";
import { attachedOf, type Prepared, prepareRule } from "./trigger.ts";
import type { Query } from "../../query/query.ts";
import { PinnedObject } from "./pinned-object.ts";

const DEFAULT_RING_BYTES = 4 << 20;

interface Opened {
  pinned: PinnedObject;
  ring: Ring;
}

function open(stored: Stored, cleanup: Cleanup): Opened {
  const pinned = new PinnedObject(stored, cleanup);
  return { pinned, ring: new Ring(stored.openMap("ring"), pinned.layout.size, cleanup) };
}

export class BpfNotifiers extends Store<Notifier> implements Notifiers {
  private readonly watched = new Map<string, Opened & { maps: Cleanup }>();

  constructor(context: BackendContext) {
    super(context, "notifier");
  }

  add(notifier: Notifier, errorCounter: Counter, query: Query): Promise<Attached> {
    return explained(async () => {
      ensurePermitted();
      const prepared = await prepareRule(query);
      const notices = await this.make(notifier, columnWidths(prepared.plans), (stored, cleanup) => {
        const errors = new PinnedCounter(errorCounter, new Stored(this.context, "counter", errorCounter), cleanup);
        return this.install(notifier, new PinnedObject(stored, cleanup), errors, prepared);
      });
      return attachedOf([prepared], notices);
    });
  }

  private async install(
    notifier: Notifier,
    pinned: PinnedObject,
    errors: PinnedCounter,
    prepared: Prepared,
  ): Promise<void> {
    const { status, layout, labels, cleanup } = pinned;
    const { folder } = pinned.stored;
    const size = ringSizeFor(notifier.bufferSize ?? DEFAULT_RING_BYTES, layout.size);
    if (size !== (notifier.bufferSize ?? size)) prepared.notices.push(`the buffer was rounded up to ${size} bytes`);
    const ring = folder.openOrPin("ring", () => createRing(size), cleanup);
    const ignored = folder.openOrPin("watchers", () => createMarks("watchers"), cleanup);
    const cells = errors.indexedCells();
    const sink = notifierSink(ring, { layout, labels, templated: false }, status, (done) => [
      errors.status.admit(["enabled"], done),
      cells.increment(notifier.errorIndex, done),
    ]);
    const gate = await pinned.attach(prepared, describeKernel(this.context), folder, (programs, rule) =>
      programs.attachRule(prepared, { ...rule, scope: { ...rule.scope, ignored }, sink }),
    );
    status.setGate(gate, true);
  }

  status(notifier: Notifier): Promise<NotifierStatus> {
    return this.use(notifier, (stored, cleanup) => {
      const { ring, pinned } = open(stored, cleanup);
      const { caveats } = pinned.doubts();
      const [lost, unreadable] = [pinned.status.read("lost"), pinned.status.read("unreadable")];
      return { ...ring.counts(), lost, unreadable, caveats };
    });
  }

  beginWatch(notifier: Notifier, watcherPid: number): Promise<void> {
    return this.use(notifier, (stored, cleanup) => {
      // The mark ends with the watcher, however that ends.
      markProcess(cleanup.own(stored.openMap("watchers")), watcherPid, Mark.IN_SCOPE);
      this.watched.set(notifier.id, { ...open(stored, cleanup), maps: cleanup.move() });
    });
  }

  private watchOf(notifier: Notifier): Opened {
    const watch = this.watched.get(notifier.id);
    if (!watch) throw new Error(`notifier ${notifier.name} is not being watched`);
    return watch;
  }

  async peek(notifier: Notifier, limit: number, waitMs: number): Promise<Batch> {
    const { ring, pinned } = this.watchOf(notifier);
    const decode = (data: Buffer, at: number): Value[] => pinned.layout.decode(data, at, pinned.labelOf);
    let records = ring.peek(limit, decode);
    if (records.length === 0 && limit > 0 && waitMs > 0) {
      await ring.waitForRecord(waitMs);
      if (!this.watched.has(notifier.id)) return { records, lost: (await this.status(notifier)).lost };
      records = ring.peek(limit, decode);
    }
    return { records, lost: pinned.status.read("lost") };
  }

  async acknowledge(notifier: Notifier, count: number): Promise<void> {
    this.watchOf(notifier).ring.consume(count);
  }

  async endWatch(notifier: Notifier): Promise<void> {
    this.watched.get(notifier.id)?.maps.close();
    this.watched.delete(notifier.id);
  }
}
