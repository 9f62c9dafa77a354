/** LTTng-UST 2.16: the cost of a hit beside lttng-tools' own maps, and what `run` adds to a program's start. */
import { join } from "node:path";
import { execute, root } from "./support/measure.js";

export default function measure(options) {
  // With a /run and a /dev/shm of its own, neither daemon meets any other program.
  const isolated = 'mount -t tmpfs none /run && mount -t tmpfs none /dev/shm && exec "$@"';
  const inForky = [join(root, "test/guest/forky"), "node", join(root, "bench/support/ust-in-forky.js")];
  const { stdout } = execute(["unshare", "--mount", "sh", "-c", isolated, "-", ...inForky, JSON.stringify(options)]);
  return JSON.parse(stdout);
}
