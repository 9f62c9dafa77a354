/** Resolves at SIGINT or SIGTERM, which for a command that runs until told to stop is no failure. */
export const untilStopped = (): Promise<void> =>
  new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => resolve());
  });
