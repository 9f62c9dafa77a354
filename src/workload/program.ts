/** Finds a command's file as a shell does. */
import { accessSync, constants, statSync } from "node:fs";
import { linuxErrnoName } from "../abi/errno.ts";
import { errnoOf, HitctlError } from "../common/errors.ts";
import { textFromBytes } from "../common/text.ts";
import { readUpTo } from "../sys/descriptor.ts";
import { variable } from "./inheritance.ts";

const DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SNIFFED_BYTES = 128;

export const SHELL = "/bin/sh";

const execFailures: Record<string, [reason: string, hint: string]> = {
  EACCES: ["permission denied", "check its mode (chmod +x), its directories' modes and noexec mounts"],
  EISDIR: ["it is a directory", "name a program"],
  ENOEXEC: ["it is not a program for this machine", "check its format with file(1)"],
  E2BIG: ["its arguments and environment are too long", "pass fewer, or raise the stack limit (ulimit -s)"],
  ETXTBSY: ["it is open for writing", "wait until it has been written"],
  ELOOP: ["too many symbolic links or interpreters", "look for a link or #! line that leads back to itself"],
  ENAMETOOLONG: ["its name is too long", "check the command after --"],
  EAGAIN: ["there are too many processes", "raise the limit (ulimit -u, or the cgroup's pids.max)"],
};

export const errnoText = (errno: number): string => linuxErrnoName(errno) ?? `errno ${errno}`;

/** The error for a file that was found, but whose execve fails with `errno`. */
export function execError(name: Buffer, errno: string): HitctlError {
  const subject = `cannot execute '${textFromBytes(name)}'`;
  if (errno === "ENOENT") {
    return new HitctlError("COMMAND_NOT_FOUND", `${subject}: its interpreter was not found`, {
      hint: "check its #! line (also for a carriage return), or the loader that file(1) shows",
    });
  }
  const [reason, hint] = execFailures[errno] ?? [errno, "check that the command runs without hitctl"];
  return new HitctlError("CANNOT_EXECUTE", `${subject}: ${reason}`, { hint });
}

/** Why access(2) fails for whoever will run the command, as an errno name. */
type Denial = (path: Buffer, mode: number) => string | undefined;

function orErrno(action: () => string | undefined): string | undefined {
  try {
    return action();
  } catch (error) {
    const errno = errnoOf(error);
    if (errno === undefined) throw error;
    return errno === "ENOTDIR" ? "ENOENT" : errno;
  }
}

const ownDenial: Denial = (path, mode) => orErrno(() => void accessSync(path, mode));

/** Why `path` cannot be executed, as an errno name. */
const obstacle = (path: Buffer, denial: Denial): string | undefined =>
  orErrno(() => {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return "ENOENT";
    if (!stats.isFile()) return stats.isDirectory() ? "EISDIR" : "EACCES";
    return denial(path, constants.X_OK);
  });

/**
 * Whether the file is text with no `#!` line: the kernel refuses it, and a shell runs it as a script of its own.
 * A file that may be executed but not read is left to the kernel.
 */
export function isBareScript(path: Buffer): boolean {
  try {
    const [firstLine = ""] = readUpTo(path, SNIFFED_BYTES).toString("latin1").split("\n", 1);
    return !firstLine.startsWith("#!") && !firstLine.startsWith("\x7fELF") && !firstLine.includes("\0");
  } catch {
    return false;
  }
}

function notFound(name: Buffer, hint: string): HitctlError {
  return new HitctlError("COMMAND_NOT_FOUND", `command not found: '${textFromBytes(name)}'`, { hint });
}

function search(name: Buffer, searchPath: Buffer | undefined, denial: Denial): Buffer {
  const candidates = (searchPath?.toString("latin1") ?? DEFAULT_PATH)
    .split(":")
    .map((directory) => Buffer.concat([Buffer.from(`${directory || "."}/`, "latin1"), name]));
  let denied: Buffer | undefined;
  for (const path of candidates) {
    const errno = obstacle(path, denial);
    if (errno === undefined) return path;
    // A directory on PATH that may not be searched gives EACCES too, whatever it holds.
    if (errno === "EACCES" && denial(path, constants.F_OK) === undefined) denied ??= path;
  }
  if (denied) throw execError(denied, "EACCES");
  throw notFound(name, "check its spelling and PATH; for a shell builtin or a pipeline, use sh -c '...'");
}

export function findProgram(name: Buffer, environment: readonly Buffer[], denial = ownDenial): Buffer {
  if (!name.includes("/")) return search(name, variable(environment, "PATH"), denial);
  const errno = obstacle(name, denial);
  if (errno === "ENOENT") throw notFound(name, "check the path, which starts from the current directory");
  if (errno !== undefined) throw execError(name, errno);
  return name;
}
