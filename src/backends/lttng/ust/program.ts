import { Command } from "../../../abi/ust/structs.ts";
import { Disconnected, type Application } from "./application.ts";
import { catalogOfProcess } from "./catalog.ts";
import { Installation, type Site } from "./installation.ts";
import { msSince } from "./peer.ts";
import { addTracepoint } from "./tracepoint.ts";
import type { Subscription, Watcher } from "./watcher.ts";

/** The clock of start times is this coarse, and more. */
const CLOCK_MARGIN_MS = 50;

/** A registered program, and all that is installed in it. */
export class Program implements Site {
  /** Set once it has been told to go ahead. */
  isRegistered = false;
  usedNotifiers = false;
  private readonly installations = new Map<Watcher, Installation>();
  private tasks = Promise.resolve();
  private hasCounterEvents = false;

  constructor(readonly application: Application) {}

  /** Never rejects: a task that fails ends the connection. */
  enqueue(task: () => Promise<void>): Promise<void> {
    const { application } = this;
    return (this.tasks = this.tasks
      .then(() => (application.closed ? undefined : task()))
      .catch((error: Error) => application.close(error instanceof Disconnected ? undefined : error)));
  }

  async survey({ patterns }: Subscription): ReturnType<Site["survey"]> {
    const { peer } = this.application;
    const withTracer = patterns.some(({ concernsTracer }) => concernsTracer);
    const { catalog, complete } = catalogOfProcess(peer.pid, { withTracer });
    for (const name of complete ? [] : await this.application.loadedTracepoints()) {
      if (!catalog.get(name)?.hasProvider)
        addTracepoint(catalog, name, { hasProvider: true, takesCounterEvents: false });
    }
    return { catalog, hasCounterEvents: this.hasCounterEvents, sharesIds: peer.sharesIds() };
  }

  /** Installs `watchers`, then lets the program start. */
  register(watchers: ReadonlySet<Watcher>, listeningSince: number): Promise<void> {
    const { application } = this;
    return this.enqueue(async () => {
      this.hasCounterEvents = await application.hasCounterEvents();
      for (const watcher of watchers) await this.install(watcher);
      if (!this.isHeldBack(listeningSince)) this.reportHeadStart(await application.loadedTracepoints());
      this.isRegistered = true;
      // The answer comes only after the program's keys have been served, and never if it ends first.
      application.ask(application.requests.plain(Command.REGISTER_DONE)).catch(() => undefined);
    });
  }

  sync(watcher: Watcher): Promise<void> {
    return this.enqueue(() => this.install(watcher));
  }

  /** Leaves the program to itself. */
  abandon(): void {
    for (const installation of this.installations.values()) installation.abandon();
    this.installations.clear();
  }

  private async install(watcher: Watcher): Promise<void> {
    const installation = this.installations.get(watcher) ?? new Installation(this, watcher);
    this.installations.set(watcher, installation);
    await installation.sync();
    if (!installation.isEmpty) return;
    installation.abandon();
    this.installations.delete(watcher);
  }

  /** Whether it must still be waiting to start. */
  private isHeldBack(listeningSince: number): boolean {
    const { peer } = this.application;
    if (peer.startTicks === undefined || peer.startTicks < listeningSince) return false;
    return msSince(peer.startTicks) + CLOCK_MARGIN_MS < (peer.registerTimeoutMs() ?? 0);
  }

  /** A provider that is loaded already may have fired. */
  private reportHeadStart(loaded: readonly string[]): void {
    const { peer } = this.application;
    const own = loaded.filter((name) => !/^lttng_ust_(statedump|lib):/.test(name));
    for (const watcher of this.installations.keys()) {
      const isLate = watcher.subscriptions.some(
        (one) => one.settled && one.covers(peer) && own.some((name) => one.matches(name)),
      );
      if (isLate) watcher.missed(peer, "it was running before it had registered", () => false);
    }
  }
}
