import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { basename, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { jsonLines, skipBecause, until, workload } from "../support/index.js";

export { caveatsOf, valuesOf } from "../kernel/puppet.js";

export const getpgid = ["-e", "syscall:getpgid"];
export const byArgument = ["-e", "syscall:getppid", "--by", "arg0"];
export const aggregate = (box, name) => box.json(["counter", "aggregate", name]);
export const accepted = ["-e", "syscall-exit:accept4", "--filter", "ret >= 0"];

/** What no other test's process, unit or cgroup is called. */
export const uniqueName = (box) => basename(box.dir).replace("hitctl-", "t");

/** Starts stat, trace, top or tprof monitor, and waits until it says that it has begun. `end` gives its JSON lines. */
export async function look(box, args, options) {
  const child = box.start([...args, "--json"], options);
  const hasBegun = () => /^hitctl: (counting|tracing|sampling) /m.test(child.output.stderr);
  await until(() => hasBegun() || child.exitCode !== null, `${args[0]} to begin`);
  expect(hasBegun(), child.output.stderr).toBe(true);
  async function ended() {
    const { status, stdout, stderr } = await child.done;
    expect(status, stderr).toBe(0);
    return jsonLines(stdout);
  }
  return { child, ended, end: (signal = "SIGINT") => (child.kill(signal), ended()) };
}

/** A running test/workloads/family.c. `go` resolves with the calls that its descendants then make. */
export async function startFamily(box, ...args) {
  const child = box.spawn(workload("family"), args, { stdio: ["pipe", "pipe", "pipe", "pipe"] });
  await until(() => child.output.stdout, "the family to start");
  const go = async () => (child.stdin.end("\n"), Number((await child.done).stdout));
  return { pid: child.pid, child, go };
}

function removeCgroups(directory) {
  for (const entry of readdirSync(directory, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroups(join(directory, entry.name));
  }
  rmdirSync(directory);
}

/** A slice of the test's own. Whatever runs in it is ended with the test. */
export function ownSlice(box, context) {
  const root = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/self/mounts", "utf8"))?.[1];
  if (!root) skipBecause(context, "needs a cgroup2 mount");
  const top = join(root, `${uniqueName(box)}.slice`);
  async function remove(path = "") {
    const directory = join(top, path);
    writeFileSync(join(directory, "cgroup.kill"), "1");
    await until(
      () => readFileSync(join(directory, "cgroup.events"), "utf8").includes("populated 0"),
      "an empty cgroup",
    );
    removeCgroups(directory);
  }
  mkdirSync(top);
  onTestFinished(() => remove());
  return {
    top,
    remove,
    /** Makes the cgroup, and gives the words that run a command in it. */
    enter(path) {
      mkdirSync(join(top, path), { recursive: true });
      return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', join(top, path)];
    },
  };
}

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export const childrenOf = (pid) => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [];

export async function sendRequests(box, port, count) {
  expect((await box.spawn(workload("requests"), [port, count]).done).status).toBe(0);
}

/** Waits until `reload` has given the master only new workers. */
export async function renewWorkers(master, reload) {
  const old = childrenOf(master);
  await reload();
  const areNew = (workers) => workers.length === old.length && !workers.some((pid) => old.includes(pid));
  await until(() => areNew(childrenOf(master)), "new workers");
}
