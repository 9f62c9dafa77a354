import { getSystemErrorName } from "node:util";
import { linuxErrnoName } from "../abi/errno.ts";

/** A failed native call. Like the errors of node:fs, it has the errno's name in `code`. */
export class SystemError extends Error {
  readonly code: string;

  constructor(
    readonly syscall: string,
    readonly errno: number,
  ) {
    const code = (process.platform === "linux" ? linuxErrnoName(errno) : undefined) ?? getSystemErrorName(-errno);
    super(`${syscall} failed with ${code}`);
    this.code = code;
  }
}
