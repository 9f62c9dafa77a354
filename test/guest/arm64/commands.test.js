/** The main paths that the recipes, which also run in this guest, leave out. */
import { expect } from "vitest";
import { valuesOf } from "../../kernel/puppet.js";
import { jsonLines, kernelTest, until, workload } from "../../support/index.js";

kernelTest("stat counts a running process's tree until it ends", async (box) => {
  const target = box.spawn(workload("known"), ["serve"]);
  await until(() => target.output.stdout);
  const stat = box.start(["stat", "--tree", target.pid, "-e", "syscall:getppid", "--json"]);
  await until(() => stat.output.stderr.includes("counting") || stat.exitCode !== null);
  target.stdin.end("threads\ntree\n");
  expect(JSON.parse((await stat.done).stdout)).toMatchObject({ total: 611, exact: true });
});

kernelTest("trace shows each hit of a command", async (box) => {
  const flags = ["-e", "syscall-exit:openat", "--filter", 'filename == "/missing/a"', "--capture", "errno"];
  const lines = jsonLines((await box.ok(["trace", ...flags, "--json", "--", workload("known"), "opens"])).stdout);
  expect(lines.map(({ captures, delivered, lost }) => captures?.errno ?? [delivered, lost])).toEqual([
    ...Array(3).fill("ENOENT"),
    [3, 0],
  ]);
});

kernelTest("a pair of tracepoints is timed", async (box) => {
  const pair = ["-e", "tracepoint:sched:sched_process_exit", "--since", "tracepoint:sched:sched_process_exec"];
  const result = await box.json(["run", ...pair, "--by", "duration >= 200ms", "--", "sleep", "0.2"]);
  expect([valuesOf(result), result.exact]).toEqual([{ 1: 1 }, true]);
});

kernelTest("diff names the count that grew", async (box) => {
  const run = (file, ...steps) =>
    box.ok(["run", "-e", "syscall:getppid", "--json", "-o", file, "--", workload("known"), ...steps]);
  await run("before.json", "hundred");
  await run("after.json", "hundred", "hundred");
  expect((await box.run(["diff", "before.json", "after.json"])).stdout).toMatch(/syscall:getppid +100 +200 +\+100/);
});
