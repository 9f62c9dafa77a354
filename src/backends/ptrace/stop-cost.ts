/** Estimates how much time a run without a seccomp filter loses to the stops that one would spare it. */
import type { Syscall } from "./call-table.ts";

const SAMPLES = 1024;
const WORTH_SAYING_SECONDS = 0.5;

export class StopCost {
  private calls = 0;
  private spared = 0;
  /** For the latest calls, the nanoseconds from the entry's stop to the exit's. */
  private readonly times: number[] = [];

  constructor(private readonly patches: boolean) {}

  add({ seen, isTallied }: Syscall, ns: bigint): void {
    this.spared += seen === "both" ? 0 : seen !== "entry" || (isTallied && this.patches) ? 2 : 1;
    this.times[this.calls++ % SAMPLES] = Number(ns);
  }

  /** Undefined unless it is much. */
  advice(): string | undefined {
    // For the quicker calls, nearly all of that time is the stop's.
    const stop = this.times.toSorted((a, b) => a - b)[this.times.length >> 2] ?? 0;
    const seconds = (this.spared * stop) / 1e9;
    if (seconds < WORTH_SAYING_SECONDS || this.calls < SAMPLES) return undefined;
    const calls = this.calls.toLocaleString("en-US");
    return `the command stopped twice at each of ${calls} system calls; --wait-tree would save about ${seconds.toFixed(1)} s`;
  }
}
