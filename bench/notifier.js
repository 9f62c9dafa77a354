import { compile, execute, hitctl } from "./support/measure.js";
import { bpftraces, waitingCalls } from "./support/peers.js";

const BUFFER_BYTES = 4 << 20;
/** Prints the records, the losses, and the seconds from the first record to the end. */
const TALLY = `
  /"lost/ && !/summary/ { sub(/.*: ?/, ""); lost += $0; next }
  /"hit"|"printf"/ { if (!records++) { "date +%s.%N" | getline first } }
  END { "date +%s.%N " | getline last; printf "%.0f %.0f %f", records, lost, last - first }`;

/** Runs the command that `watcherOf` gives into a pipe, while a process floods it. */
async function underFlood(program, watcherOf) {
  const calls = waitingCalls(program, Number.MAX_SAFE_INTEGER);
  try {
    const watcher = watcherOf(calls.pid);
    await calls.go();
    const pipeline = ["sh", "-c", '/usr/bin/time -f "peak %M" "$@" | awk "$0"', TALLY, ...watcher];
    const { stdout, stderr } = execute(pipeline, {
      env: { ...process.env, BPFTRACE_PERF_RB_PAGES: BUFFER_BYTES / 4096 },
    });
    const [records, lost, seconds] = stdout.split(" ").map(Number);
    if (records === 0) throw new Error(`${watcher.join(" ")} delivered nothing: ${stderr}`);
    return {
      rate: records / seconds,
      lostRate: lost / seconds,
      megabytes: Number(/peak (\d+)/.exec(stderr)[1]) / 1024,
    };
  } finally {
    await calls.stop();
  }
}

export default async function notifier({ quick, scratch }) {
  const program = compile("bench/support/distinct-calls.c", scratch);
  const seconds = quick ? 1 : 10;

  async function watch(duration) {
    const result = await underFlood(program, (pid) => {
      const captures = ["--capture", "pid,comm,fd", "--buffer-size", `${BUFFER_BYTES}`];
      execute([hitctl, "notifier", "add", "flood", "-e", "syscall:write", ...captures, "--pid", pid]);
      return [hitctl, "notifier", "watch", "flood", "--json", "--duration", `${duration}s`];
    });
    execute([hitctl, "notifier", "remove", "flood"]);
    return result;
  }

  const [own, brief] = [await watch(seconds), await watch(seconds / 4)];
  const figures = [];
  for (const { name: peer, command } of Object.values(bpftraces())) {
    const theirs = await underFlood(program, (pid) => [
      ...command,
      ...["-f", "json", "-e"],
      `tracepoint:syscalls:sys_enter_write /pid == ${pid}/ { printf("%d %s %d\\n", pid, comm, args->fd); }
       interval:s:${seconds} { exit(); }`,
    ]);
    figures.push(
      {
        name: "`notifier watch --json`: delivered",
        unit: "records/s",
        value: own.rate,
        peer,
        peerValue: theirs.rate,
        atLeast: 3,
      },
      {
        name: "`notifier watch --json`: reported lost",
        unit: "records/s",
        value: own.lostRate,
        peer,
        peerValue: theirs.lostRate,
      },
    );
  }
  const memory = {
    unit: "MB",
    value: own.megabytes,
    peer: "a quarter of the time",
    peerValue: brief.megabytes,
    atMost: 1.2,
  };
  return [...figures, { name: "`notifier watch --json`: peak memory", ...memory }];
}
