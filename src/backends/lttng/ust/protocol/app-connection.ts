/** The protocol on one application's two sockets: hitctl's commands, and the tracer's requests for keys. */
import { parseQuestion, ProtocolError, replyParser, type Parser, type Reply } from "../../../../abi/ust/messages.ts";
import { Requests, type Request } from "../../../../abi/ust/requests.ts";
import * as ust from "../../../../abi/ust/structs.ts";
import { errnoOf } from "../../../../common/errors.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import type { Connection } from "./connection.ts";
import type { Peer } from "./peer.ts";
import { readProc } from "../../../../sys/proc.ts";

/**
 * The tracer holds its lock while it reads a command and while it answers. Commands are sent whole, and so few
 * at a time that neither socket buffer fills, so it never waits for hitctl with that lock held.
 */
const MAX_COMMANDS_IN_FLIGHT = 24;
const MAX_BYTES_IN_FLIGHT = 32 << 10;
const LIST_BATCH = 16;
const MAX_LISTED_TRACEPOINTS = 1 << 16;

export const GUARD_DESCRIPTORS = "run the program with LD_PRELOAD=liblttng-ust-fd.so.1";

/** What a command fails with once the program is gone. */
class Disconnected extends Error {}

interface Pending {
  request: Request<Descriptor>;
  bytes: number;
  repliesLeft: number;
  resolve(reply: Reply): void;
  reject(error: Error): void;
}

export interface AppConnectionListener {
  /** Without `error`, the application has exited or called exec. */
  closed(error?: Error): void;
  /** The application is still connected, but may no longer count every hit. */
  impaired(reason: string, hint?: string): void;
}

export class AppConnection {
  readonly requests: Requests<Descriptor>;
  /** By the token of the counter events that they serve. */
  readonly keyHandlers = new Map<bigint, (name: string, senderPid: number) => number>();
  /** Set once the application counts through a notifier's pipe, which it could close. */
  usedNotifiers = false;
  private closed = false;
  private tasks = Promise.resolve();
  private readonly parseReply: Parser<Reply>;
  private waiting: Pending[] = [];
  private inFlight: Pending[] = [];

  constructor(
    readonly peer: Peer,
    readonly protocol: ust.Protocol,
    private readonly command: Connection,
    private readonly notify: Connection,
    private readonly events: AppConnectionListener,
  ) {
    this.requests = new Requests(protocol);
    this.parseReply = replyParser(protocol);
    command.reader = {
      read: () => this.readReplies(),
      ended: (error) => {
        notify.poll();
        this.close(errnoOf(error) === "EPIPE" ? undefined : error);
      },
    };
    notify.reader = { read: () => this.answerQuestions(), ended: (error) => this.notifyEnded(error) };
  }

  /** Runs `task` once the earlier tasks have ended. Never rejects: a task that fails ends the connection. */
  enqueue(task: () => Promise<void>): Promise<void> {
    return (this.tasks = this.tasks
      .then(() => (this.closed ? undefined : task()))
      .catch((error: Error) => this.close(error instanceof Disconnected ? undefined : error)));
  }

  /** Resolves with the answer, whatever its status. Commands made in one turn go out together. */
  ask(request: Request<Descriptor>): Promise<Reply> {
    if (this.closed) return Promise.reject(new Disconnected());
    return new Promise((resolve, reject) => {
      const bytes = request.pieces.reduce((sum, { data }) => sum + data.length, 0);
      const isFirst = this.waiting.push({ request, bytes, repliesLeft: request.replies, resolve, reject }) === 1;
      if (isFirst) queueMicrotask(() => this.sendWaiting());
    });
  }

  /** Resolves with the handle of what the command made. */
  async call(request: Request<Descriptor>): Promise<number> {
    return accepted(await this.ask(request)).value;
  }

  async hasCounterEvents(): Promise<boolean> {
    if (this.protocol < 11) return false;
    const { data } = accepted(await this.ask(this.requests.plain(ust.Command.TRACER_VERSION)));
    const { major, minor } = ust.tracerVersion.decode(data);
    return major > 2 || (major === 2 && minor >= 16);
  }

  /** The tracepoints whose providers have loaded. An application that is still before `main` lists none of its own. */
  async loadedTracepoints(): Promise<string[]> {
    const list = await this.call(this.requests.plain(ust.Command.TRACEPOINT_LIST));
    const next = this.requests.plain(ust.Command.TRACEPOINT_LIST_GET, list);
    const names: string[] = [];
    for (let more = true; more;) {
      if (names.length > MAX_LISTED_TRACEPOINTS) throw new ProtocolError("its list of tracepoints does not end");
      for (const reply of await Promise.all(Array.from({ length: LIST_BATCH }, () => this.ask(next)))) {
        more &&= reply.status !== ust.Status.NOENT;
        if (more) names.push(ust.tracepointEntry.decode(accepted(reply).data).name);
      }
    }
    await this.call(this.requests.plain(ust.Command.RELEASE, list));
    return names;
  }

  /** Handles what has arrived without waiting for the event loop. */
  poll(): void {
    this.notify.poll();
    this.command.poll();
  }

  /** Hangs up, which makes the tracer remove everything that hitctl installed. */
  close(error?: Error): void {
    if (this.closed) return;
    this.closed = true;
    this.command.close();
    this.notify.close();
    for (const pending of [...this.inFlight.splice(0), ...this.waiting.splice(0)]) pending.reject(new Disconnected());
    this.events.closed(error);
  }

  private notifyEnded(error: Error | undefined): void {
    if (errnoOf(error) === "EPIPE")
      return this.events.impaired("it stopped waiting for hitctl while it loaded a provider");
    if (error) return this.close(error);
    // If the application closes both sockets, only this one hangs up: the tracer's thread still waits on the other.
    const goesOn = this.peer.hasTracerThread() && Boolean(readProc(`${this.peer.pid}/maps`));
    while (this.command.poll());
    if (goesOn && this.command.isOpen) this.events.impaired("it closed the tracer's descriptors", GUARD_DESCRIPTORS);
  }

  private sendWaiting(): void {
    const before = this.inFlight.length;
    let bytes = this.inFlight.reduce((sum, pending) => sum + pending.bytes, 0);
    for (const pending of this.waiting) {
      bytes += pending.bytes;
      const isFull = this.inFlight.length >= MAX_COMMANDS_IN_FLIGHT || bytes > MAX_BYTES_IN_FLIGHT;
      if (isFull && this.inFlight.length > 0) break;
      this.inFlight.push(pending);
    }
    const batch = this.waiting.splice(0, this.inFlight.length - before);
    if (batch.length > 0) this.command.send(batch.flatMap(({ request }) => request.pieces));
  }

  private readReplies(): void {
    for (let reply; (reply = this.command.take(this.parseReply));) {
      const [pending] = this.inFlight;
      if (pending?.request.command !== reply.command || pending.request.handle !== reply.handle) {
        throw new ProtocolError("it answered a command that was not given");
      }
      if (--pending.repliesLeft === 0 || reply.status !== ust.Status.OK) this.inFlight.shift()?.resolve(reply);
    }
    if (this.inFlight.length <= MAX_COMMANDS_IN_FLIGHT / 2) this.sendWaiting();
  }

  private answerQuestions(): void {
    for (let question; (question = this.notify.take(parseQuestion));) {
      const index =
        question.kind === "key" ? this.keyHandlers.get(question.token)?.(question.key, this.notify.senderPid) : 0;
      const notify_cmd = question.kind === "key" ? ust.NotifyCommand.KEY : ust.NotifyCommand.ENUM;
      const ret_code = index === undefined ? ust.Status.INVAL : ust.Status.OK;
      this.notify.send([{ data: ust.notifyReply.encode({ notify_cmd, index, ret_code }) }]);
    }
  }
}

function accepted(reply: Reply): Reply {
  if (reply.status === ust.Status.OK) return reply;
  if (reply.status === ust.Status.EXITING) throw new Disconnected();
  throw new ProtocolError(`it refused command 0x${reply.command.toString(16)} with status ${reply.status}`);
}
