/** Where state lives, and the checks that nobody else can have planted or can swap any part of its path. */
import { lstatSync, mkdirSync, readdirSync, readlinkSync, type Stats } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";

const STICKY = 0o1000;
const MAX_LINKS = 40;

const ownUid = (): number => process.geteuid?.() ?? 0;

export function stateDirectoryPath(): string {
  const { HITCTL_STATE_DIR, XDG_RUNTIME_DIR, TMPDIR } = process.env;
  if (HITCTL_STATE_DIR) return resolve(HITCTL_STATE_DIR);
  if (ownUid() === 0) return "/var/run/hitctl";
  // su leaves the previous user's XDG_RUNTIME_DIR behind.
  const runtime = XDG_RUNTIME_DIR && unlessErrno(["ENOENT", "EACCES", "ENOTDIR"], () => lstatSync(XDG_RUNTIME_DIR));
  if (runtime && runtime.uid === ownUid()) return resolve(XDG_RUNTIME_DIR, "hitctl");
  return resolve(TMPDIR || "/tmp", `hitctl-${ownUid()}`);
}

const unsafe = (path: string, problem: string, fix = "find out why"): HitctlError =>
  new HitctlError("STATE_UNSAFE", `state cannot be kept safely: ${path} ${problem}`, {
    hint: `${fix}, or set HITCTL_STATE_DIR to a directory that only you can change`,
  });

/** Under umask 002 a user's directories are writable by the user's private group, which has the user's number. */
function othersCanWrite({ mode, gid }: Stats): boolean {
  const isPrivateGroup = gid === ownUid() && gid === process.getegid?.();
  return (mode & (isPrivateGroup ? 0o002 : 0o022)) !== 0;
}

function inspect(path: string, create: boolean): Stats | undefined {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (stats || !create) return stats;
  unlessErrno(["EEXIST"], () => mkdirSync(path, 0o700));
  return lstatSync(path);
}

/** Follows `path` one name at a time, to where it really is. */
function walk(path: string, create: boolean): string | undefined {
  // In a user namespace root's files have another owner: that of /.
  const trusted = [ownUid(), 0, lstatSync("/").uid];
  const names = path.split("/");
  let reached = "/";
  let links = 0;
  for (let name = names.shift(); name !== undefined; name = names.shift()) {
    if (name === "" || name === ".") continue;
    const next = name === ".." ? dirname(reached) : join(reached, name);
    const stats = inspect(next, create);
    if (!stats) return undefined;
    if (!trusted.includes(stats.uid)) throw unsafe(next, `belongs to user ${stats.uid}`, "run as that user");
    if (stats.isSymbolicLink()) {
      if (++links > MAX_LINKS) throw unsafe(next, "is a loop of links");
      const target = readlinkSync(next);
      names.unshift(...target.split("/"));
      if (isAbsolute(target)) reached = "/";
      continue;
    }
    if (!stats.isDirectory()) throw unsafe(next, "is not a directory");
    if (othersCanWrite(stats) && !(stats.mode & STICKY)) throw unsafe(next, "is writable by others", "chmod go-w it");
    reached = next;
  }
  return reached;
}

function checkedRoot(create: boolean): string | undefined {
  const root = walk(stateDirectoryPath(), create);
  if (root === undefined) return undefined;
  const stats = lstatSync(root);
  if (stats.uid !== ownUid()) {
    throw new HitctlError("PERMISSION_DENIED", `the state directory ${root} belongs to user ${stats.uid}`, {
      hint: "run as that user, or set HITCTL_STATE_DIR to a directory of your own",
    });
  }
  if (othersCanWrite(stats)) throw unsafe(root, "is writable by others", "chmod go-w it");
  return root;
}

let root: string | undefined;

/** Runs `action`, and words a failed system call as a fault of the state directory. */
export function usingState<T>(action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw explainFailure(error, `use the state directory ${stateDirectoryPath()}`);
  }
}

function subdirectory(name: string, create: boolean): string | undefined {
  return usingState(() => {
    root ??= checkedRoot(create);
    if (root === undefined) return undefined;
    const path = join(root, name);
    const stats = inspect(path, create);
    if (!stats) return undefined;
    if (!stats.isDirectory()) throw unsafe(path, "is not a directory");
    if (stats.uid !== ownUid()) throw unsafe(path, `belongs to user ${stats.uid}`);
    if (stats.mode & 0o077) throw unsafe(path, "is open to other users", "chmod 700 it");
    return path;
  });
}

/** A private directory in the state directory, if it has been made. */
export const existingStateSubdirectory = (name: string): string | undefined => subdirectory(name, false);

/** The same, made if need be. */
export const stateSubdirectory = (name: string): string => subdirectory(name, true) as string;

/** The names of the files in a private directory; none if it has not been made. */
export function stateFiles(name: string): string[] {
  const directory = existingStateSubdirectory(name);
  return directory ? usingState(() => readdirSync(directory)) : [];
}
