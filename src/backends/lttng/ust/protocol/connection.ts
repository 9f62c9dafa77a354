import { ProtocolError, type Parser } from "../../../../abi/ust/messages.ts";
import { errnoOf } from "../../../../common/errors.ts";
import { watchReadable, type Descriptor } from "../../../../sys/descriptor.ts";
import { receiveFrom, sendMessages, type Message } from "../../../../sys/ipc/unix-socket.ts";

const RETRY_MS = 5;
const MAX_UNSENT_MESSAGES = 1024;

export interface Reader {
  /** Consumes the complete messages that have arrived. Throwing a ProtocolError ends the connection. */
  read(): void;
  /** Called once, unless `close` came first. With no error the peer has hung up. */
  ended(error?: Error): void;
}

/** Merges adjacent messages. One that carries a descriptor stays apart, as a plain read would drop the descriptor. */
function joined(messages: readonly Message[]): Message[] {
  const runs: { parts: Buffer[]; file?: Descriptor }[] = [];
  for (const { data, file } of messages) {
    const last = runs.at(-1);
    if (last && !last.file && !file) last.parts.push(data);
    else runs.push({ parts: [data], file });
  }
  return runs.map(({ parts, file }) => ({ data: Buffer.concat(parts), file }));
}

/** One of a program's two sockets. Nothing here ever waits for the program. */
export class Connection {
  /** The process that wrote the latest bytes, which may be a forked child: it shares its parent's sockets. */
  senderPid = 0;
  isOpen = true;
  private input: Buffer = Buffer.alloc(0);
  private unsent: Message[] = [];
  private retry: NodeJS.Timeout | undefined;
  private readonly watch: { close(): void };

  constructor(
    private readonly socket: Descriptor,
    public reader: Reader,
  ) {
    this.watch = watchReadable(socket.fd, () => this.poll());
  }

  get unreadBytes(): number {
    return this.input.length;
  }

  /** Reads from the socket once. False if nothing had arrived. */
  poll(): boolean {
    if (!this.isOpen) return false;
    try {
      const received = receiveFrom(this.socket);
      if (!received) return false;
      if (received.data.length === 0) {
        this.end();
        return false;
      }
      this.senderPid = received.senderPid;
      this.input = this.input.length === 0 ? received.data : Buffer.concat([this.input, received.data]);
      this.reader.read();
    } catch (error) {
      this.end(errnoOf(error) === "ECONNRESET" ? undefined : (error as Error));
    }
    return true;
  }

  take<Value>(parse: Parser<Value>): Value | undefined {
    const parsed = this.isOpen ? parse(this.input) : undefined;
    if (parsed) this.input = this.input.subarray(parsed.size);
    return parsed?.message;
  }

  send(messages: readonly Message[]): void {
    this.unsent.push(...joined(messages));
    if (this.unsent.length > MAX_UNSENT_MESSAGES) this.end(new ProtocolError("it does not read its answers"));
    else if (!this.retry) this.flush();
  }

  close(): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    clearTimeout(this.retry);
    this.watch.close();
    this.socket.close();
  }

  private flush(): void {
    this.retry = undefined;
    if (!this.isOpen || this.unsent.length === 0) return;
    try {
      let sent = sendMessages(this.socket, this.unsent);
      this.unsent = this.unsent.flatMap((message) => {
        const taken = Math.min(sent, message.data.length);
        sent -= taken;
        if (taken === 0) return [message];
        return taken < message.data.length ? [{ data: message.data.subarray(taken) }] : [];
      });
      if (this.unsent.length > 0) this.retry = setTimeout(() => this.flush(), RETRY_MS);
    } catch (error) {
      this.end(error as Error);
    }
  }

  private end(error?: Error): void {
    if (!this.isOpen) return;
    this.close();
    this.reader.ended(error);
  }
}
