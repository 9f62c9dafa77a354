/** For commands that read the state again and again: `counter watch`, `top` and `serve`. */
let readings = 0;
const postponed: (() => void)[] = [];

/** Marks `read` as work that may hold the state lock. */
export async function asReading<T>(read: () => Promise<T>): Promise<T> {
  readings++;
  try {
    return await read();
  } finally {
    if (--readings === 0) for (const action of postponed.splice(0)) action();
  }
}

/** A process that is suspended in a reading keeps the state lock, and every other command waits for it. */
export function betweenReadings(action: () => void): void {
  if (readings === 0) action();
  else if (!postponed.includes(action)) postponed.push(action);
}

/** From now on Ctrl-Z takes effect between readings. */
export function guardSuspension(): void {
  const postpone = (): void => betweenReadings(suspend);
  function suspend(): void {
    process.off("SIGTSTP", postpone);
    process.kill(process.pid, "SIGTSTP");
    process.on("SIGTSTP", postpone);
  }
  process.on("SIGTSTP", postpone);
}
