import { execFileSync } from "node:child_process";
import { closeSync, constants, openSync, readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { killedAt } from "../faults/killed-at.js";
import { jsonLines, kernelTest, mountsUnder, onDemand, until } from "../support/index.js";

const statusOf = async (box, name = "n") => (await box.json(["notifier", "list", name])).notifiers[0];
const watch = async (box, ...flags) => jsonLines((await box.ok(["notifier", "watch", "--json", ...flags])).stdout);
const serials = (lines) => lines.filter(({ type }) => type === "hit").map(({ captures }) => captures.offset);
const upTo = (count, first = 0) => Array.from({ length: count }, (_, i) => first + i);

async function addNotifier(box, ...flags) {
  const target = await onDemand(box);
  await box.ok(["notifier", "add", "n", ...target.rule, "--capture", "offset", ...flags]);
  return target;
}

/** A watcher whose stdout is a real pipe that nobody reads until it has ended. */
function stalledWatcher(box, ...flags) {
  execFileSync("mkfifo", [box.path("pipe")]);
  const reader = openSync(box.path("pipe"), constants.O_RDONLY | constants.O_NONBLOCK);
  const writer = openSync(box.path("pipe"), "w");
  const child = box.start(["notifier", "watch", "n", "--json", ...flags], { stdio: ["ignore", writer, "pipe"] });
  closeSync(writer);
  const done = child.done.then((result) => ({ ...result, stdout: readFileSync(reader, "utf8") }));
  return { child, done: done.finally(() => closeSync(reader)) };
}

kernelTest("with no reader, losses go to the notifier's own index and nowhere else", async (box) => {
  const target = await addNotifier(
    box,
    "--buffer-size",
    "4k",
    "--error-counter-index",
    "7",
    "--token",
    "18446744073709551615",
  );
  await target.order("calls", 5000);
  const { delivered, queued, lost } = await statusOf(box);
  expect([delivered, queued + lost]).toEqual([0, 5000]);
  expect((await box.json(["counter", "aggregate", "errors", "--reset"])).rows).toMatchObject([
    { index: [7], value: lost },
  ]);

  const first = await watch(box, "--count", "3");
  expect(first[0]).toEqual({ type: "hit", notifier: "n", token: "18446744073709551615", captures: { offset: 0 } });
  expect(first.slice(3)).toMatchObject([
    { type: "lost", count: lost },
    { type: "summary", delivered: 3, lost, queued: queued - 3 },
  ]);
  const rest = await watch(box, "--drain");
  expect(serials(rest)).toEqual(upTo(queued - 3, 3));
  expect(rest.at(-1)).toMatchObject({
    delivered: queued - 3,
    lost: 0,
    totals: [{ delivered: queued, queued: 0, lost }],
  });
});

for (const ending of ["SIGINT", "SIGTERM", "--duration"]) {
  kernelTest(`with a stalled reader, ${ending} ends the watch with exact accounts`, async (box) => {
    const target = await addNotifier(box, "--buffer-size", "256k");
    await target.order("calls", 30_000);
    const { child, done } = stalledWatcher(box, ...(ending === "--duration" ? [ending, "500ms"] : []));
    if (ending !== "--duration") {
      await until(async () => (await statusOf(box)).delivered > 0);
      child.kill(ending);
    }
    const { status, stdout } = await done;
    const lines = jsonLines(stdout);
    const { type, delivered, queued, lost } = lines.at(-1);
    expect([status, type, delivered + queued + lost]).toEqual([0, "summary", 30_000]);
    expect(Math.min(delivered, queued, lost)).toBeGreaterThan(0);
    expect(serials([...lines, ...(await watch(box, "--drain"))])).toEqual(upTo(delivered + queued));
  });
}

kernelTest("a stop in the middle of a long record leaves no broken line", async (box) => {
  const target = await onDemand(box);
  const captures = upTo(4).map((i) => `str(${"(".repeat(i)}arg0${")".repeat(i)})`);
  await box.ok(["notifier", "add", "n", "-e", "syscall:chdir", ...target.scope, "--capture", captures.join()]);
  for (let i = 0; i < 40; i++) await target.order("chdir", Buffer.alloc(255, 1));
  const lines = jsonLines((await stalledWatcher(box, "--duration", "300ms").done).stdout);
  expect(JSON.stringify(lines[0]).length).toBeGreaterThan(4096);
  expect(lines.at(-1)).toMatchObject({ type: "summary", delivered: lines.length - 1, queued: 41 - lines.length });
});

kernelTest("under a flood, --drain ends and every hit is accounted for once", async (box) => {
  const target = await addNotifier(box, "--buffer-size", "64k");
  await target.order("flood");
  const watches = [
    await watch(box, "--drain"),
    await watch(box, "--duration", "200ms"),
    await watch(box, "--count", "1000"),
  ];
  const hits = await target.order("calls", 0);
  watches.push(await watch(box, "--drain"));
  const seen = serials(watches.flat());
  const lost = watches.reduce((sum, lines) => sum + lines.at(-1).lost, 0);
  expect(seen.length + lost).toBe(hits);
  expect(seen.every((serial, i) => i === 0 || serial > seen[i - 1])).toBe(true);
  expect((await box.json(["counter", "aggregate", "errors"])).total).toBe(lost);
});

kernelTest("a second watcher is refused, until the first has gone; removal ends a watch", async (box) => {
  const target = await addNotifier(box);
  let delivered = 0;
  const startWatcher = async () => {
    const watcher = box.start(["notifier", "watch", "--json"]);
    await target.order("calls", 1);
    delivered++;
    await until(async () => (await statusOf(box)).delivered === delivered);
    return watcher;
  };
  const first = await startWatcher();
  expect(await box.error(["notifier", "watch", "n", "--drain"])).toMatchObject({ status: 1, code: "IN_USE" });
  first.kill("SIGKILL");
  await first.done;
  const second = await startWatcher();
  await box.ok(["notifier", "remove", "n"]);
  const { status, stdout } = await second.done;
  const summary = { type: "summary", delivered: 1, queued: null, exact: false, caveats: [{ code: "cut_short" }] };
  expect([status, jsonLines(stdout).at(-1)]).toMatchObject([0, summary]);
});

kernelTest("a watch gives no totals of a notifier that is half removed", async (box) => {
  const target = await addNotifier(box);
  await target.order("calls", 1);
  const watcher = box.start(["notifier", "watch", "--json"]);
  await until(() => watcher.output.stdout);
  // The watcher's lock goes after the record and before the pins.
  const lock = readdirSync(box.path("state", "locks")).find((name) => name.startsWith("object-"));
  await killedAt(box, "unlink", `locks/${lock}`, ["notifier", "remove", "n"]);
  const { status, stdout } = await watcher.done;
  const summary = { delivered: 1, queued: null, exact: false, caveats: [{ code: "cut_short" }] };
  expect([status, jsonLines(stdout).at(-1)]).toMatchObject([0, summary]);
});

kernelTest("losses that a killed watcher has printed are not printed again", async (box) => {
  const target = await addNotifier(box, "--buffer-size", "4k");
  await target.order("calls", 500);
  const watcher = box.start(["notifier", "watch", "--json"]);
  await until(() => watcher.output.stdout.includes('"lost"'));
  // It has noted the losses by the time that it prints anything more.
  await target.order("calls", 1);
  await until(() => watcher.output.stdout.includes('"offset":500}'));
  watcher.kill("SIGKILL");
  await watcher.done;
  expect((await watch(box, "--drain")).at(-1)).toMatchObject({ lost: 0 });
});

kernelTest("a watch fails when its notifier is lost", async (box) => {
  const target = await addNotifier(box);
  await target.order("calls", 1);
  const watcher = box.start(["notifier", "watch", "--json", "--duration", "20s"]);
  await until(() => watcher.output.stdout);
  execFileSync("umount", ["-l", ...mountsUnder(box.dir)]);
  const { status, stdout, stderr } = await watcher.done;
  expect([status, jsonLines(stdout).at(-1)]).toMatchObject([1, { type: "summary", delivered: 1, exact: false }]);
  expect(stderr).toContain("OBJECT_LOST");
});

kernelTest("records that cannot be written stay queued", async (box) => {
  const target = await addNotifier(box);
  await target.order("calls", 10);
  for (const redirection of [">/dev/full", ">&-"]) {
    const { status, stderr } = await box.sh(`hitctl notifier watch --drain --json ${redirection}`);
    expect([status, stderr]).toEqual([1, expect.stringMatching(/0 delivered, 0 lost, 10 still queued\n.*"IO_ERROR"/)]);
  }
  expect(await statusOf(box)).toMatchObject({ delivered: 0, queued: 10, lost: 0 });
});

kernelTest("several notifiers share a stream, in each format, and a disabled one is silent", async (box) => {
  const target = await addNotifier(box);
  await box.ok(["notifier", "add", "paths", "-e", "syscall:chdir", ...target.scope, "--capture", "filename"]);
  const drained = async (format) => {
    await target.order("calls", 1);
    for (const path of [Buffer.from("=a b"), "-"]) await target.order("chdir", path);
    return (await box.ok(["notifier", "watch", "--drain", "--format", format])).stdout;
  };
  expect(await drained("csv")).toBe(
    "type,notifier,token,hits,offset,filename\nhit,n,1,1,0,\nhit,paths,2,1,,'=a b\nhit,paths,2,1,,\n",
  );
  await box.ok(["notifier", "disable", "n"]);
  expect(await drained("table")).toBe('paths  filename="=a b"\npaths  filename=null\n');
});

kernelTest("the default error counter is made on first use, and not by an add that fails", async (box) => {
  const { rule, scope } = await onDemand(box);
  const add = (name, ...flags) => ["notifier", "add", name, ...flags];
  expect((await box.error(add("a", "-e", "syscall:nothing", ...scope))).code).toBe("NO_SUCH_PROBE");
  expect((await box.error(add("a", ...rule, "--error-counter-index", "4096"))).code).toBe("OUT_OF_RANGE");
  expect((await box.error(add("a", ...rule, "--error-counter", "mine"))).code).toBe("NO_SUCH_COUNTER");
  expect((await box.json(["counter", "list"])).counters).toEqual([]);

  expect(await box.json(add("a", ...rule))).toMatchObject({ error_counter: "errors", error_counter_index: 0 });
  await box.ok(["counter", "add", "errors", "--index", "1", "--value", "1"]);
  expect(await box.json(add("b", ...rule))).toMatchObject({ error_counter_index: 2 });
  expect((await box.error(["counter", "destroy", "--all"])).code).toBe("IN_USE");
  await box.ok(["notifier", "remove", "--all"]);
  expect(await box.json(["counter", "destroy", "--all"])).toMatchObject({ destroyed: ["errors"] });
});

kernelTest("losses never go by default into a counter of the user's that is called errors", async (box) => {
  const { rule, scope } = await onDemand(box);
  const refusal = () => box.error(["notifier", "add", "n", ...rule]);
  await box.ok([
    "counter",
    "create",
    "errors",
    "--size",
    "200",
    "-e",
    "syscall-exit:lseek",
    ...scope,
    "--index",
    "errno",
  ]);
  expect(await refusal()).toMatchObject({ code: "IN_USE", message: expect.stringContaining("any index") });
  await box.ok(["counter", "destroy", "errors"]);
  await box.ok(["counter", "create", "errors", "-e", "perf:page-faults", ...scope]);
  expect(await refusal()).toMatchObject({ code: "NAME_IN_USE", hint: expect.stringContaining("--error-counter") });
});
