import { chmodSync, existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { checkout, nodePath } from "../support/index.js";
import { caveatCodes, counts, fired, NOBODY, plugin, program, until, ustTest } from "./support.js";

const impostor = join(checkout, "test/ust/impostor.js");
const everything = ["-e", "ust:myapp:*"];
const create = (box, name, ...flags) => box.ok(["counter", "create", name, ...flags]);
const userSocket = (box) => box.path(".lttng/lttng-ust-sock-8");

// These two wait out timeouts, so they come first and the others run meanwhile.
ustTest("a program that is stopped delays a change by a bounded time, and gets it later", async (box) => {
  await create(box, "first", ...everything);
  const app = await box.app("2.13");
  process.kill(app.pid, "SIGSTOP");
  const { stderr } = await create(box, "second", ...everything).finally(() => process.kill(app.pid, "SIGCONT"));
  expect(stderr).toContain(`myapp (pid ${app.pid}) did not answer in time`);
  expect(caveatCodes(await box.aggregate("second"))).toEqual(["not_followed"]);
  await until(async () => (await box.aggregate("second", "--reset")).exact);
  await app.ask("fire 2");
  expect(counts(await box.aggregate("second"))).toEqual(fired(2));
});

ustTest("the wait file is left as it was found, and the sockets go with the last object", async (box) => {
  const app = await box.app("2.13");
  await create(box, "all", ...everything);
  await app.ask("fire 1");
  await until(() => readFileSync(box.inside("/dev/shm/lttng-ust-wait-8-0")).readInt32LE(0) === 0);
  await box.ok(["counter", "destroy", "all"]);
  expect(existsSync(userSocket(box))).toBe(false);

  // Having lost one daemon, the tracer sleeps before it looks for the next.
  await create(box, "again", ...everything);
  await app.ask("fire 2");
  const result = await box.aggregate("again");
  expect([result.exact, counts(result)]).toEqual([true, fired(2)]);
});

describe.concurrent.each(["2.13", "2.16"])("a program on %s", (build) => {
  ustTest("and its forked child outlive a holder that is killed while they fire", async (box) => {
    await create(box, "all", ...everything);
    await box.ok(["notifier", "add", "each", ...everything]);
    const [app, child] = [await box.app(build), await box.app(build, { args: ["daemon"] })];
    for (const one of [app, child]) await one.ask("flood");
    process.kill(await box.holderPid(), "SIGKILL");
    expect((await box.error(["counter", "aggregate", "all"])).code).toBe("OBJECT_LOST");
    for (const one of [app, child]) {
      await one.ask("fire 5000", "calm");
      expect((await one.end()).status).toBe(0);
    }

    await create(box, "again", ...everything);
    await box.fire(build, ["fire 3"]);
    expect(counts(await box.aggregate("again"))).toEqual(fired(3));
  });

  ustTest("outlives a run that is killed", async (box) => {
    const args = ["run", ...everything, "--", "sh", "-c", '"$0" daemon - <&3; echo $?', program("myapp", build)];
    const hitctl = box.start(args, { env: { TMPDIR: box.dir }, stdio: ["pipe", "pipe", "pipe", "pipe"] });
    // Node closes a child's stdin when it ends, so the program is fed on another descriptor.
    const app = await box.converse(hitctl, hitctl.stdio[3]);
    await app.ask("flood");
    hitctl.kill("SIGKILL");
    await until(() => hitctl.signalCode);
    await app.ask("fire 5000", "calm");
    expect((await app.end()).stdout).toMatch(/\n0\n$/);
  });

  ustTest("starts without a holder that is stopped, which then says that it missed hits", async (box) => {
    await create(box, "all", ...everything);
    const holder = await box.holderPid();
    const env = { LTTNG_UST_REGISTER_TIMEOUT: "200" };
    process.kill(holder, "SIGSTOP");
    const [app] = await Promise.all([
      box.app(build, { args: ["fire 1"], env }),
      box.fire(build, ["fire 1"], { env }),
    ]).finally(() => process.kill(holder, "SIGCONT"));
    const messages = async () => (await box.aggregate("all")).caveats.map(({ message }) => message);
    await until(async () => (await messages()).length === 2);
    expect((await messages()).map((message) => message.replace(/.*counted: /, "")).sort()).toEqual([
      "it hung up before it had registered",
      "it was running before it had registered",
    ]);
    await app.ask("fire 5");
    const result = await box.aggregate("all");
    expect([result.exact, counts(result)]).toEqual([false, fired(5)]);
  });
});

ustTest("a library loads without a holder that is stopped, which then says that it missed hits", async (box) => {
  await create(box, "late", "-e", "ust:plugin:*");
  const app = await box.app("2.16", { env: { LTTNG_UST_REGISTER_TIMEOUT: "1500" } });
  const [holder, library] = [await box.holderPid(), plugin("2.16")];
  process.kill(holder, "SIGSTOP");
  await app.ask(`load ${library} 1`).finally(() => process.kill(holder, "SIGCONT"));
  const { exact, caveats } = await box.aggregate("late");
  expect(exact).toBe(false);
  expect(caveats).toContainEqual({ code: "not_followed", message: expect.stringContaining("stopped waiting") });
});

ustTest(
  "a program that closes the tracer's descriptors is reported, unless LTTng's guard is preloaded",
  async (box) => {
    await create(box, "all", ...everything);
    const guarded = await box.app("2.13", { preload: "liblttng-ust-fd.so.1" });
    await guarded.ask("close", "fire 2");
    expect(await box.aggregate("all")).toMatchObject({ exact: true, total: 8 });
    const careless = await box.app("2.13");
    // A tracer's thread that has not yet gone back to waiting finds its socket closed, and registers afresh.
    const threads = `/proc/${careless.pid}/task`;
    await until(() =>
      readdirSync(threads).every((tid) => /\) S /.test(readFileSync(`${threads}/${tid}/stat`, "utf8"))),
    );
    await careless.ask("close");
    const { caveats } = await box.aggregate("all");
    expect(caveats).toEqual([
      { code: "not_followed", message: expect.stringContaining("closed the tracer's descriptors") },
    ]);
  },
);

ustTest("programs that misbehave are dropped with a message, and the others go on", async (box) => {
  const reasons = {
    rubbish: "it does not speak the LTTng-UST protocol",
    future: "it speaks protocol 12.0",
    narrow: "it is a 32-bit program",
    dying: "it hung up before it had registered",
    babbling: "it answered a command that was not given",
    inquisitive: "it sent a message of unknown type",
  };
  const script = `"$0" "fire 1"; for manner in ${Object.keys(reasons).join(" ")}; do
    "$1" "$2" "$LTTNG_HOME/.lttng/lttng-ust-sock-8" $manner & done; wait; "$0" "fire 10"`;
  const command = ["sh", "-c", script, program("myapp", "2.13"), process.execPath, impostor];
  const { stdout, stderr } = await box.ok(["run", ...everything, "--json", "--", ...command]);
  for (const reason of Object.values(reasons))
    expect(stderr).toMatch(new RegExp(`dropped \\w+ \\(pid \\d{2,}\\): ${reason}`));
  const result = JSON.parse(stdout);
  expect([result.exact, counts(result)]).toEqual([false, fired(11)]);
});

ustTest("another user is refused on a user's socket, whoever it claims to be", async (box) => {
  await create(box, "all", ...everything);
  expect([box.path(".lttng"), userSocket(box)].map((path) => statSync(path).mode & 0o777)).toEqual([0o700, 0o600]);
  chmodSync(box.path(".lttng"), 0o755);
  chmodSync(userSocket(box), 0o666);
  await box.exec(nodePath, [impostor, userSocket(box), "polite"], { uid: NOBODY });
  expect((await box.json(["holder", "status"])).log.join()).toContain(`it runs as user ${NOBODY}`);
});

ustTest("a home that is too long for a socket is refused", async (box) => {
  const env = { LTTNG_HOME: box.path("x".repeat(100)) };
  expect(await box.error(["counter", "create", "all", ...everything], { env })).toMatchObject({
    code: "LIMIT_EXCEEDED",
  });
  expect((await box.json(["counter", "list"])).counters).toEqual([]);
});
