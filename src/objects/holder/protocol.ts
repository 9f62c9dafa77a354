/**
 * A frame is a 32-bit length and that many bytes. The holder first sends a `Greeting` as JSON, and an empty frame asks
 * it to stop: those two never change, so any version can tell and stop any other. The rest is in V8's serialization.
 */
import { closeSync, openSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import type { BackendName, BackendStores } from "../../counting/backend.ts";
import { HitctlError, type ErrorCode } from "../../common/errors.ts";
import { VERSION } from "../../common/version.ts";
import { peerCredentials } from "../../sys/portable.ts";
import type { Query } from "../../query/query.ts";
import { type Counter, type EventRule, queryOf, type Rule, statsOf } from "../../counting/counter.ts";
import type { ProfileRequest } from "../../counting/sampler.ts";
import { membersGiven, type Scope } from "../../query/scope.ts";
import { notifierQuery, type Notifier } from "../../counting/notifier.ts";

/** Raised only when a holder of an earlier release could not serve this one: its objects must outlive an upgrade. */
const PROTOCOL = 1;

export const HOLDER_VERSION = `${VERSION}/${PROTOCOL}`;

export interface Greeting {
  version: string;
  pid: number;
  /** A holder without it would take a scope that has more than one pid, a cgroup and a user for a wider one. */
  knowsTargets?: true;
  /** A holder without it would pass over `--stats`, `--since` and `--match`. */
  knowsStats?: true;
}

export const isCompatible = ({ version }: Greeting): boolean => version.endsWith(`/${PROTOCOL}`);

type Methods = { [Part in keyof BackendStores]-?: readonly (keyof NonNullable<BackendStores[Part]>)[] };

/** All that a client may call: operations on counters, notifiers and profiles, and never a tracer's raw ioctls. */
export const methods: Methods = {
  counters: [
    "create",
    "attach",
    "detach",
    "setEnabled",
    "outdatedRules",
    "read",
    "beginReset",
    "commitReset",
    "add",
    "destroy",
    "reconcile",
  ],
  notifiers: ["add", "setEnabled", "status", "remove", "beginWatch", "peek", "acknowledge", "endWatch", "reconcile"],
  sampler: ["info", "start", "resume", "status", "stop"],
};

/**
 * A query never crosses the socket, since its form may change from one release to the next. For the calls that take
 * one: how many arguments come before it, and how the holder parses it from them.
 */
export const queryArguments: Record<string, { position: number; parse(args: unknown[]): Query | Query[] }> = {
  "counters.create": {
    position: 1,
    parse: ([counter]) => (counter as Counter).rules.map((rule) => queryOf(rule, (counter as Counter).shape)),
  },
  "counters.attach": { position: 2, parse: ([counter, rule]) => queryOf(rule as Rule, (counter as Counter).shape) },
  "notifiers.add": { position: 2, parse: ([notifier]) => notifierQuery(notifier as Notifier) },
};

/** How many arguments of a call cross the socket; undefined for all. A sink for rows stays behind, as a query does. */
export const sentArguments = (name: string): number | undefined =>
  name === "counters.read" || name === "counters.beginReset" ? 2 : queryArguments[name]?.position;

const isFirstScope = (scope: Scope): boolean =>
  !Array.isArray(scope.pid) && membersGiven(scope).every((name) => ["pid", "cgroup", "uid"].includes(name));

/** The calls that name processes, each with whether a holder of any release understands these arguments. */
export const callsWithTargets: Record<string, (args: unknown[]) => boolean> = {
  "counters.create": ([counter]) => (counter as Counter).rules.every(({ scope }) => isFirstScope(scope)),
  "counters.attach": ([, rule]) => isFirstScope((rule as Rule).scope),
  "notifiers.add": ([notifier]) => isFirstScope((notifier as Notifier).scope),
  "sampler.start": ([request]) => (request as ProfileRequest).target.kind !== "scope",
};

const isPaired = ({ since }: EventRule): boolean => since !== undefined;

/** The calls that may carry `--stats` or `--since`, each with whether these arguments do. */
export const callsWithStats: Record<string, (args: unknown[]) => boolean> = {
  "counters.create": ([counter]) =>
    statsOf((counter as Counter).shape) !== undefined || (counter as Counter).rules.some(isPaired),
  "counters.attach": ([, rule]) => isPaired(rule as Rule),
  "notifiers.add": ([notifier]) => isPaired(notifier as Notifier),
};

export interface PartCall {
  backend: BackendName;
  part: keyof BackendStores;
  method: string;
  args: unknown[];
}

/** Without a call, it asks for the `HolderStatus`. */
export interface Request {
  id: number;
  call?: PartCall;
}

export interface Response {
  id: number;
  result?: unknown;
  error?: { code: ErrorCode; message: string; hint: string; excerpt?: string };
}

export interface HolderStatus extends Greeting {
  startedAt: string;
  holding: { backend: BackendName; object: string }[];
  log: string[];
}

export const holderFailed = (message: string, hint: string, cause?: unknown): HitctlError =>
  new HitctlError("HOLDER_FAILED", message, { hint, cause });

export const SOCKET_NAME = "socket";
const MAX_SOCKET_PATH_BYTES = 103;

/** A path to the socket that fits in a `sockaddr_un`, good until it is closed. */
export function socketAddress(directory: string): { path: string; close(): void } {
  const path = join(directory, SOCKET_NAME);
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return { path, close: () => {} };
  if (process.platform !== "linux") {
    throw holderFailed(`${path} is too long for a socket`, "set HITCTL_STATE_DIR to a shorter path");
  }
  const fd = openSync(directory, "r");
  return { path: `/proc/self/fd/${fd}/${SOCKET_NAME}`, close: () => closeSync(fd) };
}

/** Node offers no public way to a socket's descriptor. */
export const peerOf = (socket: Socket): ReturnType<typeof peerCredentials> =>
  peerCredentials((socket as unknown as { _handle: { fd: number } })._handle.fd);

export const isOwnUser = (socket: Socket): boolean => peerOf(socket).uid === process.geteuid?.();

export function sendFrame(socket: Socket, payload: Buffer): void {
  const length = Buffer.alloc(4);
  length.writeUInt32LE(payload.length);
  socket.cork();
  socket.write(length);
  socket.write(payload);
  socket.uncork();
}

/** A peer whose frame is too long, or makes `onFrame` throw, is dropped. */
export function receiveFrames(socket: Socket, maxBytes: number, onFrame: (payload: Buffer) => void): void {
  let chunks: Buffer[] = [];
  let buffered = 0;
  let needed = 4;
  socket.on("data", (chunk) => {
    chunks.push(chunk);
    buffered += chunk.length;
    if (buffered < needed) return;
    let bytes = Buffer.concat(chunks);
    try {
      for (;;) {
        needed = 4 + (bytes.length < 4 ? 0 : bytes.readUInt32LE());
        if (needed > maxBytes) throw new RangeError(`a frame of ${needed} bytes`);
        if (bytes.length < needed) break;
        onFrame(bytes.subarray(4, needed));
        bytes = bytes.subarray(needed);
      }
    } catch {
      socket.destroy();
    }
    chunks = [bytes];
    buffered = bytes.length;
  });
}
