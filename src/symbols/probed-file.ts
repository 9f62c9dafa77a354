/** A uprobe is on a file and not on its name, so a new build at the same path runs uncounted. */
import { statSync } from "node:fs";
import type { Caveat } from "../counting/caveats.ts";
import { unlessErrno } from "../common/errors.ts";

export interface ProbedFile {
  path: string;
  /** Its device and inode. */
  identity: string;
  /** Its size and the time of its last write. */
  version: string;
}

export function probedFile(path: string): ProbedFile {
  const { dev, ino, size, mtimeNs } = statSync(path, { bigint: true });
  return { path, identity: `${dev}:${ino}`, version: `${size}:${mtimeNs}` };
}

/** Nothing new can run from a path that is gone. */
export function hasChanged({ path, identity, version }: ProbedFile): boolean {
  const now = unlessErrno(["ENOENT", "ENOTDIR", "EACCES", "EPERM", "ESRCH"], () => probedFile(path));
  return now !== undefined && (now.identity !== identity || now.version !== version);
}

export const fileChanged = (path: string): Caveat => ({
  code: "file_changed",
  message: `${path} has changed since it was probed, and what runs the new file may not be counted`,
});

export function changedFileCaveats(files: readonly ProbedFile[]): Caveat[] {
  return [...new Set(files.filter(hasChanged).map(({ path }) => path))].map(fileChanged);
}
