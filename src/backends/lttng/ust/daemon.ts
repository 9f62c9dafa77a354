/** Plays the session daemon's part: keeps every registered program in line with every counter and notifier. */
import { ProtocolError } from "../../../abi/ust/messages.ts";
import type { Protocol } from "../../../abi/ust/structs.ts";
import { explainFailure } from "../../../common/failure.ts";
import type { Descriptor } from "../../../sys/descriptor.ts";
import { Application } from "./application.ts";
import type { Connection } from "./connection.ts";
import { Doorway, type Host } from "./doorway.ts";
import { ABORTED, Fate } from "./fate.ts";
import { nowTicks, type Peer } from "./peer.ts";
import { Program } from "./program.ts";
import type { Watcher } from "./watcher.ts";

const MAX_REMEMBERED_DROPS = 1024;

export class Daemon implements Host {
  readonly watchers = new Set<Watcher>();
  readonly programs = new Set<Program>();
  /** Why each was dropped, by `Peer.id`. */
  readonly dropped = new Map<string, string>();
  /** Whether any program has registered. */
  wasReached = false;
  private readonly listeningSince = nowTicks();
  private readonly doorway: Doorway;

  constructor(
    listeners: readonly Descriptor[],
    private readonly objectionToUser: (peer: Peer) => string | undefined,
    readonly notice: (message: string) => void,
  ) {
    this.doorway = new Doorway(listeners, this);
  }

  /** A program that was dropped may reconnect in a tight loop, so it is sent away before any work is done. */
  objection(peer: Peer): string | undefined {
    return this.objectionToUser(peer) ?? this.dropped.get(peer.id);
  }

  arrived(peer: Peer, protocol: Protocol, command: Connection, notify: Connection): void {
    const fate = new Fate(peer);
    const application = new Application(peer, protocol, command, notify, {
      closed: (error) => {
        // Its sockets do not show that it closed them, if it ended straight afterwards.
        if (program.usedNotifiers && fate.hasAborted) this.miss(peer, `it ${ABORTED}`);
        fate.close();
        this.departed(program, error);
      },
      impaired: (reason) => this.miss(peer, reason),
    });
    const program = new Program(application);
    this.programs.add(program);
    this.wasReached = true;
    void program.register(this.watchers, this.listeningSince);
  }

  turnedAway(peer: Peer, reason: string, isTraced: boolean): void {
    const isNews = !this.dropped.has(peer.id);
    if (isNews) this.notice(`dropped ${peer.label}: ${reason}`);
    if (!isTraced) return;
    if (this.dropped.size >= MAX_REMEMBERED_DROPS) this.dropped.clear();
    if (isNews) this.dropped.set(peer.id, reason);
    this.miss(peer, this.dropped.get(peer.id) ?? reason);
  }

  /** Hears out those that are still registering, and hangs up on all. */
  close(): void {
    this.doorway.poll();
    this.doorway.close();
    for (const { application } of this.programs) {
      application.poll();
      application.close();
    }
  }

  private departed(program: Program, error: Error | undefined): void {
    const { peer } = program.application;
    this.programs.delete(program);
    program.abandon();
    if (error)
      this.turnedAway(peer, error instanceof ProtocolError ? error.message : explainFailure(error).message, true);
    else if (!program.isRegistered) {
      // The same process may register again after an exec, so this is not held against it.
      this.notice(`dropped ${peer.label}: it hung up before it had registered`);
      this.miss(peer, "it hung up before it had registered");
    }
  }

  private miss(peer: Peer, reason: string): void {
    for (const watcher of this.watchers) {
      // One that is gone can no longer be placed in or out of a scope.
      const isAffected = watcher.subscriptions.some(
        (one) => one.covers(peer) || (one.isScopedByProcess && !peer.isRunning),
      );
      if (isAffected) watcher.missed(peer, reason);
    }
  }
}
