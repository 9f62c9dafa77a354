import { readFileSync } from "node:fs";
import { unlessErrno } from "../../common/errors.ts";

let id: string | undefined;

/** Differs from one start of the machine to the next. Undefined where /proc/sys is hidden, or this is not Linux. */
export const bootId = (): string | undefined =>
  (id ??= unlessErrno(["ENOENT", "EACCES"], () => readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim()));
