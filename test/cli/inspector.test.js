import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, onDemand, until } from "../support/index.js";

kernelTest("SIGUSR1 opens Node's inspector neither in a watcher nor in the holder", async (box) => {
  const { rule, scope, order } = await onDemand(box);
  await box.ok(["notifier", "add", "n", ...rule]);
  await box.ok(["counter", "create", "faults", "-e", "perf:page-faults", ...scope]);
  const watcher = box.start(["notifier", "watch", "n", "--json", "--count", 2]);
  await order("calls", 1);
  await until(() => watcher.output.stdout);
  const holder = (await box.json(["holder", "status"])).pid;

  for (const pid of [watcher.pid, holder]) process.kill(pid, "SIGUSR1");
  expect((await box.json(["holder", "status"])).pid).toBe(holder);
  await order("calls", 1);
  expect(await watcher.done).toMatchObject({ status: 0, stderr: expect.not.stringContaining("Debugger") });
  expect(readFileSync(box.path("state/holder/log"), "utf8")).toBe("");
});
