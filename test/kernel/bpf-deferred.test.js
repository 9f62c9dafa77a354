/** Calls whose string is not in memory at their entry, and that block until the test lets them go. */
import { execFileSync } from "node:child_process";
import { closeSync, constants, openSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { isGuest, isThorough, jsonLines, kernelTest, until } from "../support/index.js";
import { call, caveatsOf, startPuppet, untouchedString, valuesOf } from "./puppet.js";

const OPEN = 2;

/** Makes the puppet open a FIFO, and returns how to let that call return. */
async function block(box, puppet) {
  const fifo = box.path("fifo");
  execFileSync("mkfifo", [fifo]);
  const answer = puppet.tell(call(1, OPEN, untouchedString(fifo), constants.O_RDONLY));
  await until(() => readFileSync(`/proc/${puppet.pid}/syscall`, "latin1").startsWith(`${OPEN} `), "the call to block");
  return () => (closeSync(openSync(fifo, "w")), answer);
}

// The host has tried both kinds of counter, so a usual run in the guest tries one.
for (const flags of isGuest && !isThorough ? [[]] : [[], ["--coalesce-hits"]]) {
  const deferredTest = (name, body) =>
    kernelTest(`${name} ${flags}`, async (box) => {
      const puppet = await startPuppet(box);
      const counter = (verb, ...rest) => box.ok(["counter", verb, "c", ...rest]);
      const attach = (token, ...rest) =>
        counter("attach", "-e", "syscall:open", "--pid", puppet.pid, "--token", token, ...rest);
      await counter("create", "--by", "filename,nice", ...flags);
      await puppet.tell("nice 3");
      await attach(1);
      const read = (...rest) => box.json(["counter", "aggregate", "c", ...rest]);
      await body({ box, puppet, counter, attach, read, release: await block(box, puppet) });
    });

  deferredTest("a deferred call counts as at its entry, whatever changes meanwhile", async (given) => {
    const { box, puppet, counter, attach, read, release } = given;
    await attach(2, "--sum", "100", "--filter", "flags == 0");
    await counter("disable");
    execFileSync("renice", ["9", `${puppet.pid}`]);
    await release();
    const result = await read();
    expect([valuesOf(result), result.exact]).toEqual([{ [`${box.path("fifo")},3`]: 1 }, true]);
  });

  deferredTest("a read or reset says that it lacks a deferred call, which counts later", async ({ read, release }) => {
    for (const result of [await read(), await read("--reset"), await read()]) {
      expect([result.total, result.exact, caveatsOf(result)]).toEqual([0, false, ["calls_deferred"]]);
    }
    await release();
    expect(await read()).toMatchObject({ total: 1, exact: true });
  });

  deferredTest("a deferred call is unreadable once its rule is detached", async (given) => {
    const { counter, attach, read, release } = given;
    await attach(2);
    await counter("detach", "--token", 1);
    await release();
    expect(await read("--reset")).toMatchObject({ total: 0, unreadable: 1, exact: false });
    expect(await read()).toMatchObject({ total: 0, exact: true });
  });

  deferredTest("a deferred call outlasts another rule", async ({ counter, attach, read, release }) => {
    await attach(2);
    await counter("detach", "--token", 2);
    await release();
    expect(await read()).toMatchObject({ total: 1, exact: true });
  });
}

kernelTest("a notifier tells of a deferred call, and delivers it though disabled meanwhile", async (box) => {
  const puppet = await startPuppet(box);
  await box.ok(["notifier", "add", "n", "-e", "syscall:open", "--capture", "filename", "--pid", puppet.pid]);
  const release = await block(box, puppet);
  await box.ok(["notifier", "disable", "n"]);
  const caveats = async () => caveatsOf((await box.json(["notifier", "list", "n"])).notifiers[0]);
  expect(await caveats()).toEqual(["calls_deferred"]);
  await release();
  expect(await caveats()).toEqual([]);
  const lines = jsonLines((await box.ok(["notifier", "watch", "n", "--drain", "--json"])).stdout);
  expect(lines.filter(({ type }) => type === "hit")).toMatchObject([{ captures: { filename: box.path("fifo") } }]);
});
