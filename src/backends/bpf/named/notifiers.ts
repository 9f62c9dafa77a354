import type { Cleanup } from "../../../common/cleanup.ts";
import type { Attached, Counter } from "../../../counting/counter.ts";
import type { Batch, Notifier, Notifiers, NotifierStatus } from "../../../counting/notifier.ts";
import type { Value } from "../../../query/value.ts";
import { ensureUsable, explained } from "../failures.ts";
import { Ring } from "../../../sys/kernel/bpf-ring.ts";
import { columnWidths } from "../maps/rows.ts";
import { PinnedStore, type StoredPins } from "./store.ts";
import type { Query } from "../../../query/query.ts";
import { PinnedObject } from "./pinned-object.ts";

/** Watching a notifier loads nothing that finds probes or compiles rules. */
const compiler = (): Promise<typeof import("./notifier-rule.ts")> => import("./notifier-rule.ts");

interface Opened {
  pinned: PinnedObject;
  ring: Ring;
}

function open(stored: StoredPins, cleanup: Cleanup): Opened {
  const pinned = new PinnedObject(stored, cleanup);
  return { pinned, ring: new Ring(stored.openMap("ring", cleanup), pinned.layout.size, cleanup) };
}

export class BpfNotifiers extends PinnedStore<Notifier> implements Notifiers {
  protected readonly kind = "notifier";
  private readonly watched = new Map<string, Opened & { maps: Cleanup }>();

  add(notifier: Notifier, errorCounter: Counter, query: Query): Promise<Attached> {
    return explained(async () => {
      ensureUsable(this.context);
      const { attachedOf, prepareRule, withCache } = await import("../probes/prepare.ts");
      const prepared = await prepareRule(withCache(query, this.context));
      const notices = await this.make(notifier, columnWidths(prepared.plans), async (stored, cleanup) =>
        (await compiler()).install(new PinnedObject(stored, cleanup), notifier, errorCounter, prepared),
      );
      return attachedOf([prepared], notices);
    });
  }

  setEnabled(notifier: Notifier): Promise<void> {
    return this.use(notifier, async (stored, cleanup) =>
      (await compiler()).switchNotifier(new PinnedObject(stored, cleanup), notifier),
    );
  }

  status(notifier: Notifier): Promise<NotifierStatus> {
    return this.use(notifier, async (stored, cleanup) => {
      const { ring, pinned } = open(stored, cleanup);
      const { caveats } = await pinned.doubts();
      caveats.push(...(this.watched.get(notifier.id)?.pinned.stacks?.caveats() ?? []));
      return { ...ring.counts(), lost: pinned.control.read("lost"), ...pinned.control.leftOut(), caveats };
    });
  }

  members(notifier: Notifier): Promise<number[]> {
    return this.membersIn(notifier, ({ directory }) => directory);
  }

  beginWatch(notifier: Notifier, watcherPid: number): Promise<void> {
    return this.use(notifier, async (stored, cleanup) => {
      const [{ Mark }, { markProcess }] = [await import("../code/scope.ts"), await import("../attach/marks.ts")];
      // The mark ends with the watcher, however that ends.
      markProcess(stored.openMap("watchers", cleanup), watcherPid, Mark.IN_SCOPE);
      const opened = open(stored, cleanup);
      await opened.pinned.openStacks(notifier);
      opened.pinned.stacks?.serve();
      this.watched.set(notifier.id, { ...opened, maps: cleanup.move() });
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
    return { records, lost: pinned.control.read("lost") };
  }

  async acknowledge(notifier: Notifier, count: number): Promise<void> {
    this.watchOf(notifier).ring.consume(count);
  }

  async endWatch(notifier: Notifier): Promise<void> {
    this.watched.get(notifier.id)?.maps.close();
    this.watched.delete(notifier.id);
  }
}
