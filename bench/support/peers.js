import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { execute, root } from "./measure.js";

/** Each bpftrace as a command, by the name and version that it reports. */
export function bpftraces() {
  const commands = [["bpftrace"], [join(root, "test/guest/forky"), "bpftrace"]];
  const [debian12, forky] = commands.map((command) => ({
    name: `bpftrace ${/\d+\.\d+/.exec(execute([...command, "--version"]).stdout)}`,
    command,
  }));
  return { debian12, forky };
}

/** A started distinct-calls, which makes its calls once `go` is called. */
export function waitingCalls(program, count) {
  const child = spawn(program, [String(count)], { stdio: ["pipe", "ignore", "inherit"] });
  const ended = once(child, "exit");
  return {
    pid: String(child.pid),
    ended,
    go: () => new Promise((resolve) => child.stdin.end("\n", resolve)),
    stop: () => child.kill() && ended,
  };
}
