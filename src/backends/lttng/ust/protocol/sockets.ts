/** Listens on the sockets that applications look for, unless another daemon already does. */
import { chmodSync, existsSync, lstatSync, mkdirSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { socketGenerations } from "../../../../abi/ust/structs.ts";
import { Cleanup, closingAfter } from "../../../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../../../common/errors.ts";
import { explainFailure } from "../../../../common/failure.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { connectTo, listenOn, MAX_SOCKET_PATH_BYTES } from "../../../../sys/ipc/unix-socket.ts";
import { peerCredentials } from "../../../../sys/portable.ts";
import { Peer } from "./peer.ts";

export const socketPaths = (directory: string): string[] =>
  socketGenerations.map((generation) => join(directory, `lttng-ust-sock-${generation}`));

export const socketsFit = (directory: string): boolean =>
  socketPaths(directory).every((path) => Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES);

/** Who listens on `path`, if anyone does. */
function ownerOf(path: string): string | undefined {
  const lookUp = (): string => {
    const { pid, uid } = closingAfter(connectTo(path), ({ fd }) => peerCredentials(fd));
    return new Peer(pid, uid).label;
  };
  return unlessErrno(["ENOENT", "ECONNREFUSED"], () => unlessErrno(["EAGAIN", "EACCES"], lookUp) ?? "another process");
}

function refuseIfTaken(path: string): void {
  const owner = ownerOf(path);
  if (owner === undefined) return;
  throw new HitctlError("IN_USE", `${owner} is listening on ${path}`, {
    hint: "stop it, or give hitctl and the programs an LTTNG_HOME of their own; hitctl run needs neither",
  });
}

function identityOf(path: string): string | undefined {
  const status = unlessErrno(["ENOENT", "ENOTDIR", "EACCES"], () => lstatSync(path, { bigint: true }));
  return status && `${status.dev}:${status.ino}`;
}

/** Node's own recursive mkdir never returns for a path under /proc. */
function makeDirectory(path: string, mode: number): void {
  if (existsSync(path)) return;
  makeDirectory(dirname(path), mode);
  mkdirSync(path, mode);
  chmodSync(path, mode);
}

/** The two listening sockets. Which one an application tries depends on its tracer's version. */
export class Sockets {
  readonly listeners: Descriptor[] = [];
  private readonly identities = new Map<string, string | undefined>();
  private readonly cleanup = new Cleanup();

  constructor(directory: string, forAllUsers: boolean) {
    if (!socketsFit(directory)) {
      throw new HitctlError("LIMIT_EXCEEDED", `${directory} is too long a path for a socket`, {
        hint: "give hitctl and the programs a shorter LTTNG_HOME",
      });
    }
    try {
      socketPaths(directory).forEach(refuseIfTaken);
      makeDirectory(directory, forAllUsers ? 0o755 : 0o700);
      for (const path of socketPaths(directory)) this.listen(path, forAllUsers ? 0o666 : 0o600);
    } catch (error) {
      this.close();
      throw explainFailure(error, `listen in ${directory}`);
    }
  }

  /** The paths that no longer lead to these sockets. A starting lttng-sessiond replaces them without asking. */
  replaced(): string[] {
    return [...this.identities].flatMap(([path, identity]) => (identityOf(path) === identity ? [] : [path]));
  }

  close(): void {
    this.cleanup.close();
  }

  private listen(path: string, mode: number): void {
    // Nobody listens on the path, so a socket there was left by a daemon that was killed.
    if (lstatSync(path, { throwIfNoEntry: false })?.isSocket()) rmSync(path);
    this.listeners.push(this.cleanup.own(listenOn(path)));
    const identity = identityOf(path);
    this.identities.set(path, identity);
    this.cleanup.defer(() => identityOf(path) === identity && rmSync(path));
    chmodSync(path, mode);
  }
}
