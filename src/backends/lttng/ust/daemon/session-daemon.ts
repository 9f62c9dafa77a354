/** Plays lttng-sessiond's part: installs every counter and notifier in every application that registers. */
import { ProtocolError } from "../../../../abi/ust/messages.ts";
import type { Protocol } from "../../../../abi/ust/structs.ts";
import { explainFailure } from "../../../../common/failure.ts";
import { isNarrow } from "../../../../query/scope.ts";
import type { UstObject } from "../objects/ust-object.ts";
import { Acceptor, type AcceptorListener, HUNG_UP } from "../protocol/acceptor.ts";
import { AppConnection, GUARD_DESCRIPTORS } from "../protocol/app-connection.ts";
import type { Connection } from "../protocol/connection.ts";
import { ABORTED, ExitStatusProbe } from "../protocol/exit-status-probe.ts";
import { nowTicks, type Peer } from "../protocol/peer.ts";
import type { Sockets } from "../protocol/sockets.ts";
import { RegisteredApp } from "./registered-app.ts";

const MAX_REMEMBERED_DROPS = 1024;

export class SessionDaemon implements AcceptorListener {
  readonly objects = new Set<UstObject>();
  readonly apps = new Set<RegisteredApp>();
  /** The applications that were dropped, by `Peer.id`, with the reason. */
  readonly dropped = new Map<string, string>();
  /** Whether any program has registered. */
  wasReached = false;
  private readonly listeningSince = nowTicks();
  private readonly acceptor: Acceptor;

  /** The daemon takes over `sockets`, and closes them. */
  constructor(
    readonly sockets: Sockets,
    private readonly rejectUser: (peer: Peer) => string | undefined,
    readonly notice: (message: string) => void,
  ) {
    this.acceptor = new Acceptor(sockets.listeners, this);
  }

  /** A program that was dropped may reconnect in a tight loop, so it is sent away before any work is done. */
  rejectReason(peer: Peer): string | undefined {
    return this.rejectUser(peer) ?? this.dropped.get(peer.id);
  }

  arrived(peer: Peer, protocol: Protocol, command: Connection, notify: Connection): void {
    const exitStatus = new ExitStatusProbe(peer);
    const connection = new AppConnection(peer, protocol, command, notify, {
      closed: (error) => {
        // An application that closed the tracer's descriptors and ended at once shows it only by its exit status.
        if (connection.usedNotifiers && exitStatus.hasAborted) this.miss(peer, `it ${ABORTED}`, GUARD_DESCRIPTORS);
        exitStatus.close();
        this.apps.delete(app);
        app.abandon();
        if (error) this.rejected(peer, (error instanceof ProtocolError ? error : explainFailure(error)).message, true);
        if (error || app.isRegistered) return;
        // The process is not added to `dropped`, because it may register again after an exec.
        this.notice(`dropped ${peer.label}: ${HUNG_UP}`);
        this.miss(peer, HUNG_UP);
      },
      impaired: (reason, hint) => this.miss(peer, reason, hint),
    });
    const app = new RegisteredApp(connection);
    this.apps.add(app);
    this.wasReached = true;
    void app.register(this.objects, this.listeningSince);
  }

  rejected(peer: Peer, reason: string, isTraced: boolean): void {
    const isNews = !this.dropped.has(peer.id);
    if (isNews) this.notice(`dropped ${peer.label}: ${reason}`);
    if (!isTraced) return;
    if (this.dropped.size >= MAX_REMEMBERED_DROPS) this.dropped.clear();
    if (isNews) this.dropped.set(peer.id, reason);
    this.miss(peer, this.dropped.get(peer.id) ?? reason);
  }

  /** Handles the messages that have already arrived, then hangs up on every application. */
  close(): void {
    this.acceptor.poll();
    this.acceptor.close();
    for (const { connection } of this.apps) {
      connection.poll();
      connection.close();
    }
    this.sockets.close();
  }

  private miss(peer: Peer, reason: string, hint?: string): void {
    for (const object of this.objects) {
      // A process that has ended can no longer be tested against a narrow scope, so it counts as in scope.
      const isAffected = object.rules.some((one) => one.covers(peer) || (isNarrow(one.query.scope) && !peer.isRunning));
      if (isAffected) object.missed(peer, reason, { hint });
    }
  }
}
