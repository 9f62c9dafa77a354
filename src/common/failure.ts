import { errnoOf, HitctlError, type ErrorCode } from "./errors.ts";

type Explanation = [code: ErrorCode, cause: string, hint: string];

const denied: Explanation = ["PERMISSION_DENIED", "permission denied", "check the permissions, or run as root"];
const checkPath = "check the path";
const freeSpace = "free some space, then try again";

const explanations: Record<string, Explanation> = {
  EACCES: denied,
  EPERM: denied,
  ENOENT: ["NO_SUCH_FILE", "no such file or directory", checkPath],
  ENOTDIR: ["NO_SUCH_FILE", "a part of the path is not a directory", checkPath],
  EISDIR: ["IO_ERROR", "it is a directory", "name a file"],
  ELOOP: ["IO_ERROR", "it is a symbolic link that cannot be followed", checkPath],
  ENAMETOOLONG: ["IO_ERROR", "the name is too long", "use a shorter path"],
  ENOSPC: ["IO_ERROR", "no space left on the device", freeSpace],
  EDQUOT: ["IO_ERROR", "the disk quota is used up", freeSpace],
  EFBIG: ["IO_ERROR", "the file is too large", "raise ulimit -f"],
  EROFS: ["IO_ERROR", "the file system is read-only", "use a writable place"],
  EIO: ["IO_ERROR", "input/output error", "check the device, then try again"],
  EBADF: ["IO_ERROR", "it is closed, or not open for that", "check the redirections"],
  EPIPE: ["IO_ERROR", "the reader has gone", "check the command that reads the output"],
  EMFILE: ["IO_ERROR", "too many open files", "raise ulimit -n"],
  ENFILE: ["IO_ERROR", "the system has too many open files", "close some, then try again"],
  ENOMEM: ["KERNEL_REFUSED", "out of memory", "ask for less, or raise the memory limit"],
  ESRCH: ["NO_SUCH_PROCESS", "no such process", "check that it still runs"],
  EBUSY: ["IN_USE", "it is busy", "stop what uses it, then try again"],
};

/** Any thrown value as an error fit for the user. `doing` completes "cannot ...", where the caller knows better. */
export function explainFailure(error: unknown, doing?: string): HitctlError {
  if (error instanceof HitctlError) return error;
  const errno = errnoOf(error);
  if (errno === "MODULE_NOT_FOUND" || errno === "ERR_WORKER_INIT_FAILED") {
    const [cause] = (error as Error).message.split("\n", 1);
    return new HitctlError("CANNOT_START", `a part of hitctl does not load: ${cause}`, {
      hint: "raise ulimit -n if it is low, or else install hitctl again (npm ci in a checkout)",
      cause: error,
    });
  }
  const { syscall, path } = (error ?? {}) as NodeJS.ErrnoException;
  if (errno === undefined || syscall === undefined) {
    return new HitctlError("INTERNAL", `internal error: ${error instanceof Error ? error.message : String(error)}`, {
      hint: "this is a bug; HITCTL_DEBUG=1 shows where it happened",
      cause: error,
    });
  }
  const [code, cause, hint] = explanations[errno] ?? ["KERNEL_REFUSED", errno, "hitctl doctor shows what works here"];
  const subject = doing ? `cannot ${doing}` : path ? `cannot ${syscall} ${path}` : `${syscall} failed`;
  return new HitctlError(code, `${subject}: ${cause}`, { hint, cause: error });
}
