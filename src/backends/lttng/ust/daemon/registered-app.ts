import { Command } from "../../../../abi/ust/structs.ts";
import type { UstObject } from "../objects/ust-object.ts";
import type { AppConnection } from "../protocol/app-connection.ts";
import { msSince } from "../protocol/peer.ts";
import { Installation } from "./installation.ts";

/** Allows for the coarse clock of process start times. */
const CLOCK_MARGIN_MS = 50;

/** A registered application, and all that is installed in it. */
export class RegisteredApp {
  /** Set once the application has been told that it may start. */
  isRegistered = false;
  private readonly installations = new Map<UstObject, Installation>();
  private hasCounterEvents = false;

  constructor(readonly connection: AppConnection) {}

  /** Installs `objects`, then lets the application start. */
  register(objects: ReadonlySet<UstObject>, listeningSince: number): Promise<void> {
    const { connection } = this;
    return connection.enqueue(async () => {
      this.hasCounterEvents = await connection.hasCounterEvents();
      for (const object of objects) await this.install(object);
      if (!this.isHeldBack(listeningSince)) this.reportHeadStart(await connection.loadedTracepoints());
      this.isRegistered = true;
      // The answer comes only after the program's keys have been served, and never if it ends first.
      connection.ask(connection.requests.plain(Command.REGISTER_DONE)).catch(() => undefined);
    });
  }

  sync(object: UstObject): Promise<void> {
    return this.connection.enqueue(() => this.install(object));
  }

  /** Forgets what was installed, once the application has gone. */
  abandon(): void {
    for (const installation of this.installations.values()) installation.abandon();
    this.installations.clear();
  }

  private async install(object: UstObject): Promise<void> {
    const installation =
      this.installations.get(object) ?? new Installation(this.connection, object, this.hasCounterEvents);
    this.installations.set(object, installation);
    if (!(await installation.sync())) this.installations.delete(object);
  }

  /** Whether the tracer is certain to be still delaying `main`, so that no hit can have been missed. */
  private isHeldBack(listeningSince: number): boolean {
    const { peer } = this.connection;
    if (peer.startTicks === undefined || peer.startTicks < listeningSince) return false;
    return msSince(peer.startTicks) + CLOCK_MARGIN_MS < (peer.registerTimeoutMs() ?? 0);
  }

  /** Reports a gap for each object that matches a tracepoint that was `loaded` in time to fire before registration. */
  private reportHeadStart(loaded: readonly string[]): void {
    const { peer } = this.connection;
    const own = loaded.filter((name) => !/^lttng_ust_(statedump|lib):/.test(name));
    for (const object of this.installations.keys()) {
      const isLate = object.rules.some(
        (one) => one.settled && one.covers(peer) && own.some((name) => one.matches(name)),
      );
      if (isLate) object.missed(peer, "it was running before it had registered", { stillHolds: () => false });
    }
  }
}
