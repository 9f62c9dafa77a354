/** No wait is without a bound: for a holder that does not answer, for a lock, or for a client of serve. */
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { HOLDER_VERSION } from "../../src/objects/holder/protocol.ts";
import { Deadline } from "../../src/sys/waiting/deadline.ts";
import { samples, serve, statOf } from "../gates/support.js";
import { cliTest, jsonLines, kernelTest, nodePath, onDemand, Sandbox, sandbox, until } from "../support/index.js";
import { expectValid } from "../support/schemas.js";

/** Stops a process, and returns what continues it. */
async function stop(pid) {
  const resume = () => statOf(pid)[0] === "T" && process.kill(pid, "SIGCONT");
  onTestFinished(resume);
  process.kill(pid, "SIGSTOP");
  await until(() => statOf(pid)[0] === "T");
  return resume;
}

/** The kernel's own count, minor and major. */
const faultsOf = (pid) => Number(statOf(pid)[7]) + Number(statOf(pid)[9]);

/** A counter `b` on bpf that has counted 10, and `p` in the holder. Its `faults` are 10, and more if a page was being moved. */
async function twoCounters(box) {
  const target = await onDemand(box);
  const before = faultsOf(target.pid);
  await box.ok(["counter", "create", "b", ...target.rule]);
  await box.ok(["counter", "create", "p", "-e", "perf:page-faults", ...target.scope]);
  await target.order("calls", 10);
  await target.order("faults", 10);
  return { ...target, faults: faultsOf(target.pid) - before, holder: (await box.json(["holder", "status"])).pid };
}

const silent = (holder) => ({
  code: "HOLDER_FAILED",
  message: expect.stringContaining(`holder (pid ${holder}) is stopped`),
  hint: expect.stringContaining(`kill -CONT ${holder}`),
});

describe("a stopped holder", () => {
  kernelTest("fails each command that needs it, by name, and loses nothing", async (box) => {
    const { holder, scope, faults } = await twoCounters(box);
    await box.ok(["tprof", "start", ...scope]);
    const resume = await stop(holder);
    const commands = [
      ...["read", "aggregate", "clear", "disable", "destroy", "watch"].map((verb) => ["counter", verb, "p"]),
      ["counter", "attach", "p", "-e", "perf:cs", ...scope],
      ["counter", "create", "q", "-e", "perf:cs", ...scope],
      ["holder", "status"],
      ["holder", "stop"],
      ["tprof", "stat"],
      ["tprof", "stop"],
    ];
    const errors = await Promise.all(commands.map((args) => box.error(args)));
    expect(errors).toMatchObject(commands.map(() => ({ status: 1, ...silent(holder) })));
    resume();
    expect(await box.json(["counter", "aggregate", "p"])).toMatchObject({ total: faults, exact: true });
    expect((await box.json(["counter", "list"])).counters).toMatchObject([{}, { state: "enabled", rules: [{}] }]);
  });

  kernelTest("holds up no command on bpf, even while others wait for it", async (box) => {
    const { holder, rule } = await twoCounters(box);
    await stop(holder);
    // The lock is taken here, so a command that waited for the holder under it could not fail.
    const locker = box.spawn("flock", ["state/locks/state", "sh", "-c", "echo locked; read _"]);
    await once(locker.stdout, "data");
    expect(await box.error(["counter", "aggregate", "p"])).toMatchObject(silent(holder));
    locker.stdin.end();

    // As a command that was killed in the middle of a change in the holder leaves it.
    writeFileSync(box.path("state/changing/perf"), "");
    expect(await box.json(["counter", "aggregate", "b", "--reset"])).toMatchObject({ total: 10, exact: true });
    await box.ok(["notifier", "add", "n", ...rule]);
    await box.ok(["notifier", "watch", "n", "--drain"]);
    await box.ok(["counter", "destroy", "b"]);
  });

  kernelTest("hides no other object from list, export and apply", async (box) => {
    const { holder, pid } = await twoCounters(box);
    const apply = (name, probe) => {
      const file = { counters: { [name]: { rules: [{ probes: [probe], pid }] } } };
      writeFileSync(box.path(`${name}.json`), JSON.stringify(file));
      return ["apply", `${name}.json`];
    };
    await stop(holder);
    const [listed, exported, applied, refused] = await Promise.all([
      box.json(["counter", "list"]),
      box.json(["export"]),
      box.json(apply("b", "syscall:lseek")),
      box.error(apply("p", "page-faults")),
    ]);
    expect(listed.counters).toMatchObject([{ state: "enabled" }, { state: "unreachable" }]);
    expectValid("counter-list", listed);
    expect(exported.counters).toMatchObject([{ total: 10 }, { error: silent(holder) }]);
    expect([applied.changed, refused]).toMatchObject([false, silent(holder)]);
  });

  kernelTest("is down in serve's metrics until it runs again", async (box) => {
    const { holder } = await twoCounters(box);
    const { scrape } = await serve(box);
    const up = async () =>
      Object.entries(samples(await scrape())).flatMap(([name, value]) => (name.startsWith("hitctl_up") ? value : []));
    expect(await up()).toEqual([1, 1]);
    const resume = await stop(holder);
    expect(await up()).toEqual([1, 0]);
    resume();
    expect(await up()).toEqual([1, 1]);
  });

  cliTest("ends a watch, whose summary says that it is cut short", { unprivileged: true }, async (box) => {
    box.env.LTTNG_HOME = box.dir;
    const { scope } = await onDemand(box);
    await box.ok(["notifier", "add", "n", "-e", "ust:none:none", ...scope]);
    const holder = (await box.json(["holder", "status"])).pid;
    const watcher = box.start(["notifier", "watch", "n", "--format", "csv"]);
    await once(watcher.stdout, "data");
    const resume = await stop(holder);
    const { status, stderr } = await watcher.done;
    expect([status, stderr]).toEqual([1, expect.stringMatching(/\[cut_short\].*is stopped.*\[HOLDER_FAILED\]/s)]);
    resume();
    const { stdout } = await box.ok(["notifier", "watch", "n", "--drain", "--json"]);
    expect(jsonLines(stdout)).toMatchObject([{ type: "summary", exact: true }]);
  });

  kernelTest(
    "that gets an attach late leaves a caveat, and the rule is taken away",
    { programs: ["flock"] },
    async (box) => {
      const { holder, scope } = await twoCounters(box);
      // The command has had the holder's greeting by the time that it waits for the lock.
      const locker = box.spawn("flock", ["state/locks/state", "sh", "-c", "echo locked; read _"]);
      await once(locker.stdout, "data");
      const attach = box.start(["counter", "attach", "p", "-e", "perf:minor-faults", ...scope]);
      await until(
        () => readFileSync(`/proc/${attach.pid}/status`, "utf8").match(/^voluntary_ctxt_switches:\s*(\d+)/m)[1] > 30,
      );
      const resume = await stop(holder);
      locker.stdin.end();
      expect(await attach.done).toMatchObject({ status: 1, stderr: expect.stringContaining("is stopped") });
      resume();
      const caveats = [{ code: "interrupted" }];
      expect(await box.json(["counter", "aggregate", "p"])).toMatchObject({ exact: false, caveats });
      expect((await box.json(["counter", "show", "p"])).rules).toHaveLength(1);
    },
  );
});

describe.concurrent.each(["nothing", "its greeting alone"])("a holder that runs, but says %s", (says) => {
  test("is given up on by its process id, and soon by those that can do without it", async (context) => {
    const box = new Sandbox();
    context.onTestFinished(() => box.close());
    await box.ok(["counter", "create", "p", "--backend", "perf", "--size", "1"]);
    await box.ok(["holder", "stop"]);
    // A stand-in, in a process that sleeps.
    const greeting = says === "nothing" ? "" : JSON.stringify({ version: HOLDER_VERSION });
    const script = `const frame = Buffer.from("...." + process.argv[1]);
      frame.writeUInt32LE(frame.length - 4);
      net.createServer((socket) => socket.on("error", () => {}).write(frame.length > 4 ? frame : ""))
        .listen("state/holder/socket", () => console.log("listening"))`;
    const standIn = box.spawn(nodePath, ["-e", script, greeting]);
    await once(standIn.stdout, "data");
    const [exported, listed] = await Promise.all([box.json(["export"]), box.json(["counter", "list"])]);
    expect(exported.counters[0].error.message).toMatch(
      new RegExp(`^the holder \\(pid ${standIn.pid}\\) has not answered in [56] s`),
    );
    expect(listed.counters).toMatchObject([{ state: "unreachable" }]);
  });
});

test("a deadline passes for a process that sleeps, and later for one that works", async () => {
  const box = sandbox();
  const [sleeper, worker] = [box.spawn("sleep", [100]), box.spawn("sh", ["-c", "while :; do :; done"])];
  await until(() => statOf(sleeper.pid)[0] === "S" && statOf(worker.pid)[0] === "R");
  const secondsFor = ({ pid }) => {
    const deadline = new Deadline(pid, { stopped: 1000, asleep: 2000, total: 30_000 });
    for (let overdue; ; overdue = deadline.tick()) if (overdue) return overdue.seconds;
  };
  expect([sleeper, worker].map(secondsFor)).toEqual([2, 30]);
  await stop(worker.pid);
  expect(secondsFor(worker)).toBe(1);
});

cliTest("a lock that a stopped process has is given up on, by its process id", { programs: ["flock"] }, async (box) => {
  await box.ok(["counter", "create", "c", "--backend", "perf", "--size", "1"]);
  const { url } = await serve(box);
  const locker = box.spawn("flock", ["--no-fork", "state/locks/state", "sh", "-c", "echo locked; read _"]);
  await once(locker.stdout, "data");
  await stop(locker.pid);
  const [error, scrape] = await Promise.all([box.error(["counter", "read", "c"]), fetch(url)]);
  expect(error).toMatchObject({ code: "IN_USE", message: expect.stringContaining(`process ${locker.pid} is stopped`) });
  expect(scrape.status).toBe(500);
});

describe("serve", () => {
  async function client(url, request) {
    const socket = connect(new URL(url).port, "127.0.0.1").on("error", () => {});
    onTestFinished(() => socket.destroy());
    await once(socket, "connect");
    socket.write(request);
    return socket;
  }
  const GET = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
  const connectionsOf = (url) => {
    const port = Number(new URL(url).port).toString(16).toUpperCase().padStart(4, "0");
    return (
      readFileSync("/proc/net/tcp", "utf8").match(new RegExp(`: 0100007F:${port} \\w+:\\w+ 01 `, "g"))?.length ?? 0
    );
  };

  cliTest("drops a client that sends no request, or half of one, or does not read", async (box) => {
    await box.ok(["counter", "create", "c", "--backend", "perf", "--size", "300k"]);
    const child = box.start(["serve", "--zeros", "--listen", "127.0.0.1:0"]);
    const [url] = await until(() => /http:\S+(?=\n)/.exec(child.output.stderr));
    for (const request of ["", GET.slice(0, 20), GET]) await client(url, request);
    await until(() => connectionsOf(url) === 3);
    expect((await (await fetch(url, { headers: { connection: "close" } })).text()).length).toBeGreaterThan(2 ** 24);
    await until(() => connectionsOf(url) === 0, "the clients to be dropped");
  });

  cliTest("answers though idle clients have every connection", async (box) => {
    const { url, scrape } = await serve(box);
    for (let i = 0; i < 70; i++) await once(await client(url, GET), "data");
    expect(await scrape()).toContain("hitctl_build_info");
    expect(connectionsOf(url)).toBe(64);
  });

  cliTest("drops no client that waits for its answer", async (box) => {
    await box.ok(["counter", "create", "c", "--backend", "perf", "--size", "1"]);
    const { url } = await serve(box);
    await stop((await box.json(["holder", "status"])).pid);
    const answer = once(await client(url, GET), "data");
    // This is answered at once, and after the request above has been read.
    await fetch(new URL("/", url));
    for (let i = 0; i < 70; i++) await client(url, "");
    expect(String(await answer)).toMatch(/^HTTP\/1.1 200/);
  });
});
