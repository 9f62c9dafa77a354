import { closeSync, fstatSync, openSync } from "node:fs";

/**
 * At exit Node puts each terminal back in the modes that it found, which would undo a workload's stty, or those of a
 * pager that reads hitctl's output. koffi calls fsync on stdout and stderr, and can deadlock if that fails, as it does
 * on a closed descriptor. So /dev/null takes the place of terminals and files. Pipes stay, since Node has to give them
 * their blocking mode back.
 */
function releaseStreams(): void {
  for (const fd of [0, 1, 2]) {
    const stats = fstatSync(fd);
    if (stats.isFIFO() || stats.isSocket()) continue;
    closeSync(fd);
    // A new descriptor takes the lowest free number.
    openSync("/dev/null", "r+");
  }
}

/** Ends the process, by default with `process.exitCode`, and leaves the terminal's modes as they are now. */
export function exit(status = process.exitCode): never {
  // Listeners run in order, so those that still write to the terminal come first.
  process.once("exit", releaseStreams);
  process.exit(status);
}
