import { usageCodes, type ErrorCode } from "../../common/errors.ts";
import { TIMED_OUT_STATUS } from "../../workload/workload.ts";

export const exitStatuses = {
  success: 0,
  failure: 1,
  usage: 2,
  gateFailed: 123,
  timedOut: TIMED_OUT_STATUS,
  wrapperFailed: 125,
  cannotExecute: 126,
  notFound: 127,
  brokenPipe: 141,
} as const;

export const exitStatusMeanings = new Map<number, string>([
  [exitStatuses.success, "Success. The result may still be inexact, and then says so."],
  [exitStatuses.failure, "A failure."],
  [exitStatuses.usage, "The command line is wrong."],
  [exitStatuses.gateFailed, "A gate failed."],
  [exitStatuses.timedOut, "With a workload: it was ended at its --timeout."],
  [exitStatuses.wrapperFailed, "With a workload: hitctl failed or was misused. With any command: it cannot start."],
  [exitStatuses.cannotExecute, "With a workload: it cannot be executed."],
  [exitStatuses.notFound, "With a workload: it was not found."],
  [exitStatuses.brokenPipe, "The reader of stdout went away first, as head does. No error is printed."],
]);

const ownStatuses: Partial<Record<ErrorCode, number>> = {
  GATE_FAILED: exitStatuses.gateFailed,
  CANNOT_EXECUTE: exitStatuses.cannotExecute,
  COMMAND_NOT_FOUND: exitStatuses.notFound,
};

/** A command that wraps a workload leaves the low statuses to it. */
export function statusFor(code: ErrorCode, wraps: boolean): number {
  if (wraps || code === "CANNOT_START") return ownStatuses[code] ?? exitStatuses.wrapperFailed;
  return usageCodes.has(code) ? exitStatuses.usage : exitStatuses.failure;
}
