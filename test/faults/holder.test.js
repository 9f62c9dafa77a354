import { execFileSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { unlessErrno } from "../../src/common/errors.ts";
import { cliTest, hitctlPath, kernelTest, NOBODY, nodePath, until } from "../support/index.js";
import { perf, totalOf } from "./subjects.js";

const statusOf = (box) => box.json(["holder", "status"]);

/** An orphan may stay a zombie, where nothing reaps. */
function isAlive(pid) {
  try {
    return !/^State:\tZ/m.test(fs.readFileSync(`/proc/${pid}/status`, "utf8"));
  } catch {
    return false;
  }
}

async function holding(box) {
  const target = await perf.target(box);
  await box.ok(["counter", "create", "c", ...target.rule]);
  return { ...target, pid: (await statusOf(box)).pid };
}

kernelTest("the holder is announced, inherits nothing, rests, and ends with its last object", async (box) => {
  const target = await perf.target(box);
  fs.writeFileSync(box.path("kept"), "");
  const stdio = Object.assign(Array(201).fill("ignore"), { 1: "pipe", 2: "pipe" });
  stdio[3] = stdio[17] = stdio[200] = fs.openSync(box.path("kept"), "r");
  const { stderr } = await box.ok(["counter", "create", "c", ...target.rule], { stdio });
  fs.closeSync(stdio[3]);
  const { pid, holding } = await statusOf(box);
  expect(stderr).toContain(`started the holder (pid ${pid})`);
  expect(holding).toEqual([{ backend: "perf", object: "counter c" }]);
  const links = ["cwd", ...fs.readdirSync(`/proc/${pid}/fd`).map((fd) => `fd/${fd}`)];
  // The holder may still be closing the last command's connection.
  const targets = links.map((link) => unlessErrno(["ENOENT"], () => fs.readlinkSync(`/proc/${pid}/${link}`)));
  expect(targets.filter((path) => path === box.dir || path === box.path("kept"))).toEqual([]);
  expect(fs.statSync(box.path("state/holder/socket")).mode & 0o777).toBe(0o700);

  const field = (name) =>
    Number(new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))[1]);
  await until(async () => {
    const wakings = field("voluntary_ctxt_switches");
    await sleep(500);
    return field("voluntary_ctxt_switches") === wakings;
  }, "the holder to rest");
  await box.ok(["counter", "destroy", "c"]);
  await until(() => !isAlive(pid), "the holder to end");
  expect(await statusOf(box)).toMatchObject({ running: false, pid: null });
});

kernelTest("the objects of a killed holder are lost, never 0, and the next create works", async (box) => {
  const { pid, rule, hit } = await holding(box);
  process.kill(pid, "SIGKILL");
  await until(() => !isAlive(pid));
  const isLost = { status: 1, code: "OBJECT_LOST" };
  expect(await box.error(["counter", "aggregate", "c"])).toMatchObject(isLost);
  await box.ok(["counter", "create", "d", ...rule]);
  expect(await box.error(["counter", "aggregate", "c"])).toMatchObject(isLost);
  expect((await box.json(["counter", "list"])).counters).toMatchObject([{ state: "lost" }, { state: "enabled" }]);
  await box.ok(["counter", "create", "c", ...rule]);
  await hit(10);
  expect(await totalOf(box, "c")).toBe(10);

  expect(await box.json(["holder", "stop"])).toMatchObject({ running: false, holding: [{}, {}] });
  expect(await box.error(["holder", "stop"])).toMatchObject({ status: 1, code: "NOT_RUNNING" });
  expect(await box.json(["counter", "destroy", "--all"])).toMatchObject({ destroyed: ["c", "d"] });
});

kernelTest("a holder that is out of descriptors is waited for, and its objects are not taken for lost", async (box) => {
  const { pid, hit } = await holding(box);
  await hit(10);
  const limit = (files) => execFileSync("prlimit", ["--pid", `${pid}`, `--nofile=${files}:`]);
  const descriptors = () => fs.readdirSync(`/proc/${pid}/fd`).map(Number);
  // Below the limit stays the spare descriptor by which Node hangs up on those that it cannot serve.
  limit(Math.max(...descriptors()) + 1);
  const address = box.path("state/holder/socket");
  const visitors = [];
  for (let isServed = true; isServed;) {
    const visitor = connect(address).on("error", () => {});
    visitors.push(visitor);
    isServed = await new Promise((resolve) => visitor.once("data", resolve).once("close", () => resolve(false)));
  }
  const total = totalOf(box, "c");
  await Promise.race([total, sleep(400)]);
  limit(1024);
  expect(await total).toBe(10);
  for (const visitor of visitors) visitor.destroy();
});

kernelTest("a command in another PID namespace can read, but its process ids are refused", async (box) => {
  await holding(box);
  const inside = (...args) => box.spawn("unshare", ["-pf", "--mount-proc", hitctlPath, "counter", ...args]).done;
  // There it is process 1 itself. To the holder it would be one that the test did not start, so no event matches.
  const { status, stderr } = await inside("attach", "c", "-e", "perf:nothing", "--pid", "1");
  expect([status, stderr]).toEqual([1, expect.stringContaining("another PID namespace")]);
  expect(await inside("aggregate", "c")).toMatchObject({ status: 0 });
});

kernelTest("a holder serves a long path, and ends when its state directory is removed", async (box) => {
  box.stateDir = box.env.HITCTL_STATE_DIR = box.path("d".repeat(200));
  const { pid, hit } = await holding(box);
  await hit(10);
  expect(await totalOf(box, "c")).toBe(10);
  fs.rmSync(box.stateDir, { recursive: true });
  await until(() => !isAlive(pid), "the holder to end");
});

cliTest("a holder of another protocol is refused, but can be shown and stopped", async (box) => {
  fs.mkdirSync(box.path("state/holder"), { recursive: true, mode: 0o700 });
  // A stand-in, which speaks just the part of the protocol that never changes.
  const greeting = Buffer.from(`....${JSON.stringify({ version: "99.0.0/7", pid: 4242 })}`);
  greeting.writeUInt32LE(greeting.length - 4);
  const received = [];
  const server = createServer((socket) => {
    socket.on("error", () => {}).write(greeting);
    socket.on("data", (bytes) => (received.push(bytes), server.close(), socket.end()));
  });
  await once(server.listen(box.path("state/holder/socket")), "listening");
  const refusal = await box.error(["counter", "create", "c", "-e", "perf:page-faults", "--pid", process.pid]);
  expect(refusal).toMatchObject({ code: "HOLDER_FAILED", message: expect.stringContaining("99.0.0") });
  expect(await statusOf(box)).toMatchObject({ running: true, version: "99.0.0/7", holding: null });
  await box.ok(["holder", "stop"]);
  expect(received).toEqual([Buffer.alloc(4)]);
});

kernelTest("each end of the socket refuses another user, even when the permissions do not", async (box) => {
  const { pid } = await holding(box);
  const open = (mode) => ["state", "state/holder"].forEach((name) => fs.chmodSync(box.path(name), mode));
  const asNobody = (script) => box.spawn(nodePath, ["-e", script, "state/holder/socket"], { uid: NOBODY });
  open(0o777);
  fs.chmodSync(box.path("state/holder/socket"), 0o777);
  const visitor = asNobody('net.connect(process.argv[1], () => console.log("connected")).pipe(process.stdout)');
  expect(await visitor.done).toMatchObject({ status: 0, stdout: "connected\n" });

  process.kill(pid);
  await until(() => !isAlive(pid));
  const squatter = asNobody('net.createServer().listen(process.argv[1], () => console.log("listening"))');
  await until(() => squatter.output.stdout);
  open(0o700);
  expect(await box.error(["counter", "aggregate", "c"])).toMatchObject({ code: "STATE_UNSAFE" });
});
