import { constants, fstatSync, openSync, readSync, type Stats } from "node:fs";
import { errnoOf, HitctlError } from "../common/errors.ts";
import { Descriptor } from "../sys/descriptor.ts";

/** Turns a failure to open or read `path` into an error for the user. */
export function unreadableFile(path: string, cause: unknown): unknown {
  const errno = errnoOf(cause);
  if (errno === undefined) return cause;
  if (["ENOENT", "ENOTDIR", "ENAMETOOLONG", "ELOOP", "ERR_INVALID_ARG_VALUE"].includes(errno)) {
    return new HitctlError("NO_SUCH_FILE", `${path} does not exist`, { hint: "check the path", cause });
  }
  if (errno === "EACCES" || errno === "EPERM") {
    return new HitctlError("PERMISSION_DENIED", `${path} may not be read`, { hint: "check its permissions", cause });
  }
  return new HitctlError("IO_ERROR", `cannot read ${path}: ${errno}`, { hint: "check the file and its disk", cause });
}

/** Runs `read`, whose failures are reported as those of `path`. */
export function reading<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw unreadableFile(path, cause);
  }
}

/** A file that is read at given offsets. */
export class InputFile extends Descriptor {
  readonly size: number;
  readonly isRegular: boolean;
  /** When it was opened. */
  readonly status: Stats;

  constructor(
    readonly path: string,
    flags = 0,
  ) {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    super(reading(path, () => openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | flags)));
    this.status = fstatSync(this.fd);
    this.size = this.status.size;
    this.isRegular = this.status.isFile();
  }

  get inode(): bigint {
    return fstatSync(this.fd, { bigint: true }).ino;
  }

  hasChanged(): boolean {
    const { size, mtimeMs } = fstatSync(this.fd);
    return size !== this.size || mtimeMs !== this.status.mtimeMs;
  }

  /** Fills `buffer` from `offset` on, and returns the part that the file had bytes for. */
  readInto(buffer: Buffer, offset: number): Buffer {
    let filled = 0;
    while (filled < buffer.length) {
      const count = reading(this.path, () =>
        readSync(this.fd, buffer, filled, buffer.length - filled, offset + filled),
      );
      if (count === 0) break;
      filled += count;
    }
    return buffer.subarray(0, filled);
  }

  read(offset: number, size: number): Buffer {
    return this.readInto(Buffer.allocUnsafeSlow(size), offset);
  }
}

/** For files that only add to a result: undefined if this one is missing, unreadable or damaged. */
export function ifReadable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof HitctlError || errnoOf(error) !== undefined) return undefined;
    throw error;
  }
}
