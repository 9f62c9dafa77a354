/** The directory in which applications look for a session daemon, and how to find and wake those that already run. */
import { constants, fstatSync, openSync, readSync, realpathSync, statSync, writeSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { encodeValue, i32 } from "../../../../abi/layout.ts";
import { socketGenerations } from "../../../../abi/ust/structs.ts";
import { Cleanup } from "../../../../common/cleanup.ts";
import { ifReadable } from "../../../../symbols/input-file.ts";
import { Descriptor } from "../../../../sys/descriptor.ts";
import { wakeFutex } from "../../../../sys/ipc/shared-objects.ts";
import { Peer } from "./peer.ts";
import { allPids, readProc } from "../../../../sys/proc.ts";

interface RunDirectory {
  /** The directory that holds the sockets. */
  path: string;
  /** Undefined for the system's sockets, which the programs of every user try. */
  home?: string;
}

export const ownUid = (): number => process.getuid?.() ?? -1;

export function defaultRunDirectory(): RunDirectory {
  const { LTTNG_HOME } = process.env;
  if (!LTTNG_HOME && ownUid() === 0) return { path: "/var/run/lttng" };
  const home = resolve(LTTNG_HOME || homedir());
  return { path: join(home, ".lttng"), home };
}

function isSameDirectory(ours: string, pid: number, theirs: string): boolean {
  const [a, b] = [ours, `/proc/${pid}/${theirs.startsWith("/") ? "root" : "cwd"}/${theirs}`].map((path) =>
    ifReadable(() => statSync(path, { bigint: true })),
  );
  return a !== undefined && a.dev === b?.dev && a.ino === b.ino;
}

function looksIn({ home }: RunDirectory, peer: Peer): boolean {
  const environment = peer.environment();
  if (!environment || environment.has("LTTNG_UST_APP_PATH")) return false;
  if (home === undefined) {
    const run = ifReadable(() => realpathSync("/var/run"));
    return run !== undefined && isSameDirectory(run, peer.pid, run);
  }
  const theirs = environment.get("LTTNG_HOME") ?? environment.get("HOME");
  return peer.uid === ownUid() && theirs !== undefined && isSameDirectory(home, peer.pid, theirs);
}

/** The processes that have the tracer loaded and look for a daemon in the run directory, as far as /proc shows them. */
export function runningApps(): Peer[] {
  const directory = defaultRunDirectory();
  return allPids().flatMap((pid) => {
    const uid = ifReadable(() => statSync(`/proc/${pid}`).uid);
    if (uid === undefined || (uid !== ownUid() && ownUid() !== 0)) return [];
    const peer = new Peer(pid, uid);
    return looksIn(directory, peer) && readProc(`${pid}/maps`)?.includes("/liblttng-ust.so.1") ? [peer] : [];
  });
}

/**
 * Wakes the applications that wait for a daemon, until the result is closed. Every daemon shares their wait files, so
 * each is left as it was found; an application that starts later tries the socket anyway.
 */
export function wakeApps(): Cleanup {
  const { home } = defaultRunDirectory();
  const cleanup = new Cleanup();
  for (const generation of socketGenerations) {
    const path = `/dev/shm/lttng-ust-wait-${generation}${home === undefined ? "" : `-${ownUid()}`}`;
    ifReadable(() => {
      const { fd } = cleanup.own(
        new Descriptor(openSync(path, constants.O_RDWR | constants.O_NOFOLLOW | constants.O_NONBLOCK)),
      );
      const status = fstatSync(fd);
      const word = Buffer.alloc(i32.size);
      if (!status.isFile() || status.nlink !== 1 || readSync(fd, word, 0, word.length, 0) < word.length) return;
      if (i32.read(word, 0) === 0) {
        writeSync(fd, encodeValue(i32, 1), 0, word.length, 0);
        cleanup.defer(() => writeSync(fd, word, 0, word.length, 0));
      }
      wakeFutex(fd);
    });
  }
  return cleanup;
}
