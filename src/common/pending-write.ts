/** Tells a reader that has stalled from a report that is only long, for whoever holds back a signal meanwhile. */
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
