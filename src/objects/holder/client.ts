import { connect, type Socket } from "node:net";
import { deserialize, serialize } from "node:v8";
import type { BackendName, BackendStores } from "../../counting/backend.ts";
import { errnoOf, HitctlError, HolderTimeout } from "../../common/errors.ts";
import { pause } from "../../sys/waiting/file-lock.ts";
import { inTime, type ClientRole } from "./deadline.ts";
import * as protocol from "./protocol.ts";

const HANG_UP_PATIENCE_MS = 3000;
const HANG_UP_RETRY_MS = 20;
const MAX_RESPONSE_BYTES = 2 ** 31;

/** The holder outlives its objects while a client is connected, so a long-lived client lets go when idle. */
const IDLE_MS = 5000;

export class HolderConnection {
  private readonly greeted: Promise<protocol.Greeting | undefined>;
  private readonly closed: Promise<void>;
  /** The holder's id in this process's PID namespace. */
  private readonly holderPid: number | undefined;
  private readonly pending = new Map<number, (response?: protocol.Response) => void>();
  private nextId = 0;
  private isWatching = false;
  private sharesPids = true;
  private knowsTargets = false;
  private knowsStats = false;
  private idleTimer: NodeJS.Timeout | undefined;
  /** Why this end hung up, if the holder was too slow. */
  private timeout: unknown;

  constructor(private readonly socket: Socket) {
    this.holderPid = protocol.peerOf(socket).pid;
    this.closed = new Promise((resolve) => socket.on("close", () => resolve()));
    void this.closed.then(() => this.pending.forEach((settle) => settle()));
    this.greeted = new Promise((resolve) => {
      let isGreeted = false;
      protocol.receiveFrames(socket, MAX_RESPONSE_BYTES, (payload) => {
        if (isGreeted) {
          const response = deserialize(payload) as protocol.Response;
          return this.pending.get(response.id)?.(response);
        }
        isGreeted = true;
        const greeting = JSON.parse(payload.toString()) as protocol.Greeting;
        this.sharesPids = process.platform !== "linux" || greeting.pid === this.holderPid;
        this.knowsTargets = greeting.knowsTargets ?? false;
        this.knowsStats = greeting.knowsStats ?? false;
        resolve(greeting);
      });
      void this.closed.then(() => resolve(undefined));
    });
  }

  /** Hanging up at the deadline makes the holder end this client's watches once it runs again. */
  private inTime<T>(answer: Promise<T>, role?: ClientRole): Promise<T> {
    return inTime(answer, this.holderPid, role).catch((error: unknown) => {
      this.timeout = error;
      this.socket.destroy();
      throw error;
    });
  }

  /** Undefined if the holder hung up first, as one that is ending does. */
  greeting(role?: ClientRole): Promise<protocol.Greeting | undefined> {
    return this.inTime(this.greeted, role);
  }

  get isOpen(): boolean {
    return !this.socket.destroyed;
  }

  /** Restarts the idle time. */
  touch(): void {
    clearTimeout(this.idleTimer);
    this.idleTimer = setTimeout(() => {
      if (this.pending.size === 0 && !this.isWatching) this.socket.destroy();
    }, IDLE_MS).unref();
  }

  private async request(call?: protocol.PartCall, role?: ClientRole): Promise<unknown> {
    const request: protocol.Request = { id: this.nextId++, call };
    const answer = new Promise<protocol.Response | undefined>((settle) => {
      if (!this.isOpen) return settle(undefined);
      this.pending.set(request.id, settle);
      protocol.sendFrame(this.socket, serialize(request));
    });
    const response = await this.inTime(answer, role);
    this.pending.delete(request.id);
    this.touch();
    if (!response) {
      if (this.timeout) throw this.timeout;
      throw new HitctlError("OBJECT_LOST", "the holder has ended, and its objects are lost", {
        hint: "make them again; hitctl counter list and hitctl notifier list show which they were",
      });
    }
    if (response.error) throw new HitctlError(response.error.code, response.error.message, response.error);
    return response.result;
  }

  status(): Promise<protocol.HolderStatus> {
    return this.request() as Promise<protocol.HolderStatus>;
  }

  /** Resolves when the holder has ended. */
  stop(): Promise<void> {
    clearTimeout(this.idleTimer);
    protocol.sendFrame(this.socket, Buffer.alloc(0));
    return this.inTime(this.closed);
  }

  private async call(call: protocol.PartCall, role: ClientRole): Promise<unknown> {
    const name = `${call.part}.${call.method}`;
    const suitsAnyHolder = protocol.callsWithTargets[name]?.(call.args);
    if (!this.sharesPids && suitsAnyHolder !== undefined) {
      throw protocol.holderFailed(
        "the holder is in another PID namespace, where process ids mean other processes",
        "run the command in its namespace, or set HITCTL_STATE_DIR to another directory",
      );
    }
    const lacksTarget = !this.knowsTargets && suitsAnyHolder === false;
    if (lacksTarget || (!this.knowsStats && protocol.callsWithStats[name]?.(call.args))) {
      throw protocol.holderFailed(
        `the holder is of an earlier release, which knows no ${lacksTarget ? "such target" : "--stats or --since"}`,
        "read its objects and run hitctl holder stop, or set HITCTL_STATE_DIR to another directory",
      );
    }
    if (!this.knowsTargets && call.method === "outdatedRules") return [];
    this.isWatching ||= call.method === "beginWatch";
    return this.request({ ...call, args: call.args.slice(0, protocol.sentArguments(name)) }, role);
  }

  storesOf(backend: BackendName, role: ClientRole): BackendStores {
    const stores: Record<string, Record<string, unknown>> = {};
    for (const part of Object.keys(protocol.methods) as (keyof BackendStores)[]) {
      for (const method of protocol.methods[part]) {
        (stores[part] ??= {})[method] = (...args: unknown[]) => this.call({ backend, part, method, args }, role);
      }
    }
    return stores;
  }
}

async function openSocket(directory: string): Promise<Socket | undefined> {
  const address = protocol.socketAddress(directory);
  try {
    return await new Promise((resolve, reject) => {
      const socket: Socket = connect(address.path, () => resolve(socket)).on("error", reject);
    });
  } catch (error) {
    if (["ENOENT", "ECONNREFUSED", "ECONNRESET"].includes(errnoOf(error) ?? "")) return undefined;
    if (errnoOf(error) === "EAGAIN") {
      throw new HolderTimeout("HOLDER_FAILED", `the holder in ${directory} has long stopped taking connections`, {
        hint: "if it is stopped, continue it with kill -CONT",
      });
    }
    throw protocol.holderFailed(`cannot reach the holder in ${directory}: ${errnoOf(error)}`, "try again", error);
  } finally {
    address.close();
  }
}

export interface GreetedHolder {
  connection: HolderConnection;
  greeting: protocol.Greeting;
}

/** A new connection to a holder of any version; undefined if none runs. */
export async function greetHolder(directory: string, role?: ClientRole): Promise<GreetedHolder | undefined> {
  // A holder that hangs up is ending, and will soon stop listening, or is out of descriptors and still has its objects.
  for (let waited = 0; waited < HANG_UP_PATIENCE_MS; waited += HANG_UP_RETRY_MS) {
    const socket = await openSocket(directory);
    if (!socket) return undefined;
    if (!protocol.isOwnUser(socket)) {
      socket.destroy();
      throw new HitctlError("STATE_UNSAFE", `another user listens on the holder's socket in ${directory}`, {
        hint: "remove the socket, and check who can write to the state directory",
      });
    }
    const connection = new HolderConnection(socket);
    const greeting = await connection.greeting(role);
    if (greeting) return { connection, greeting };
    await pause(HANG_UP_RETRY_MS);
  }
  throw protocol.holderFailed(
    "the holder takes no more connections, as when it has too many open files",
    "end a command that uses it, or raise its limit with prlimit --nofile",
  );
}

let shared: HolderConnection | undefined;

/** This process's connection to the holder; undefined if none runs. */
export async function connectToHolder(directory: string, role?: ClientRole): Promise<HolderConnection | undefined> {
  if (!shared?.isOpen) {
    const found = await greetHolder(directory, role);
    if (found && !protocol.isCompatible(found.greeting)) {
      const { pid, version } = found.greeting;
      found.connection.touch();
      throw protocol.holderFailed(
        `the holder (pid ${pid}) is of version ${version}, and this hitctl is ${protocol.HOLDER_VERSION}`,
        "read its objects with that version, then run hitctl holder stop",
      );
    }
    shared = found?.connection;
  }
  shared?.touch();
  return shared;
}

/** Waits for a sign of life from the holder, if one runs. Any release gives that by greeting a new connection. */
export async function pingHolder(directory: string, role: ClientRole): Promise<void> {
  // The first connection stays, since a holder that holds nothing yet ends when its last client leaves.
  if (!shared?.isOpen) return void (await connectToHolder(directory, role));
  const socket = await openSocket(directory);
  if (socket) await new HolderConnection(socket).greeting(role).finally(() => socket.destroy());
}
