/** Accepts connections, checks who made them, and pairs each program's two. */
import { parseRegistration, ProtocolError, type Registration } from "../../../../abi/ust/messages.ts";
import { protocols, type Protocol } from "../../../../abi/ust/structs.ts";
import { explainFailure } from "../../../../common/failure.ts";
import { watchReadable, type Descriptor } from "../../../../sys/descriptor.ts";
import { acceptFrom } from "../../../../sys/ipc/unix-socket.ts";
import { peerCredentials } from "../../../../sys/portable.ts";
import { Connection } from "./connection.ts";
import { Peer } from "./peer.ts";

const HANDSHAKE_MS = 10_000;
const ACCEPT_PAUSE_MS = 500;
export const HUNG_UP = "it hung up before it had registered";

export interface AcceptorListener {
  /** Why this process may not register, if it may not. */
  rejectReason(peer: Peer): string | undefined;
  arrived(peer: Peer, protocol: Protocol, command: Connection, notify: Connection): void;
  /** `isTraced` is false for a process that never showed itself to be an LTTng-UST program. */
  rejected(peer: Peer, reason: string, isTraced: boolean): void;
  notice(message: string): void;
}

interface PendingRegistration {
  connection: Connection;
  /** Identified on arrival, since a process that is hung up on may end at once, and /proc then forgets it. */
  peer: Peer;
  deadline: NodeJS.Timeout;
  message?: Registration;
}

function unsupported({ major, minor, bitsPerLong }: Registration): string | undefined {
  if (!protocols.some((known) => known === major)) {
    return `it speaks protocol ${major}.${minor}, and hitctl speaks ${protocols.join(", ")} (LTTng-UST 2.13 to 2.16)`;
  }
  return bitsPerLong === 64 ? undefined : `it is a ${bitsPerLong}-bit program`;
}

export class Acceptor {
  private readonly pending = new Set<PendingRegistration>();
  private readonly watches = new Map<Descriptor, { close(): void }>();

  constructor(
    listeners: readonly Descriptor[],
    private readonly owner: AcceptorListener,
  ) {
    for (const listener of listeners) this.watch(listener);
  }

  /** Handles what has arrived without waiting for the event loop. */
  poll(): void {
    for (const listener of this.watches.keys()) this.acceptAll(listener);
    for (const { connection } of this.pending) while (connection.poll());
  }

  close(): void {
    for (const watch of this.watches.values()) watch.close();
    this.watches.clear();
    for (const registration of this.pending)
      this.reject(registration, "hitctl stopped listening before it had registered");
  }

  private watch(listener: Descriptor): void {
    const onReady = (): void => this.acceptAll(listener);
    this.watches.set(listener, watchReadable(listener.fd, onReady));
  }

  private acceptAll(listener: Descriptor): void {
    try {
      for (let socket; (socket = acceptFrom(listener));) this.accept(socket);
    } catch (error) {
      // Out of descriptors, the listener would stay readable and the event loop would spin.
      this.owner.notice(explainFailure(error, "accept an LTTng-UST program").message);
      this.watches.get(listener)?.close();
      const pause = setTimeout(() => this.watch(listener), ACCEPT_PAUSE_MS);
      this.watches.set(listener, { close: () => clearTimeout(pause) });
    }
  }

  private accept(socket: Descriptor): void {
    const { pid, uid } = peerCredentials(socket.fd);
    const connection = new Connection(socket, {
      read: () => this.read(registration),
      ended: (error) => this.reject(registration, error?.message ?? HUNG_UP),
    });
    const giveUp = (): void => {
      this.poll();
      this.reject(registration, `it did not register within ${HANDSHAKE_MS / 1000} s`);
    };
    const peer = new Peer(pid, uid);
    const registration: PendingRegistration = { connection, peer, deadline: setTimeout(giveUp, HANDSHAKE_MS) };
    this.pending.add(registration);
    connection.poll();
  }

  private read(registration: PendingRegistration): void {
    const { connection } = registration;
    const { pid, uid } = registration.peer;
    const message = (registration.message ??= connection.take(parseRegistration));
    if (!message) return;
    const peer = (registration.peer = new Peer(pid, uid, message.name));
    if (connection.unreadBytes > 0) throw new ProtocolError("it sent more than a registration");
    const rejectReason = unsupported(message) ?? this.owner.rejectReason(peer);
    if (rejectReason) throw new ProtocolError(rejectReason);
    // Processes of a PID namespace that is not under ours all have pid 0, so the claimed pid counts too.
    const partner = [...this.pending].find(
      (other) =>
        other.peer.pid === pid &&
        other.peer.uid === uid &&
        other.message?.pid === message.pid &&
        other.message.socket !== message.socket,
    );
    if (!partner) return;
    this.forget(registration);
    this.forget(partner);
    const [command, notify] = message.socket === "command" ? [registration, partner] : [partner, registration];
    this.owner.arrived(peer, message.major as Protocol, command.connection, notify.connection);
  }

  private forget(registration: PendingRegistration): boolean {
    clearTimeout(registration.deadline);
    return this.pending.delete(registration);
  }

  private reject(registration: PendingRegistration, reason: string): void {
    if (!this.forget(registration)) return;
    const { connection, peer, message } = registration;
    connection.close();
    // A peer that sent nothing is no application: other daemons connect to see whether the socket is taken.
    if (!message && connection.unreadBytes === 0) return;
    this.owner.rejected(peer, reason, message !== undefined);
  }
}
