import { rmSync } from "node:fs";
import { join } from "node:path";
import { announce } from "../../common/announce.ts";
import { explainFailure } from "../../common/failure.ts";
import { waitForLock, whileLocked } from "../../sys/waiting/file-lock.ts";
import { stateDirectoryPath, stateFiles, stateSubdirectory } from "./directory.ts";

export const lockPath = (name: string): string => join(stateSubdirectory("locks"), name);

/** The name of the lock that belongs to one counter or notifier. */
export const objectLock = (id: string): string => `object-${id}`;

/** Runs `action` while no other holds the lock `name`. It is not re-entrant. */
export async function withLock<T>(name: string, action: () => T | Promise<T>): Promise<T> {
  const onSlow = (owner: string): void =>
    announce(`waiting for ${owner}, a hitctl command that uses ${stateDirectoryPath()}`);
  const lock = await waitForLock(lockPath(name), onSlow).catch((error: unknown) => {
    throw explainFailure(error, `lock the state directory ${stateDirectoryPath()}`);
  });
  return whileLocked(lock, action);
}

/** Ids are never used twice, so nobody can need the lock of an object that is gone. */
export const removeObjectLock = (id: string): void => rmSync(lockPath(objectLock(id)), { force: true });

export function removeObjectLocksExcept(ids: readonly string[]): void {
  const kept = new Set(ids.map(objectLock));
  for (const name of stateFiles("locks")) {
    if (name.startsWith(objectLock("")) && !kept.has(name)) rmSync(lockPath(name), { force: true });
  }
}
