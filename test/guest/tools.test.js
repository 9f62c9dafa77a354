/** Each line of the bcc table in docs/guides/coming-from.md, on a known workload and beside the tool itself. */
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { valuesOf } from "../kernel/puppet.js";
import { checkout, kernelTest, until, workload } from "../support/index.js";
import { look } from "../targets/support.js";

const page = readFileSync(join(checkout, "docs/guides/coming-from.md"), "utf8");
const section = page.split(/^## /m).find((text) => text.startsWith("bcc"));
const lines = new Map([...section.matchAll(/^\| `(\w+).*?` \| `hitctl (.*)` \|$/gm)].map(([, ...row]) => row));
const wordsOf = (line, pid) =>
  [...line.matchAll(/'(.*?)'|\S+/g)].map(([word, quoted = word]) => (quoted === "4242" ? pid : quoted));

const MS = 1e6;
const waitingCalls = { 0: "read", 230: "clock_nanosleep", 232: "epoll_wait" };
const waitsIn = ({ pid }) => waitingCalls[readFileSync(`/proc/${pid}/syscall`, "utf8").split(" ")[0]];

/** Starts one of libbpf-tools, with a tracefs of its own. Resolves with a way to end it, which gives its output. */
async function startTool(box, words, { prints }) {
  const script = 'mount -t tracefs tracefs /sys/kernel/tracing && exec stdbuf -oL "$@"';
  const child = box.spawn("unshare", ["--mount", "sh", "-c", script, "sh", ...words]);
  // Not every tool says when it has attached, but then each waits for events or for time to pass.
  await until(() => child.exitCode !== null || /sleep|wait/.test(waitsIn(child)), `${words[0]} to attach`);
  expect(child.exitCode, child.output.stderr).toBe(null);
  return async () => {
    if (prints) await until(() => prints.test(child.output.stdout), `${words[0]} to print ${prints}`);
    child.kill("SIGINT");
    return (await child.done).stdout;
  };
}

/** How often a process has left its CPU: to sleep, and because it was preempted. */
const switchesOf = ({ pid }) =>
  [...readFileSync(`/proc/${pid}/status`, "utf8").matchAll(/ctxt_switches:\s+(\d+)/g)].map(([, n]) => Number(n));

/**
 * Plays a scene of test/workloads/scenes.c under a line and, with `flags`, under its tool. A tool that streams is ended
 * once it `prints` that. `known` is what the scene saw, and `hits` are the traced hits of `comm`.
 */
async function play(box, name, scene, { flags, comm = "scenes", ...ending } = {}) {
  const player = box.spawn(workload("scenes"), [scene].flat());
  const { pid } = player;
  const rests = (count) => until(() => player.output.stdout.split("\n").length > count && waitsIn(player) === "read");
  await rests(1);
  const [ours, endTool] = await Promise.all([
    look(box, wordsOf(lines.get(name), pid)),
    flags !== undefined && startTool(box, wordsOf(`${name} ${flags}`, pid), ending),
  ]);
  const before = switchesOf(player);
  player.stdin.write("\n");
  await rests(2);
  const [sleeps, preemptions] = switchesOf(player).map((count, i) => count - before[i]);
  const known = { pid, sleeps, preemptions, ...JSON.parse(player.output.stdout.split("\n")[1]) };
  const [documents, theirs] = await Promise.all([ours.end(), endTool && endTool()]);
  const hits = documents.map(({ captures }) => captures).filter((captures) => captures?.comm === comm);
  return { known, hits, result: documents.at(-1), theirs };
}

/** The words of each line of a tool's output that matches. */
const rowsOf = (output, pattern) =>
  output.split("\n").flatMap((line) => (pattern.test(line) ? [line.trim().split(/\s+/)] : []));

/** A tool's histogram, as `[low, high, count]` for each bucket that holds anything. */
const bucketsOf = (output) =>
  [...output.matchAll(/(\d+) -> (\d+) +: ([1-9]\d*)/g)].map(([, ...numbers]) => numbers.map(Number));
const countOf = (buckets) => buckets.reduce((sum, [, , count]) => sum + count, 0);

function expectBetween(value, low, high) {
  expect(value).toBeGreaterThanOrEqual(low);
  expect(value).toBeLessThanOrEqual(high);
}

const tested = [];
function toolTest(name, body) {
  tested.push(name);
  kernelTest(name, { guest: true, programs: ["execsnoop"] }, (box) => body((...rest) => play(box, name, ...rest), box));
}

toolTest("execsnoop", async (play) => {
  const { known, hits, theirs } = await play("execs", { comm: "true", flags: "", prints: /^true.*\n/m });
  expect(hits).toEqual([{ "$ctx.pid": known.child, ppid: known.pid, comm: "true", cmdline: "/bin/true one two" }]);
  expect(rowsOf(theirs, /^true/).map((row) => row.slice(1, 3).map(Number))).toEqual([[known.child, known.pid]]);
});

toolTest("opensnoop", async (play) => {
  const { known, hits, theirs } = await play("opens", { flags: "-p 4242", prints: /absent\n/ });
  expect(hits).toMatchObject([
    { pid: known.pid, ret: known.fd, errno: 0, filename: "present" },
    { pid: known.pid, ret: -2, errno: "ENOENT", filename: "absent" },
  ]);
  expect(rowsOf(theirs, /scenes/).map(([, , fd, errno, path]) => [Number(errno) ? -errno : Number(fd), path])).toEqual(
    hits.map(({ ret, filename }) => [ret, filename]),
  );
});

// Debian 12's statsnoop looks for its tracepoints under wrong names, and so traces nothing.
toolTest("statsnoop", async (play) => {
  const { known, hits } = await play("stats");
  expect(hits).toMatchObject([
    { pid: known.pid, errno: 0, filename: "/dev/null" },
    { pid: known.pid, errno: "ENOENT", filename: "absent" },
  ]);
});

toolTest("killsnoop", async (play) => {
  const { known, hits, theirs } = await play("kills", { flags: "-n -p 4242", prints: /SIGHUP.*\n/ });
  const sent = [
    [known.pid, "scenes", "SIGTERM", known.child],
    [known.pid, "scenes", "SIGHUP", known.child],
  ];
  expect(hits.map(Object.values)).toEqual([sent[0].concat(0), sent[1].concat("ESRCH")]);
  expect(rowsOf(theirs, /scenes/).map((row) => row.slice(1, 5))).toEqual(sent.map((row) => row.map(String)));
});

toolTest("syscount", async (play) => {
  const { known, result, theirs } = await play("naps", { flags: "-L -p 4242" });
  const calls = { nanosleep: 10, getppid: 30, getpid: 7, write: 1 };
  const named = (entries) =>
    Object.fromEntries(entries.map(([call, count]) => [`syscall-exit:${call}`, Number(count)]));
  expect(valuesOf(result)).toEqual(named(Object.entries(calls)));
  expect(named(rowsOf(theirs, /^\w+ +\d+ +[\d.]+$/))).toEqual(valuesOf(result));
  // The read that starts the scene began before the probes did.
  expect(result.unpaired).toBe(1);
  const { stats } = result.rows.find(({ key }) => key.event.endsWith("nanosleep"));
  expect(stats.min).toBeGreaterThanOrEqual(5 * MS);
  for (const sum of [stats.sum, 1000 * rowsOf(theirs, /^nanosleep/)[0][2]]) expectBetween(sum, 50 * MS, known.elapsed);
});

toolTest("funccount", async (play) => {
  const { result } = await play("naps");
  expect([valuesOf(result), result.exact]).toEqual([{ "uprobe:libc:getppid": 30, "uprobe:libc:getpid": 7 }, true]);
});

toolTest("funclatency", async (play) => {
  const { known, result, theirs } = await play("naps", { flags: "-p 4242 do_nanosleep" });
  const ours = Object.entries(valuesOf(result)).map(([power, count]) => [2 ** power, 2 * 2 ** power - 1, count]);
  for (const buckets of [ours, bucketsOf(theirs)]) {
    expect(countOf(buckets)).toBe(10);
    expect(buckets[0][1]).toBeGreaterThan(5 * MS);
    expect(buckets.reduce((sum, [low, , count]) => sum + low * count, 0)).toBeLessThan(known.elapsed);
  }
});

toolTest("argdist", async (play) => {
  const { known, result } = await play("writes");
  const report = `1,${JSON.stringify({ fd: known.fd }).length + 1}`;
  expect(valuesOf(result)).toEqual({ [`${known.fd},100`]: 5, [`${known.fd},4096`]: 3, [report]: 1 });
});

toolTest("biolatency", async (play, box) => {
  writeFileSync(box.path("disk"), Buffer.alloc(1 << 20));
  execFileSync("modprobe", ["loop"]);
  const device = execFileSync("losetup", ["--find", "--show", box.path("disk")], { encoding: "utf8" }).trim();
  onTestFinished(() => execFileSync("losetup", ["--detach", device]));
  const { known, result, theirs } = await play(["disk", device], { flags: "-D" });
  expect([valuesOf(result), result.exact]).toEqual([{ [basename(device)]: 25 }, true]);
  expectBetween(result.rows[0].stats.sum, 1, known.elapsed);
  expect([/disk = (\w+)/.exec(theirs)[1], countOf(bucketsOf(theirs))]).toEqual([basename(device), 25]);
});

toolTest("runqlat", async (play) => {
  const { known, result, theirs } = await play("naps", { flags: "-p 4242" });
  const { value, stats } = result.rows.find(({ key }) => key.next_pid === known.pid);
  for (const waits of [value, countOf(bucketsOf(theirs))])
    expectBetween(waits, known.sleeps, known.sleeps + known.preemptions);
  expectBetween(stats.min, 1, known.elapsed / 10);
});

toolTest("tcpconnect", async (play) => {
  const { known, hits, theirs } = await play("connects", { flags: "", prints: /scenes.*\n/ });
  expect(hits.map(Object.values)).toEqual([[known.pid, "scenes", `127.0.0.1:${known.server}`]]);
  expect(rowsOf(theirs, /scenes/).map(([pid, comm, , , host, port]) => [Number(pid), comm, `${host}:${port}`])).toEqual(
    hits.map(Object.values),
  );
});

toolTest("tcpaccept", async (play) => {
  const { known, hits } = await play("connects");
  expect(hits.map(Object.values)).toEqual([[known.pid, "scenes", `127.0.0.1:${known.client}`]]);
});

toolTest("filetop", async (play, box) => {
  const { result, theirs } = await play("files", { flags: "-C -p 4242 1000" });
  const ours = ["read", "write"].map((call) => valuesOf(result)[`scenes,syscall-exit:${call},${box.path("data")}`]);
  expect(ours).toEqual([4 * 4096, 6 * 4096]);
  expect(rowsOf(theirs, /data$/).map((row) => [1024 * row[4], 1024 * row[5]])).toEqual([ours]);
});

toolTest("fileslower", async (play, box) => {
  const { known, hits } = await play("slow");
  const [slow, ...others] = hits.filter(({ pid }) => pid === known.pid);
  expect(slow).toMatchObject({ event: "syscall-exit:read", ret: 3, "path(fd)": box.path("fifo") });
  expectBetween(slow.duration, 50 * MS, known.slow);
  // A busy machine can make the second read slow too.
  for (const { duration } of others) expectBetween(duration, 10 * MS, known.fast);
});

toolTest("gethostlatency", async (play) => {
  const { known, hits, theirs } = await play("resolves", { flags: "-p 4242", prints: /localhost\n/ });
  expect(hits).toMatchObject([{ pid: known.pid, "str(arg0)": "localhost" }]);
  const [[, , , milliseconds], ...more] = rowsOf(theirs, /scenes/);
  for (const duration of [hits[0].duration, milliseconds * MS]) expectBetween(duration, 1, known.elapsed);
  expect(more).toEqual([]);
});

toolTest("vfscount", async (play) => {
  // On an overlay, each call would go through the VFS twice.
  const { result } = await play(["links", "/dev/shm/vfscount"]);
  expect(valuesOf(result)).toMatchObject({ "kprobe:vfs_symlink": 9, "kprobe:vfs_unlink": 9 });
});

test("every line of the table has a test", () => expect([...lines.keys()]).toEqual(tested));
