/** Code that holds back a signal while a report is written needs to tell a stalled reader from a long report. */
const STALL_SECONDS = 2;

let began: number | undefined;

export function whileWriting<T>(write: Promise<T>): Promise<T> {
  began = process.uptime();
  return write.finally(() => (began = undefined));
}

export function writeState(): "idle" | "moving" | "stalled" {
  if (began === undefined) return "idle";
  return process.uptime() - began < STALL_SECONDS ? "moving" : "stalled";
}
