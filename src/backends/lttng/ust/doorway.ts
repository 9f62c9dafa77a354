/** Accepts connections, checks who made them, and pairs each program's two. */
import { parseRegistration, ProtocolError, type Registration } from "../../../abi/ust/messages.ts";
import { protocols, type Protocol } from "../../../abi/ust/structs.ts";
import { explainFailure } from "../../../common/failure.ts";
import type { Descriptor } from "../../../sys/descriptor.ts";
import { watchReadable } from "../../../sys/ffi.ts";
import { peerCredentials } from "../../../sys/portable.ts";
import { acceptFrom } from "../../../sys/ipc/unix-socket.ts";
import { Connection } from "./connection.ts";
import { Peer } from "./peer.ts";

const HANDSHAKE_MS = 10_000;
const ACCEPT_PAUSE_MS = 500;

export interface Host {
  /** Why this process may not register, if it may not. */
  objection(peer: Peer): string | undefined;
  arrived(peer: Peer, protocol: Protocol, command: Connection, notify: Connection): void;
  /** `isTraced` is false for a process that never showed itself to be an LTTng-UST program. */
  turnedAway(peer: Peer, reason: string, isTraced: boolean): void;
  notice(message: string): void;
}

interface Visitor {
  connection: Connection;
  pid: number;
  uid: number;
  deadline: NodeJS.Timeout;
  hello?: Registration;
}

function unsupported({ major, minor, bitsPerLong }: Registration): string | undefined {
  if (!protocols.some((known) => known === major)) {
    return `it speaks protocol ${major}.${minor}, and hitctl speaks ${protocols.join(", ")} (LTTng-UST 2.13 to 2.16)`;
  }
  return bitsPerLong === 64 ? undefined : `it is a ${bitsPerLong}-bit program`;
}

export class Doorway {
  private readonly visitors = new Set<Visitor>();
  private readonly watches = new Map<Descriptor, { close(): void }>();

  constructor(
    private readonly listeners: readonly Descriptor[],
    private readonly host: Host,
  ) {
    for (const listener of listeners) this.watch(listener);
  }

  /** Handles what has arrived without waiting for the event loop. */
  poll(): void {
    for (const listener of this.listeners) this.acceptAll(listener);
    for (const { connection } of this.visitors) while (connection.poll());
  }

  close(): void {
    for (const watch of this.watches.values()) watch.close();
    this.watches.clear();
    for (const visitor of this.visitors) this.dismiss(visitor, "hitctl stopped listening before it had registered");
  }

  private watch(listener: Descriptor): void {
    const onReady = (): void => this.acceptAll(listener);
    this.watches.set(listener, watchReadable(listener.fd, onReady));
  }

  private acceptAll(listener: Descriptor): void {
    try {
      for (let socket; (socket = acceptFrom(listener));) this.greet(socket);
    } catch (error) {
      // Out of descriptors, the listener would stay readable and the event loop would spin.
      this.host.notice(explainFailure(error, "accept an LTTng-UST program").message);
      this.watches.get(listener)?.close();
      const pause = setTimeout(() => this.watch(listener), ACCEPT_PAUSE_MS);
      this.watches.set(listener, { close: () => clearTimeout(pause) });
    }
  }

  private greet(socket: Descriptor): void {
    const { pid, uid } = peerCredentials(socket.fd);
    const connection = new Connection(socket, {
      read: () => this.read(visitor),
      ended: (error) => this.dismiss(visitor, error?.message ?? "it hung up before it had registered"),
    });
    const giveUp = (): void => {
      this.poll();
      this.dismiss(visitor, `it did not register within ${HANDSHAKE_MS / 1000} s`);
    };
    const visitor: Visitor = { connection, pid, uid, deadline: setTimeout(giveUp, HANDSHAKE_MS) };
    this.visitors.add(visitor);
    connection.poll();
  }

  private read(visitor: Visitor): void {
    const { connection, pid, uid } = visitor;
    const hello = (visitor.hello ??= connection.take(parseRegistration));
    if (!hello) return;
    if (connection.unreadBytes > 0) throw new ProtocolError("it sent more than a registration");
    const peer = new Peer(pid, uid, hello.name);
    const objection = unsupported(hello) ?? this.host.objection(peer);
    if (objection) throw new ProtocolError(objection);
    // Processes of a PID namespace that is not under ours all have pid 0, so the claimed pid counts too.
    const partner = [...this.visitors].find(
      (other) =>
        other.pid === pid && other.uid === uid && other.hello?.pid === hello.pid && other.hello.socket !== hello.socket,
    );
    if (!partner) return;
    this.forget(visitor);
    this.forget(partner);
    const [command, notify] = hello.socket === "command" ? [visitor, partner] : [partner, visitor];
    this.host.arrived(peer, hello.major as Protocol, command.connection, notify.connection);
  }

  private forget(visitor: Visitor): boolean {
    clearTimeout(visitor.deadline);
    return this.visitors.delete(visitor);
  }

  private dismiss(visitor: Visitor, reason: string): void {
    if (!this.forget(visitor)) return;
    const { connection, pid, uid, hello } = visitor;
    connection.close();
    // Another daemon that checks whether the socket is taken says nothing.
    if (!hello && connection.unreadBytes === 0) return;
    this.host.turnedAway(new Peer(pid, uid, hello?.name), reason, hello !== undefined);
  }
}
