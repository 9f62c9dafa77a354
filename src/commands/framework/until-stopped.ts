import { writeState } from "../../common/pending-write.ts";

const POLL_MS = 100;

/** Resolves at SIGINT or SIGTERM, which for a command that runs until told to stop is no failure. */
export const untilStopped = (): Promise<NodeJS.Signals> =>
  new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"] as const) process.once(signal, () => resolve(signal));
  });

/** Lets `signal` have its usual effect, should a stalled reader keep the command from ending by itself. */
export const dieIfStalled = (signal: NodeJS.Signals): void =>
  void setInterval(
    () => writeState() === "stalled" && process.removeAllListeners(signal).kill(process.pid, signal),
    POLL_MS,
  );
