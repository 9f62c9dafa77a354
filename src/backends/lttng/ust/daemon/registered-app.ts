import { Command } from "../../../../abi/ust/structs.ts";
import { Disconnected, type AppConnection } from "../protocol/app-connection.ts";
import { catalogOfProcess } from "../tracepoints/catalog.ts";
import { Installation, type InstallationHost } from "./installation.ts";
import { msSince } from "../protocol/peer.ts";
import { addTracepoint } from "../tracepoints/tracepoint.ts";
import type { ActiveRule, UstObject } from "../objects/ust-object.ts";

/** The clock of start times is this coarse, and more. */
const CLOCK_MARGIN_MS = 50;

/** A registered program, and all that is installed in it. */
export class RegisteredApp implements InstallationHost {
  /** Set once it has been told to go ahead. */
  isRegistered = false;
  usedNotifiers = false;
  private readonly installations = new Map<UstObject, Installation>();
  private tasks = Promise.resolve();
  private hasCounterEvents = false;

  constructor(readonly connection: AppConnection) {}

  /** Never rejects: a task that fails ends the connection. */
  enqueue(task: () => Promise<void>): Promise<void> {
    const { connection } = this;
    return (this.tasks = this.tasks
      .then(() => (connection.closed ? undefined : task()))
      .catch((error: Error) => connection.close(error instanceof Disconnected ? undefined : error)));
  }

  async inspect({ patterns }: ActiveRule): ReturnType<InstallationHost["inspect"]> {
    const { peer } = this.connection;
    const withTracer = patterns.some(({ concernsTracer }) => concernsTracer);
    const { catalog, complete } = catalogOfProcess(peer.pid, { withTracer });
    for (const name of complete ? [] : await this.connection.loadedTracepoints()) {
      if (!catalog.get(name)?.hasProvider)
        addTracepoint(catalog, name, { hasProvider: true, takesCounterEvents: false });
    }
    return { catalog, hasCounterEvents: this.hasCounterEvents, sharesIds: peer.sharesIds() };
  }

  /** Installs `watchers`, then lets the program start. */
  register(objects: ReadonlySet<UstObject>, listeningSince: number): Promise<void> {
    const { connection } = this;
    return this.enqueue(async () => {
      this.hasCounterEvents = await connection.hasCounterEvents();
      for (const object of objects) await this.install(object);
      if (!this.isHeldBack(listeningSince)) this.reportHeadStart(await connection.loadedTracepoints());
      this.isRegistered = true;
      // The answer comes only after the program's keys have been served, and never if it ends first.
      connection.ask(connection.requests.plain(Command.REGISTER_DONE)).catch(() => undefined);
    });
  }

  sync(object: UstObject): Promise<void> {
    return this.enqueue(() => this.install(object));
  }

  /** Leaves the program to itself. */
  abandon(): void {
    for (const installation of this.installations.values()) installation.abandon();
    this.installations.clear();
  }

  private async install(object: UstObject): Promise<void> {
    const installation = this.installations.get(object) ?? new Installation(this, object);
    this.installations.set(object, installation);
    await installation.sync();
    if (!installation.isEmpty) return;
    installation.abandon();
    this.installations.delete(object);
  }

  /** Whether it must still be waiting to start. */
  private isHeldBack(listeningSince: number): boolean {
    const { peer } = this.connection;
    if (peer.startTicks === undefined || peer.startTicks < listeningSince) return false;
    return msSince(peer.startTicks) + CLOCK_MARGIN_MS < (peer.registerTimeoutMs() ?? 0);
  }

  /** A provider that is loaded already may have fired. */
  private reportHeadStart(loaded: readonly string[]): void {
    const { peer } = this.connection;
    const own = loaded.filter((name) => !/^lttng_ust_(statedump|lib):/.test(name));
    for (const object of this.installations.keys()) {
      const isLate = object.rules.some(
        (one) => one.settled && one.covers(peer) && own.some((name) => one.matches(name)),
      );
      if (isLate) object.missed(peer, "it was running before it had registered", () => false);
    }
  }
}
