import type { BackendContext } from "../../counting/backend.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import type { Attached, Counter } from "../../counting/counter.ts";
import type { Batch, Notifier, Notifiers, NotifierStatus } from "../../counting/notifier.ts";
import type { Value } from "../../query/value.ts";
import { Mark } from "./code/scope.ts";
import { notifierSink } from "./code/sinks.ts";
import { ensurePermitted, explained } from "./failures.ts";
import { Installation } from "./installation.ts";
import { describeKernel } from "./kernel.ts";
import { PinnedCounter } from "./pinned-counter.ts";
import { createRing, Ring, ringSizeFor } from "../../sys/kernel/bpf-ring.ts";
import { columnWidths, Labels, RowLayout } from "./rows.ts";
import { createMarks, createScope, markProcess } from "./scope.ts";
import { lossCaveats } from "./skips.ts";
import { Status } from "./status.ts";
import { newLedger, standingCaveats, Store, type Stored } from "./store.ts";
import { attachedOf, filesOf, siteCaveats, type Prepared, prepareRule } from "./trigger.ts";
import type { Query } from "../../query/query.ts";

const DEFAULT_RING_BYTES = 4 << 20;
const ONLY_GATE = 0;

interface Opened {
  ring: Ring;
  status: Status;
  decode(data: Buffer, at: number): Value[];
}

function open(stored: Stored, cleanup: Cleanup): Opened {
  const status = stored.openStatus(cleanup);
  const ledger = stored.readLedger();
  const layout = new RowLayout(ledger.widths);
  const labelOf = stored.labelReader(ledger);
  const ring = new Ring(stored.openMap("ring"), layout.size, cleanup);
  return { ring, status, decode: (data, at) => layout.decode(data, at, labelOf) };
}

export class BpfNotifiers implements Notifiers {
  private readonly store: Store;
  private readonly watched = new Map<string, Opened & { maps: Cleanup }>();

  constructor(private readonly context: BackendContext) {
    this.store = new Store(context, "notifier");
  }

  private withNotifier<T>(notifier: Notifier, action: (stored: Stored, cleanup: Cleanup) => T): Promise<T> {
    return explained(() => withCleanup((cleanup) => action(this.store.of(notifier), cleanup)));
  }

  add(notifier: Notifier, errorCounter: Counter, query: Query): Promise<Attached> {
    return explained(async () => {
      ensurePermitted();
      const prepared = await prepareRule(query);
      const notices = await this.store.create(notifier, (stored) =>
        withCleanup((cleanup) => this.install(notifier, errorCounter, prepared, stored, cleanup)),
      );
      return attachedOf([prepared], notices);
    });
  }

  private install(
    notifier: Notifier,
    errorCounter: Counter,
    prepared: Prepared,
    stored: Stored,
    cleanup: Cleanup,
  ): void {
    const status = Status.create(cleanup);
    const ledger = newLedger(columnWidths(prepared.plans), status);
    const format = { layout: new RowLayout(ledger.widths), labels: new Labels(ledger.labels), templated: false };
    const ringSize = ringSizeFor(notifier.bufferSize ?? DEFAULT_RING_BYTES, format.layout.size);
    if (ringSize !== (notifier.bufferSize ?? ringSize))
      prepared.notices.push(`the buffer was rounded up to ${ringSize} bytes`);
    const ring = cleanup.own(createRing(ringSize));
    const errors = new PinnedCounter(errorCounter, new Store(this.context, "counter").of(errorCounter), cleanup);
    const errorIndex = { cells: errors.indexedCells(), status: errors.status, index: notifier.errorIndex };

    const installation = new Installation(describeKernel(this.context), cleanup);
    const watchers = cleanup.own(createMarks("watchers"));
    const rule = {
      gate: ONLY_GATE,
      scope: { ...createScope(notifier.scope, installation, status), ignored: watchers },
      sink: notifierSink(ring, format, status, errorIndex),
    };
    installation.attachRule(prepared, rule, {
      status,
      labels: format.labels,
      deferredCounts: stored.deferredCounts(cleanup),
    });

    ledger.caveats = [...installation.caveats(), ...siteCaveats(prepared)];
    ledger.files = filesOf(prepared).map((file) => ({ ...file, token: notifier.token }));
    stored.writeLedger(ledger);
    for (const [name, map] of Object.entries({ ring, watchers, status: status.map })) stored.folder.pin(name, map);
    stored.folder.keep(installation);
    status.setEnabled(notifier.enabled);
    status.setGate(ONLY_GATE, true);
  }

  setEnabled(notifier: Notifier): Promise<void> {
    return this.withNotifier(notifier, (stored, cleanup) => stored.openStatus(cleanup).setEnabled(notifier.enabled));
  }

  status(notifier: Notifier): Promise<NotifierStatus> {
    return this.withNotifier(notifier, (stored, cleanup) => {
      const { ring, status } = open(stored, cleanup);
      const losses = lossCaveats(
        stored.folder.skips() + status.read("skipped"),
        status.read("untracked"),
        stored.deferredHits([ONLY_GATE]),
      );
      const standing = standingCaveats(stored.readLedger());
      const [lost, unreadable] = [status.read("lost"), status.read("unreadable")];
      return { ...ring.counts(), lost, unreadable, caveats: [...losses, ...standing] };
    });
  }

  checkGone(notifier: Notifier): void {
    this.store.of(notifier).checkGone();
  }

  remove(notifier: Notifier): Promise<void> {
    return explained(() => this.store.of(notifier).remove());
  }

  beginWatch(notifier: Notifier, watcherPid: number): Promise<void> {
    return this.withNotifier(notifier, (stored, cleanup) => {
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
    const { ring, status, decode } = this.watchOf(notifier);
    let records = ring.peek(limit, decode);
    if (records.length === 0 && limit > 0 && waitMs > 0) {
      await ring.waitForRecord(waitMs);
      if (!this.watched.has(notifier.id)) return { records, lost: (await this.status(notifier)).lost };
      records = ring.peek(limit, decode);
    }
    return { records, lost: status.read("lost") };
  }

  async acknowledge(notifier: Notifier, count: number): Promise<void> {
    this.watchOf(notifier).ring.consume(count);
  }

  async endWatch(notifier: Notifier): Promise<void> {
    this.watched.get(notifier.id)?.maps.close();
    this.watched.delete(notifier.id);
  }

  reconcile(notifiers: Notifier[]): Promise<void> {
    return explained(() => this.store.reconcile(notifiers, (notifier) => this.setEnabled(notifier)));
  }
}
