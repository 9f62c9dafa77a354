import { constants, openSync } from "node:fs";
import { withCleanup } from "../../common/cleanup.ts";
import { unlessErrno } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { lockFile } from "../portable.ts";

const { O_CREAT, O_NOFOLLOW, O_RDONLY } = constants;

export const pause = (milliseconds: number): Promise<void> =>
  new Promise((resolve) => setTimeout(resolve, milliseconds));

/** An existing file is only read, so locks work on a full or read-only disk. */
const openLock = (path: string): Descriptor =>
  new Descriptor(
    unlessErrno(["ENOENT"], () => openSync(path, O_RDONLY | O_NOFOLLOW)) ??
      openSync(path, O_RDONLY | O_NOFOLLOW | O_CREAT, 0o600),
  );

/** An exclusive lock that ends with its descriptor or its process; undefined if someone has it. */
export function tryLock(path: string): Descriptor | undefined {
  const file = openLock(path);
  let locked = false;
  try {
    locked = lockFile(file.fd, false);
    return locked ? file : undefined;
  } finally {
    if (!locked) file.close();
  }
}

/** Polls, so that signals are handled and other tasks of this process can finish. `onSlow` is called at most once. */
export async function waitForLock(path: string, onSlow?: (owner: string) => void): Promise<Descriptor> {
  return tryLock(path) ?? (await import("./lock-deadline.ts")).pollLock(path, () => tryLock(path), onSlow);
}

export const whileLocked = <T>(lock: Descriptor, action: () => T | Promise<T>): Promise<T> =>
  withCleanup((cleanup) => {
    cleanup.own(lock);
    return action();
  });
