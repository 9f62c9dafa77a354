import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { kernelTest, until, workload } from "../../support/index.js";
import { dd, inGuest, lttng, version, usuallyOn } from "./support.js";

const write = ["-e", "syscall:write"];

/** Each is accepted by the tracer, which would then count wrongly or crash. */
const badInput = [
  [["-e", "syscall:wirte"], "NO_SUCH_PROBE", "syscall:write"],
  [["-e", "tracepoint:sched:sched_swich"], "NO_SUCH_PROBE", "sched_switch"],
  [["-e", "tracepoint:task:task_rename"], "UNSUPPORTED", "has no probe for"],
  [["-e", "syscall:read", "--filter", "buf != 0"], "UNSUPPORTED", "does not record buf"],
  [[...write, "--filter", "uid == 0"], "UNSUPPORTED", "have no uid"],
  [["-e", "kprobe:vfs_read", "--filter", 'comm == "dd"'], "UNSUPPORTED", "cannot filter"],
  [["-e", `uprobe:${workload("known")}:doubled`], "UNSUPPORTED", "overlay"],
  [[...write, "--by", "event,fd"], "UNSUPPORTED", "cannot take fd from a hit"],
  ...(version === "2.13" ? [[[...write, "--filter", "prio == 120"], "UNSUPPORTED", "crashes the kernel"]] : []),
];

usuallyOn("2.13", kernelTest)("what the tracer would get wrong is refused with the reason", inGuest, async (box) => {
  await box.ok(["counter", "create", "kept", ...lttng, "--size", 4]);
  for (const [flags, code, reason] of badInput) {
    const error = await box.error(["counter", "create", "bad", ...lttng, ...flags]);
    expect([error.code, `${error.message} ${error.hint}`]).toEqual([code, expect.stringContaining(reason)]);
  }
  const pastTheEnd = ["--error-counter", "kept", "--error-counter-index", 4];
  expect((await box.error(["notifier", "add", "bad", ...lttng, ...write, ...pastTheEnd])).code).toBe("OUT_OF_RANGE");
  expect((await box.json(["counter", "list"])).counters.map(({ name }) => name)).toEqual(["kept"]);
});

const tracerUsers = () => Number(readFileSync("/sys/module/lttng_tracer/refcnt", "utf8"));
const counterUsers = () => Number(readFileSync("/sys/module/lttng_counter_client_percpu_64_modular/refcnt", "utf8"));

function wakeUps(pid) {
  const statuses = readdirSync(`/proc/${pid}/task`).map((tid) =>
    readFileSync(`/proc/${pid}/task/${tid}/status`, "utf8"),
  );
  return statuses
    .join()
    .match(/(?<=ctxt_switches:\s+)\d+/g)
    .join();
}

usuallyOn("2.13", kernelTest)(
  "a holder rests; once killed, its objects are lost and the kernel is sound",
  inGuest,
  async (box) => {
    // On 2.13, closing either of these while it is enabled overwrites a free list of the kernel's heap.
    const hazards = ["-e", "syscall:epoll_wait", "-e", "syscall:statx"];
    await box.ok(["counter", "create", "c", ...lttng, ...hazards, "-e", "kprobe:read_zero"]);
    await box.ok(["notifier", "add", "n", ...lttng, "-e", "syscall:migrate_pages"]);
    const { pid } = await box.json(["holder", "status"]);
    await until(async () => {
      const before = wakeUps(pid);
      await sleep(1500);
      return wakeUps(pid) === before;
    }, "the holder to rest");
    // Of 70 MB, Node's own shared code takes 40 on a real machine. The guest maps far more of that file than is used.
    const privateKb = () => Number(/RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);
    // V8 gives back the garbage of the set-up only after some idle seconds.
    await until(() => privateKb() < 30 * 1024, "the holder to keep less than 30 MB");

    const held = tracerUsers();
    process.kill(pid, "SIGKILL");
    await until(() => counterUsers() === 0, "the tracer's objects to go");
    expect(tracerUsers()).toBeLessThan(held);
    expect((await box.error(["counter", "aggregate", "c"])).code).toBe("OBJECT_LOST");
    await box.ok(["counter", "create", "next", ...lttng, ...write, ...hazards, "--filter", 'comm == "dd"']);
    await box.sh(dd(9));
    expect((await box.json(["counter", "aggregate", "next"])).total).toBe(9);
  },
);

usuallyOn("2.16", kernelTest)("list and version tell what the loaded tracer has", inGuest, async (box) => {
  const { stdout } = await box.ok(["list", ...lttng, "syscall:read*", "--json"]);
  const read = JSON.parse(stdout).probes.find(({ name }) => name === "syscall:read");
  expect(read.fields.map(({ name }) => name)).toEqual(["fd", "count"]);
  expect((await box.ok(["version", "--json"])).stdout).toContain(`"dialect":"${version}"`);
});
