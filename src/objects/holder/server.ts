import { chmodSync, existsSync, rmSync, watch } from "node:fs";
import { createServer, type Socket } from "node:net";
import { join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { registry } from "../../backends/registry.ts";
import { onAnnouncement } from "../../common/announce.ts";
import type { Backend, BackendName } from "../../counting/backend.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import type { Notifier } from "../../counting/notifier.ts";
import { localBackend } from "../backends.ts";
import { waitForLock } from "../../sys/waiting/file-lock.ts";
import * as protocol from "./protocol.ts";

const MAX_REQUEST_BYTES = 64 * 1024 ** 2;
const LOG_LINES = 50;
/** How long a new holder waits for the command that started it. */
const FIRST_CLIENT_MS = 30_000;

/** The watches that one client has begun, by notifier id, each with the call that ends it. */
type Watches = Map<string, protocol.PartCall>;

export class HolderServer {
  private readonly greeting: protocol.Greeting = {
    version: protocol.HOLDER_VERSION,
    pid: process.pid,
    knowsTargets: true,
    knowsStats: true,
  };
  private readonly startedAt = new Date().toISOString();
  private readonly backends = new Map<BackendName, Backend>();
  private readonly queues = new Map<BackendName, Promise<unknown>>();
  private readonly server = createServer((socket) => this.accept(socket));
  private readonly log: string[] = [];
  private clients = 0;
  private isEnding = false;
  private end: () => void = () => {};

  constructor(private readonly directory: string) {}

  /** Serves until it holds nothing or is stopped. */
  async run(onListening: () => void): Promise<void> {
    // Held for life: a holder that is still ending has the socket, and perhaps a device.
    await waitForLock(join(this.directory, "alive.lock"));
    const ended = new Promise<void>((resolve) => (this.end = resolve));
    const socketPath = join(this.directory, protocol.SOCKET_NAME);
    rmSync(socketPath, { force: true });
    await new Promise<void>((resolve, reject) =>
      this.server.on("error", reject).listen(protocol.socketAddress(this.directory).path, resolve),
    );
    chmodSync(socketPath, 0o700);
    this.survive();
    // The holder ends if its socket is deleted, since nobody could then reach the objects that it holds.
    unlessErrno(["EMFILE", "ENOSPC", "ENOSYS"], () =>
      watch(this.directory, () => existsSync(socketPath) || this.end()),
    );
    setTimeout(() => this.endIfIdle(), FIRST_CLIENT_MS);
    onListening();

    await ended;
    this.isEnding = true;
    this.server.close();
    await Promise.all(this.queues.values());
    await Promise.allSettled([...this.backends.values()].map(async (backend) => backend.shutDown?.()));
  }

  /** A stray exception in one back end must not cost every count. */
  private survive(): void {
    onAnnouncement((message) => this.note(message));
    process.removeAllListeners("uncaughtException");
    process.on("uncaughtException", (error) => this.note(explainFailure(error).message));
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => this.end());
    process.on("SIGHUP", () => {});
  }

  private note(message: string): void {
    if (this.log.push(`${new Date().toISOString()} ${message}`) > LOG_LINES) this.log.shift();
    // A back end that lets go of something by itself says so, and that may have been the last.
    setImmediate(() => this.endIfIdle());
  }

  private status(): protocol.HolderStatus {
    const holding = [...this.backends].flatMap(([backend, loaded]) =>
      (loaded.holding?.() ?? []).map((object) => ({ backend, object })),
    );
    const { version, pid } = this.greeting;
    return { version, pid, startedAt: this.startedAt, holding, log: this.log };
  }

  private endIfIdle(): void {
    if (this.clients === 0 && this.status().holding.length === 0) this.end();
  }

  private accept(socket: Socket): void {
    socket.on("error", () => {});
    if (this.isEnding || !protocol.isOwnUser(socket)) return void socket.destroy();
    const watches: Watches = new Map();
    const answers = new Set<Promise<unknown>>();
    this.clients++;
    socket.on("close", async () => {
      const endings = [...watches.values()].map((call) => this.perform(call));
      await Promise.allSettled([...answers, ...endings]);
      this.clients--;
      this.endIfIdle();
    });
    protocol.receiveFrames(socket, MAX_REQUEST_BYTES, (payload) => {
      if (payload.length === 0 || this.isEnding) return this.end();
      const answer = this.answer(deserialize(payload) as protocol.Request, watches).then((response) => {
        answers.delete(answer);
        protocol.sendFrame(socket, response);
      });
      answers.add(answer);
    });
    protocol.sendFrame(socket, Buffer.from(JSON.stringify(this.greeting)));
  }

  private async answer({ id, call }: protocol.Request, watches: Watches): Promise<Buffer> {
    try {
      if (call?.method === "beginWatch" || call?.method === "endWatch") {
        const notifier = call.args[0] as Notifier;
        if (call.method === "endWatch") watches.delete(notifier.id);
        else watches.set(notifier.id, { ...call, method: "endWatch", args: [notifier] });
      }
      return serialize({ id, result: call ? await this.perform(call) : this.status() } satisfies protocol.Response);
    } catch (error) {
      const { code, message, hint, excerpt } = explainFailure(error);
      if (code === "INTERNAL") this.note(error instanceof Error ? String(error.stack) : message);
      return serialize({ id, error: { code, message, hint, excerpt } } satisfies protocol.Response);
    }
  }

  /**
   * One call at a time for each back end, so that recovery comes after what a killed client began. No call queues
   * behind a peek, since that may wait for a record.
   */
  private perform(call: protocol.PartCall): Promise<unknown> {
    const result = Promise.resolve(this.queues.get(call.backend)).then(() => this.invoke(call));
    const settled = Promise.allSettled([result]).then(() => {});
    if (call.method !== "peek") this.queues.set(call.backend, settled);
    return result;
  }

  private async invoke({ backend: name, part: partName, method, args }: protocol.PartCall): Promise<unknown> {
    const allowed: readonly string[] = Object.hasOwn(protocol.methods, partName) ? protocol.methods[partName] : [];
    if (!allowed.includes(method) || !Object.hasOwn(registry, name) || !registry[name].held) {
      throw new Error(`the holder has no ${name}.${partName}.${method}`);
    }
    const backend = await localBackend(name);
    this.backends.set(name, backend);
    const part = backend[partName] as Record<string, (...args: unknown[]) => unknown> | undefined;
    const query = protocol.queryArguments[`${partName}.${method}`]?.parse(args);
    if (part || method === "reconcile") return part?.[method]?.(...args, ...(query ? [query] : []));
    throw new HitctlError("UNSUPPORTED", `the ${name} back end has no ${partName}`, { hint: "use another --backend" });
  }
}
