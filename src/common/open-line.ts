/** A workload shares hitctl's stderr and terminal, and hitctl cannot see whether its last output ended a line. */
let mayBeOpen = false;

/** To be called when a workload starts, and when it has ended. */
export function noteWorkloadOutput(): void {
  mayBeOpen = true;
}

/** What to write first, so that the next text starts a line. */
export function lineBreak(): string {
  const text = mayBeOpen ? "\n" : "";
  mayBeOpen = false;
  return text;
}
