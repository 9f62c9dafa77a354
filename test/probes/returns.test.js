/** The kernel's return probe, where no return instruction can be found. */
import { copyFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, until, workload } from "../support/index.js";
import { count, source, summary } from "./support.js";

const PROBE = "uretprobe:./exits:hop";
const install = (box) => copyFileSync(workload(source("exits.cpp"), { flags: ["-O2", "-g0"] }), box.path("exits"));

for (const [how, env] of Object.entries({
  "as the kernel allows": {},
  "process by process": { HITCTL_BPF_DISABLE: "uprobe-session" },
})) {
  kernelTest(`returns count in every process of the command, after a notice (${how})`, { env }, async (box) => {
    install(box);
    const { stdout, stderr } = await box.ok([
      "run",
      "--json",
      "-e",
      PROBE,
      "--",
      "sh",
      "-c",
      "./exits plain; ./exits fork",
    ]);
    expect(summary(JSON.parse(stdout))).toEqual([300]);
    expect(stderr).toContain("can end a process in the scope");
  });

  kernelTest(`returns from beyond 64 nested calls are counted as skipped (${how})`, { env }, async (box) => {
    install(box);
    const result = await count(box, PROBE, "./exits deep");
    expect([result.exact, ...summary(result)]).toEqual([false, 64, "skipped"]);
    expect(result.caveats[0].message).toContain("136 times");
  });

  kernelTest(`an exception outside the scope does no harm (${how})`, { env }, async (box) => {
    install(box);
    const target = box.spawn("./exits", ["plain"], { env: { WAIT: "1" } });
    await until(() => target.output.stdout.includes("ready"));
    await box.ok(["counter", "create", "c", "--pid", target.pid, "-e", PROBE]);
    expect((await box.sh("./exits throw")).status).toBe(0);
    target.stdin.end("\n");
    await target.done;
    expect(summary(await box.json(["counter", "aggregate", "c"]))).toEqual([100]);
  });
}

kernelTest(
  "a counter that goes process by process says when it missed a new one",
  { env: { HITCTL_BPF_DISABLE: "uprobe-session" } },
  async (box) => {
    install(box);
    const target = box.spawn("./exits", ["fork"], { env: { WAIT: "1" } });
    await until(() => target.output.stdout.includes("ready"));
    await box.ok(["counter", "create", "c", "--pid", target.pid, "-e", PROBE]);
    target.stdin.end("\n");
    await target.done;
    expect(summary(await box.json(["counter", "aggregate", "c"]))).toEqual([100, "not_followed"]);
  },
);
