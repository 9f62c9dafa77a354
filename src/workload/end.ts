import { constants } from "node:os";
import { TIMED_OUT_STATUS, type WorkloadEnd } from "./workload.ts";

const SIGNAL_STATUS_BASE = 128;

export function endBySignal(number: number, descendantsRemain: boolean): WorkloadEnd {
  const name = Object.entries(constants.signals).find(([, known]) => known === number)?.[0];
  return { exitCode: null, signal: name ?? `SIG${number}`, status: SIGNAL_STATUS_BASE + number, descendantsRemain };
}

export function endByExit(exitCode: number, descendantsRemain: boolean): WorkloadEnd {
  return { exitCode, signal: null, status: exitCode, descendantsRemain };
}

/** The signal in a wait status that ended a process, or 0. */
export const fatalSignal = (status: number): number => status & 0x7f;

/** There is no status for a command that has timed out and could not be ended. */
export function endByWaitStatus(status: number | undefined, descendantsRemain: boolean): WorkloadEnd {
  if (status === undefined) return { exitCode: null, signal: null, status: TIMED_OUT_STATUS, descendantsRemain };
  const signal = fatalSignal(status);
  return signal ? endBySignal(signal, descendantsRemain) : endByExit((status >> 8) & 0xff, descendantsRemain);
}
