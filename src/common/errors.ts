/** Every error code, with its meaning. Codes are part of the command contract: add, never rename. */
export const errorCodes = {
  USAGE: "A command, flag or flag value is wrong or missing.",
  BAD_NAME: "An object's name is not allowed.",
  BAD_PROBE: "The text of a probe cannot be parsed.",
  BAD_EXPRESSION: "A filter, key, sum, index or capture has a mistake in its syntax, names or types.",
  BAD_FILE: "A budget, baseline or apply file is not valid.",
  OUT_OF_RANGE: "An index, CPU or number lies outside its range.",
  LIMIT_EXCEEDED: "The request is past a stated limit.",
  NO_SUCH_PROBE: "A probe matches nothing.",
  NO_SUCH_COUNTER: "No counter has that name.",
  NO_SUCH_NOTIFIER: "No notifier has that name.",
  NO_SUCH_RULE: "The counter has no rule with that token.",
  NO_SUCH_PROCESS: "No process has that id.",
  NO_SUCH_TARGET: "No unit, container or user has that name, or no process can be in the target.",
  AMBIGUOUS_TARGET: "Several containers have an id that starts like that.",
  NO_SUCH_FILE: "A file, directory or cgroup does not exist.",
  NAME_IN_USE: "An object with that name, or a rule with that token, exists already.",
  IN_USE: "Something else is using the object, device, socket or output directory.",
  NOT_RUNNING: "There is no profile or holder to act on.",
  PERMISSION_DENIED: "A privilege is missing.",
  BACKEND_UNAVAILABLE: "The back end cannot work on this machine.",
  UNSUPPORTED: "The back end cannot do what was asked.",
  KERNEL_REFUSED: "The kernel or tracer refused a valid request.",
  BAD_BINARY: "An ELF file is damaged or of an unsupported kind.",
  BAD_PROFILE: "A profile cannot be read, or its record size is ambiguous.",
  OBJECT_LOST: "The object's counts are gone: its holder was killed, its pins were removed or the machine restarted.",
  STATE_UNSAFE: "Another user could tamper with the state directory.",
  STATE_DAMAGED: "Stored state cannot be read.",
  NEWER_FORMAT: "Stored state or a file was written by a newer hitctl.",
  HOLDER_FAILED: "The holder did not start or answer, or is of another version.",
  IO_ERROR: "Reading or writing failed, for example on a full disk.",
  CANNOT_START: "hitctl is not built, or lacks Node.js 20, one of its packages or the descriptors to load them.",
  GATE_FAILED: "A gate failed.",
  CANNOT_EXECUTE: "The workload cannot be executed.",
  COMMAND_NOT_FOUND: "The workload was not found.",
  INTERNAL: "A bug in hitctl.",
} as const;

export type ErrorCode = keyof typeof errorCodes;

/** These mean that the command line is wrong whatever the machine's state, and exit with status 2. */
export const usageCodes: ReadonlySet<ErrorCode> = new Set([
  "USAGE",
  "BAD_NAME",
  "BAD_PROBE",
  "BAD_EXPRESSION",
  "BAD_FILE",
  "OUT_OF_RANGE",
  "LIMIT_EXCEEDED",
]);

/** With one of these a back end declines, having changed nothing, and `auto` tries the next. */
export const decliningCodes: ReadonlySet<ErrorCode> = new Set([
  "BACKEND_UNAVAILABLE",
  "PERMISSION_DENIED",
  "UNSUPPORTED",
]);

export interface ErrorDetails {
  /** The next step. */
  hint: string;
  /** Lines shown as they are, between message and hint: an expression and a caret under its mistake. */
  excerpt?: string;
  /** The probe or expression that is at fault, so that the line of a file which holds it can be named. */
  subject?: string;
  cause?: unknown;
}

export class HitctlError extends Error {
  readonly hint: string;
  readonly excerpt: string | undefined;
  readonly subject: string | undefined;

  constructor(
    readonly code: ErrorCode,
    message: string,
    { hint, excerpt, subject, cause }: ErrorDetails,
  ) {
    super(message, { cause });
    this.hint = hint;
    this.excerpt = excerpt;
    this.subject = subject;
  }
}

/** The holder gave no answer in time. The holder still has its objects, and may yet carry out what it was asked. */
export class HolderTimeout extends HitctlError {}

/** Another process kept a lock for too long. */
export class LockTimeout extends HitctlError {}

/** The errno name of a failed call, from node:fs and from src/sys alike. */
export function errnoOf(error: unknown): string | undefined {
  if (error instanceof HitctlError || !(error instanceof Error)) return undefined;
  const { code } = error as NodeJS.ErrnoException;
  return typeof code === "string" ? code : undefined;
}

/** The result of `action`, or undefined if it fails with one of `errnos`. */
export function unlessErrno<T>(errnos: readonly string[], action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (errnos.includes(errnoOf(error) ?? "")) return undefined;
    throw error;
  }
}
