/** Two threads, each with a map of its own, mark every given process in step. Each prints how many it has marked. */
import { writeSync } from "node:fs";
import { isMainThread, Worker, workerData } from "node:worker_threads";
import { createMarks, isMarked, setMark, withPidfd } from "../../src/backends/bpf/attach/marks.ts";

const arrivals = workerData ?? new Int32Array(new SharedArrayBuffer(4));
const pids = process.argv.slice(2).map(Number);
if (isMainThread) new Worker(process.argv[1], { workerData: arrivals, argv: pids, trackUnmanagedFds: false });

const marks = createMarks("test");
try {
  pids.forEach((pid, round) =>
    withPidfd(pid, (pidfd) => {
      Atomics.add(arrivals, 0, 1);
      while (Atomics.load(arrivals, 0) < 2 * (round + 1));
      setMark(marks, pidfd, 1);
    }),
  );
} finally {
  // A thread that fails must not leave the other waiting.
  Atomics.add(arrivals, 0, 2 * pids.length);
}
writeSync(1, `${pids.filter((pid) => isMarked(marks, pid)).length}\n`);
